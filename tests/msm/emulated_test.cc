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

void emulate(core::Model& model) {
  model.emulating = true;
  model.capacity = std::size_t{1} << 40;
}

std::unique_ptr<core::Rig> open_on(core::Model& model) {
  emulate(model);
  auto rig = std::make_unique<core::Rig>(model.open());
  packs::register_emulated_msm(rig->context()).throw_if_error();
  return rig;
}

std::unique_ptr<core::Rig> open_emulated() {
  static core::Model model;
  return open_on(model);
}

const auto kSites = testing::Values(Site{open_emulated, "bn254", 3000, 12, 20005},
                                    Site{open_emulated, "bls12_381", 600, 7, 20005});
INSTANTIATE_TEST_SUITE_P(Emulated, Sums, testing::Values(Site{open_emulated, "bn254", 3000, 13}),
                         Sums::name);
INSTANTIATE_TEST_SUITE_P(Emulated, GpuSums, kSites, Sums::name);

TEST(Emulated, EveryKernelPassesTheTester) {
  const std::unique_ptr<core::Rig> rig = open_emulated();
  const std::vector<KernelInfo> kernels = rig->context().kernels();
  ASSERT_EQ(kernels.size(), 2U);
  for (const KernelInfo& kernel : kernels) {
    SCOPED_TRACE(kernel.name);
    core::testers::test_msm({*rig, kernel, "narrowest=2,widest=8,terms=6400"});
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

// This is a model GPU whose bn254 kernel calls what `change` puts in place of `eager_ops`.
class Spied {
 public:
  explicit Spied(void (*change)(GpuOps&)) {
    const std::unique_ptr<core::Rig> eager = open_emulated();
    const Harness first(*eager, "bn254");
    entry_ = Access::table(first.load(*first.plan(), Sample{})).engine->entry;
    eager_ops = entry_.gpu;
    ops_ = *eager_ops;
    change(ops_);
    entry_.gpu = &ops_;
    core::add_pack(rig_.context(), pack_).throw_if_error();
  }

  core::Model& model() { return model_; }
  Harness harness() { return {rig_, "bn254"}; }

 private:
  GpuOps ops_ = {};
  CurveEntry entry_ = {};
  core::KernelCode code_ = {&entry_, [] { return 0; }, "900"};
  core::AxisValue axis_ = {"curve", "bn254"};
  core::Kernel kernel_ = {"spied", Target::cuda, &axis_, 1, &code_};
  core::Pack pack_ = {core::kPackVersion, "spied", "msm", &kernel_, 1};
  core::Model model_;
  core::Rig rig_{model_.open()};
};

struct Seen {
  std::size_t entries;  // with their padding
  int levels;
  int window_bits;
} seen;

void record_sorts(GpuOps& ops) {
  ops.sort = [](const SortCall& call, const core::Launch& launch) {
    const int error = eager_ops->sort(call, launch);
    seen = {seen.entries + *call.sorted.count, call.sorted.levels, call.windows.bits};
    return error;
  };
}

Seen watch(const Harness& h, const Sample& sample, const Numbers& scalars, const SumSetup& way) {
  seen = {};
  EXPECT_TRUE(h.agrees(sample, scalars, way));
  return seen;
}

TEST(Emulated, OnlyDigitsThatAreNotZeroMakeEntries) {
  Spied gpu(record_sorts);
  emulate(gpu.model());
  Harness h = gpu.harness();
  const Sample sample = h.random_sample(500);
  Numbers scalars(500, 0);
  EXPECT_EQ(watch(h, sample, scalars, {.window_bits = 8}).entries, 0U);
  for (std::size_t i = 0; i < 100; ++i) scalars[5 * i] = i % 2 == 0 ? Number(1) : h.r() - 1;
  scalars[1] = Number::power_of_two(200) + Number::power_of_two(100) + 1;
  EXPECT_EQ(watch(h, sample, scalars, {.window_bits = 8}).entries, 103U);
}

TEST(Emulated, LongSumsAloneAddInAffineCoordinates) {
  Spied gpu(record_sorts);
  emulate(gpu.model());
  Harness h = gpu.harness();
  const Sample sample = h.random_sample(6400);
  EXPECT_EQ(watch(h, sample, h.random(200), {.window_bits = 4}).levels, 0);
  EXPECT_GE(watch(h, sample, h.random(6400), {.window_bits = 4}).levels, 2);
}

TEST(Emulated, ShortScalarsGetNarrowWindowsWhereverTheyAre) {
  constexpr std::size_t kCount = 1 << 16;
  Spied gpu(record_sorts);
  emulate(gpu.model());
  Harness h = gpu.harness();
  Sample sample;
  sample.append(h.random_sample(512), kCount / 512);
  Numbers scalars = h.random(kCount, 1);
  for (std::size_t i = 0; i < kCount; i += kCount / 8) scalars[i] = h.random(1)[0];
  const Bases none = h.load(*h.plan(), Sample{});
  const int unsurveyed = schedule_gpu(*Access::table(none).engine, {kCount})->windows.bits;
  for (const bool on_host : {false, true}) {
    EXPECT_LT(watch(h, sample, scalars, {.scalars_on_host = on_host}).window_bits, unsurveyed);
  }
}

// With its sign, a scalar of 16 bits has one digit only in windows of 17 bits or more.
TEST(Emulated, AFewLongScalarsDoNotDecideTheWindows) {
  const std::unique_ptr<core::Rig> rig = open_emulated();
  const Harness h(*rig, "bn254");
  const Bases none = h.load(*h.plan(), Sample{});
  const Engine& engine = *Access::table(none).engine;
  const GpuWork work = {1 << 24};
  const GpuSchedule uniform = *schedule_gpu(engine, work);
  Survey survey;
  survey.fill(16);
  for (const int long_ones : {0, 3}) {
    std::fill_n(survey.begin(), long_ones, 253);
    const GpuSchedule chosen = *schedule_gpu(engine, work, survey, SIZE_MAX);
    EXPECT_EQ(chosen.windows.bits, 17);
    EXPECT_LT(chosen.cost, uniform.cost / 4);
  }
  const std::size_t bytes = measure(engine, uniform);
  survey.fill(1);
  EXPECT_LE(measure(engine, *schedule_gpu(engine, work, survey, bytes)), bytes);
}

// The model's streams run nothing until it is waited for, so a missing wait gives a wrong sum.
TEST(Emulated, WorkWaitsForItsUploads) {
  Spied gpu([](GpuOps& ops) {
    ops = {ops.resident_threads,          deferred<&GpuOps::survey>, deferred<&GpuOps::sort>,
           deferred<&GpuOps::accumulate>, deferred<&GpuOps::reduce>, deferred<&GpuOps::shift>};
  });
  Harness h = gpu.harness();
  const Sample sample = h.random_sample(200);
  const Numbers scalars = h.random(2 * 200);
  SumSetup way = {.window_bits = 6, .batch = 2, .scalars_on_host = true};
  way.max_workspace_bytes = h.least_cap(sample, scalars, way);
  lazy_model = &gpu.model();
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
