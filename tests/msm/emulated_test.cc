// Runs the generated CUDA kernels on the CPU, in the memory of a model GPU. Their field arithmetic
// is the portable form here; test_fields.py runs the PTX.
#include <functional>
#include <tuple>

#include "cuda/model.h"
#include "emulated_msm_kernels.h"
#include "kernstamp/detail/testing/cases.h"
#include "msm/fixture.h"
#include "msm/gpu_schedule.h"

namespace kernstamp::detail::testers {
void test_msm(const Trial& trial);
}

namespace kernstamp::msm::detail {

namespace {

// While this is set, kernels wait in their streams and do not run at once.
core::Model* lazy_model = nullptr;

void launch_on(CUstream_st* stream, const std::function<void()>& kernel) {
  lazy_model != nullptr ? lazy_model->enqueue(stream, kernel) : kernel();
}

using core::is;

std::unique_ptr<core::Rig> open_on(core::Model& model) {
  model.emulating = true;
  model.capacity = std::size_t{1} << 40;
  auto rig = std::make_unique<core::Rig>(model.open());
  packs::register_emulated_msm(rig->context()).throw_if_error();
  return rig;
}

std::unique_ptr<core::Rig> open_emulated() {
  static core::Model model;
  return open_on(model);
}

const auto kSites = testing::Values(Site{open_emulated, "bn254", 3000, 12},
                                    Site{open_emulated, "bls12_381", 600, 7});
INSTANTIATE_TEST_SUITE_P(Emulated, Sums, testing::Values(Site{open_emulated, "bn254", 3000, 13}),
                         Sums::name);
INSTANTIATE_TEST_SUITE_P(Emulated, GpuSums, kSites, Sums::name);

TEST(Emulated, EveryKernelPassesTheTester) {
  const std::unique_ptr<core::Rig> rig = open_emulated();
  const std::vector<KernelInfo> kernels = rig->context().kernels();
  ASSERT_EQ(kernels.size(), 2U);
  for (const KernelInfo& kernel : kernels) {
    SCOPED_TRACE(kernel.name);
    core::testers::test_msm({*rig, kernel, "narrowest=2,widest=8"});
  }
}

TEST(Emulated, TheLongestSumsAreCutToFitTheirCap) {
  const std::unique_ptr<core::Rig> rig = open_emulated();
  const Harness h(*rig, "bn254");
  for (const std::size_t cap : {std::size_t{1} << 24, std::size_t{8} << 30, SIZE_MAX}) {
    const Bases none = h.load(*h.plan({.max_workspace_bytes = cap}), Sample{});
    const Engine& engine = *Access::table(none).engine;
    for (const std::size_t count : {std::size_t{1} << 26, kMaxBases}) {
      const GpuSchedule schedule = *schedule_gpu(engine, {.count = count, .uploads = true});
      const std::size_t entries = schedule.entries();
      EXPECT_LE(entries, kMaxEntries);
      EXPECT_LE(measure(engine, schedule), cap);
      EXPECT_GT(measure(engine, schedule), 10 * entries);
    }
  }
}

const GpuOps* eager_ops = nullptr;

template <auto kOp, class... Arguments>
int deferred(Arguments... arguments) {
  const core::Launch& launch = std::get<sizeof...(Arguments) - 1>(std::tie(arguments...));
  launch_on(launch.stream, [=] { EXPECT_EQ((eager_ops->*kOp)(arguments...), 0); });
  return 0;
}

// The model's streams run nothing until it is waited for, so a missing wait gives a wrong sum.
TEST(Emulated, WorkWaitsForItsUploads) {
  const std::unique_ptr<core::Rig> eager = open_emulated();
  const Harness first(*eager, "bn254");
  CurveEntry entry = Access::table(first.load(*first.plan(), Sample{})).engine->entry;
  eager_ops = entry.gpu;
  const GpuOps ops = {eager_ops->resident_threads, deferred<&GpuOps::survey>, deferred<&GpuOps::sort>,
                      deferred<&GpuOps::accumulate>, deferred<&GpuOps::reduce>,
                      deferred<&GpuOps::shift>};
  entry.gpu = &ops;
  const core::KernelCode code = {&entry, [] { return 0; }, "900"};
  const core::AxisValue axis = {"curve", "bn254"};
  const core::Kernel kernel = {"lazy", Target::cuda, &axis, 1, &code};
  const core::Pack pack = {core::kPackVersion, "lazy", "msm", &kernel, 1};

  core::Model model;
  core::Rig rig(model.open());
  KERNSTAMP_ASSERT_OK(core::add_pack(rig.context(), pack));
  Harness h(rig, "bn254");
  const Sample sample = h.random_sample(200);
  const Numbers scalars = h.random(2 * 200);
  SumSetup way = {.window_bits = 6, .batch = 2, .scalars_on_host = true};
  way.max_workspace_bytes = h.least_cap(sample, scalars, way);
  lazy_model = &model;
  EXPECT_TRUE(h.agrees(sample, scalars, way));
  EXPECT_TRUE(h.agrees(sample, h.random(200), {.precompute_bytes = sample.points.size()}));
  lazy_model = nullptr;
}

TEST(Emulated, AnyCallOfTheDriverMayFail) {
  core::Model model;
  const std::unique_ptr<core::Rig> rig = open_on(model);
  Harness h(*rig, "bn254");
  const Sample sample = h.sample(1, 1, 130);
  const Numbers scalars = h.random(130, 8);
  SumSetup way = {.window_bits = 4};
  way.max_workspace_bytes = h.least_cap(sample, scalars, way) * 9 / 8;
  const Plan plan = *h.plan(way);
  const Bases bases = h.load(plan, sample);
  const Bytes given = h.encode(scalars);
  Bytes out(plan.point_bytes(Encoding::big_endian));
  const Args args = {.scalars = given, .out = out, .encoding = Encoding::big_endian};

  const std::size_t before = model.calls;
  KERNSTAMP_ASSERT_OK(h.run(plan, bases, args));
  const std::size_t calls = model.calls - before;
  const std::size_t live = model.live();
  const Bytes expected = h.expected(sample, scalars);
  for (std::size_t call = 1; call <= calls; ++call) {
    model.failing_call = model.calls + call;
    out.assign(out.size(), 0);
    const Status status = h.run(plan, bases, args);
    EXPECT_TRUE(status.ok() ? out == expected : status.code() == Code::device_error) << call;
    EXPECT_EQ(model.live(), live) << call;
  }
  model.failing_call = 0;
  model.capturing = true;
  EXPECT_TRUE(is(h.run(plan, bases, args), Code::invalid_argument, "it is being captured"));
}

}  // namespace
}  // namespace kernstamp::msm::detail
