// Plans, arguments, layouts and threads, and the instances of sums_test.cc on real devices.
#include <array>

#include "msm/engine.h"
#include "msm/fixture.h"

namespace kernstamp::msm::detail {
namespace {

using core::is;

std::unique_ptr<core::Rig> with_kernels(std::unique_ptr<core::Rig> rig) {
  if (rig) register_kernels(rig->context()).throw_if_error();
  return rig;
}

bool has_threads() {
  return plan(Context(), {.curve = "bn254", .threads = 2}).status().argument() != "threads";
}

std::unique_ptr<core::Rig> open_cpu() {
  return with_kernels(std::make_unique<core::Rig>(Context()));
}
std::unique_ptr<core::Rig> open_gpu() { return with_kernels(core::Rig::open(Target::cuda)); }

const auto kGpus = testing::Values(Site{open_gpu, "bn254", (1 << 19) + 3, kMaxWindowBits, 600005},
                                   Site{open_gpu, "bls12_381", 1 << 16, kMaxWindowBits, 600005});
INSTANTIATE_TEST_SUITE_P(Cpu, Sums,
                         testing::Values(Site{open_cpu, "bn254", 20000, kMaxWindowBits},
                                         Site{open_cpu, "bls12_381", 5000, kMaxWindowBits}),
                         Sums::name);
INSTANTIATE_TEST_SUITE_P(Gpu, Sums, kGpus, Sums::name);
INSTANTIATE_TEST_SUITE_P(Gpu, GpuSums, kGpus, Sums::name);

class Api : public OnSite {
 protected:
  void SetUp() override { open({open_cpu, "bn254", 0, 0}); }
};

TEST_F(Api, PlanningSaysWhatIsWrong) {
  const auto refusal = [&](const Problem& problem) {
    return plan(rig().context(), problem).status();
  };
  EXPECT_TRUE(
      is(refusal({"bn256"}), Code::not_found, "no kernel for 'bn256' is registered; there"));
  EXPECT_TRUE(is(refusal({"bn256"}), Code::not_found, " bn254"));
  EXPECT_TRUE(is(plan(Context(), {"bn254"}).status(), Code::not_found, "msm::register_kernels"));
  const core::Pack emptied = {core::kPackVersion, "emptied", "msm", nullptr, 0};
  const Context bare;
  core::add_pack(bare, emptied).throw_if_error();
  EXPECT_TRUE(is(plan(bare, {"bn254"}).status(), Code::not_found, "was built for this CPU"));
  for (const int threads : {-1, 0, kMaxThreads + 1}) {
    EXPECT_TRUE(is(refusal({"bn254", threads}), Code::invalid_argument, "threads"));
  }
  for (const int bits : {-1, 1, kMaxWindowBits + 1}) {
    EXPECT_TRUE(
        is(refusal({.curve = "bn254", .window_bits = bits}), Code::invalid_argument, "window"));
  }
}

TEST(Features, ACpuWithNoAdxGetsThePortableKernel) {
  const std::unique_ptr<core::Rig> rig = with_kernels(core::Rig::open(Target::avx2));
  if (!rig) return;
  core::ContextAccess::state(rig->context()).cpu.features &= ~core::kAdx;
  const Plan portable = plan(rig->context(), {"bn254"}).value();
  EXPECT_EQ(portable.kernel(), "msm.bn254.scalar");
  EXPECT_TRUE(portable.reason().ends_with("this CPU lacks ADX")) << portable.reason();
  const Status forced = plan(rig->context(), {"bn254"}, {.kernel = "msm.bn254.avx2"}).status();
  EXPECT_TRUE(is(forced, Code::unavailable, "cannot run: this CPU lacks ADX"));
}

TEST_F(Api, BadArgumentsAreNamed) {
  const Plan plan = *h().plan();
  const Bases bases = h().load(plan, h().sample(1, 1, 4));
  Bytes memory(1000);
  const auto scalars = [&](std::size_t bytes) { return View(memory).slice(0, bytes); };
  Bytes out(64);
  const auto refuses = [&](const Args& args, Code code, const char* words) {
    return is(plan.run(bases, args), code, words);
  };
  const Code invalid = Code::invalid_argument;
  EXPECT_TRUE(refuses({.scalars = scalars(33), .out = out}, invalid, "its 33 bytes"));
  EXPECT_TRUE(refuses({.scalars = scalars(96), .batch = 2, .out = out}, invalid, "2 vectors"));
  EXPECT_TRUE(refuses({.scalars = scalars(32), .batch = 0}, invalid, "0 vectors"));
  EXPECT_TRUE(refuses({.scalars = scalars(160), .out = out}, Code::index_out_of_range, "4 bases"));
  EXPECT_TRUE(refuses({.scalars = scalars(32), .first = SIZE_MAX, .out = out},
                      Code::index_out_of_range, "4 bases"));
  EXPECT_TRUE(
      refuses({.scalars = scalars(64), .batch = 2, .out = out}, Code::output_too_small, "out"));
  EXPECT_TRUE(refuses({.batch = SIZE_MAX, .out = out}, Code::length_too_large, "out"));
  EXPECT_TRUE(refuses({.scalars = scalars(32), .out = memory}, invalid, "out: it overlaps"));
  EXPECT_TRUE(
      refuses({.scalars = View<const std::uint8_t>(nullptr, 32), .out = out}, invalid, "null"));
  EXPECT_TRUE(
      refuses({.out = out, .encoding = Encoding::compressed}, invalid, "no compressed form"));
  const View<std::byte> same(reinterpret_cast<std::byte*>(memory.data()), memory.size());
  EXPECT_TRUE(
      refuses({.scalars = scalars(32), .out = out, .workspace = same}, invalid, "workspace"));
}

TEST_F(Api, BasesKeepToTheirCurve) {
  const Result<Plan> other = plan(rig().context(), {"bls12_381"});
  if (!other.ok()) GTEST_SKIP() << other.status().message();
  const Bases bases = h().load(*h().plan(), h().sample(1, 1, 4));
  EXPECT_TRUE(
      is(other->run(bases, {}), Code::invalid_argument, "bases: they are of another curve"));
}

TEST_F(Api, ReadsRecordsWithAFlag) {
  // As arkworks lays them out. The last has no padding, and ends at a guard page.
  const Bytes packed = h().reference().multiples(1, 1, 3, Encoding::native);
  Bytes records(2 * 72 + 65, 0xff);
  for (std::size_t i = 0; i < 3; ++i) {
    std::copy_n(&packed[64 * i], 64, &records[72 * i]);
    records[72 * i + 64] = i == 1 ? 1 : 0;
  }
  const Plan plan = *h().plan();
  Points points = {.data = rig().place(records), .stride = 72, .infinity_flag = 64};
  Bytes out(64);
  KERNSTAMP_ASSERT_OK(plan.add(points, out, Encoding::big_endian));
  EXPECT_EQ(out, h().reference().multiple(1 + 3));
  EXPECT_EQ(plan.load(points)->size(), 3U);

  const auto refuses = [&](const char* words) {
    return is(plan.load(points).status(), Code::invalid_argument, words);
  };
  points.infinity_flag = 65;
  EXPECT_TRUE(refuses("end within point 2"));
  for (const std::size_t flag : {std::size_t{63}, std::size_t{72}, SIZE_MAX}) {
    points.infinity_flag = flag;
    EXPECT_TRUE(refuses("infinity_flag"));
  }
  points.stride = 63;
  EXPECT_TRUE(refuses("stride: it is 63"));
  points = {.data = View<const std::uint8_t>(records.data(), 64 * (kMaxBases + 1))};
  EXPECT_TRUE(is(plan.load(points).status(), Code::length_too_large, "the limit is"));
}

TEST_F(Api, TheFirstBadPointIsNamed) {
  Sample sample;
  sample.append(h().sample(1, 1, 2), 500);
  sample.points[64 * 700 + 63] ^= 1;
  sample.points[64 * 999] = 0xff;
  const Plan plan = *h().plan({.threads = has_threads() ? 4 : 1});
  Points points = {sample.points, Encoding::big_endian};
  const Status status = plan.load(points).status();
  EXPECT_TRUE(is(status, Code::invalid_argument, "points: point 700 is not on the curve"));
  EXPECT_EQ(status.number("point"), 700);
  points.data = View(sample.points).slice(64 * 701);
  EXPECT_TRUE(is(plan.load(points).status(), Code::invalid_argument, "point 298 has a coordinate"));
}

TEST_F(Api, UncheckedNoiseSpoilsOnlyItsOwnSums) {
  Bytes points = h().encode(h().random(2 * 8));
  points.resize(64 * 10, 0xff);
  const Bytes good = h().reference().multiples(1, 1, 2, Encoding::native);
  points.insert(points.end(), good.begin(), good.end());
  const Plan plan = *h().plan();
  const Bases bases = *plan.load({.data = points, .check = false}, 2 * points.size());
  const Bytes scalars = h().encode(Numbers(10, h().r() - 7));
  Bytes out(64);
  KERNSTAMP_ASSERT_OK(plan.run(bases, {.scalars = scalars, .out = out}));
  KERNSTAMP_ASSERT_OK(
      plan.run(bases, {.scalars = View(scalars).slice(0, 64), .first = 10, .out = out}));
  EXPECT_EQ(out, h().reference().multiple(h().r() - 21, Encoding::native));
}

TEST_F(Api, HugeSumsShareThreads) {
  if (!has_threads()) GTEST_SKIP() << "this build has no OpenMP";
  const Sample sample = h().random_sample(1001);
  const Numbers scalars = h().random(2 * 1000);
  for (SumSetup way : {SumSetup{.threads = 2}, SumSetup{.threads = 7}, SumSetup{.threads = 64},
                       SumSetup{.threads = 5, .max_workspace_bytes = 400000},
                       SumSetup{.threads = 3, .precompute_bytes = SIZE_MAX}}) {
    way.first = 1;
    way.batch = 2;
    way.own_workspace = true;
    EXPECT_TRUE(h().agrees(sample, scalars, way)) << way.threads << " threads";
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail
