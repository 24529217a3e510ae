// Long sums, on the CPU, a GPU and the emulated GPU. The tester has the short ones.
#include <array>

#include "msm/engine.h"
#include "msm/fixture.h"

namespace kernstamp::msm::detail {
namespace {

using core::is;

TEST_P(Sums, HugeRunsOfOnePoint) {
  Sample same;
  same.append(h().sample(1, 0, 1), 65537);
  EXPECT_EQ(h().sum(same, Numbers(8192, 5)), h().reference().multiple(40960));
  EXPECT_EQ(h().sum(same, Numbers(65537, 1)), h().reference().multiple(65537));
  Sample alternating;
  alternating.append(h().sample(h().r() - 1, 2, 2), 4096);
  EXPECT_EQ(h().sum(alternating, Numbers(8192, 5)), h().reference().multiple(0));
}

TEST_P(Sums, HugeUniformAndSkewedScalars) {
  const std::size_t count = GetParam().large;
  const Sample sample = h().random_sample(count);
  EXPECT_TRUE(h().agrees(sample, Numbers(count, h().random(1)[0])));
  for (const int bits : {1, 8, 16, 256}) {
    EXPECT_TRUE(h().agrees(sample, h().random(count, bits))) << bits << " bits";
  }
  // As in a witness: mostly small, and a few of full length.
  Numbers mixed = h().random(count, 1);
  for (std::size_t i = 0; i < count; i += 7) mixed[i] = h().random(1)[0];
  EXPECT_TRUE(h().agrees(sample, mixed, {.scalars_on_host = true}));
}

TEST_P(Sums, HugeWindows) {
  Numbers scalars = h().random(8);
  for (int bits = 1; bits <= 256; bits += 5) scalars.push_back(Number::power_of_two(bits) - 1);
  const Sample sample = h().random_sample(scalars.size());
  const Bytes expected = h().expected(sample, scalars);
  for (int bits = GetParam().widest - 5; bits <= GetParam().widest; ++bits) {
    const SumSetup way = {.window_bits = bits, .max_workspace_bytes = std::size_t{8} << 30};
    EXPECT_EQ(h().sum(sample, scalars, way), expected) << bits << " bits";
  }
}

TEST_P(Sums, HugeNumberOfRandomWays) {
  const Sample sample = h().random_sample(200);
  std::mt19937 random(7);
  const auto below = [&](std::size_t end) { return random() % end; };
  for (int trial = 0; trial < 16; ++trial) {
    SumSetup way = {.window_bits = below(2) == 0 ? 0 : 4 + static_cast<int>(below(5)),
                    .form = static_cast<ScalarForm>(below(3)),
                    .first = below(50),
                    .batch = 1 + below(2),
                    .scalars_on_host = below(2) == 0,
                    .own_workspace = below(2) == 0};
    const Numbers scalars = h().random(way.batch * (1 + below(150)), 256 >> below(4));
    if (below(2) == 0) {
      way.max_workspace_bytes = h().least_cap(sample, scalars, way) * 9 / 8;
    } else {
      way.precompute_bytes = below(4) * sample.points.size();
    }
    EXPECT_TRUE(h().agrees(sample, scalars, way)) << "trial " << trial;
  }
}

TEST_P(Sums, ABatchIsItsVectorsOneByOne) {
  const Sample sample = h().sample(3, 5, 4);
  EXPECT_TRUE(h().agrees(sample, h().random(19 * 4, 20), {.batch = 19}));
  EXPECT_EQ(h().sum(sample, {}, {.batch = 2}), Bytes(sample.points.size() / 2));
  EXPECT_EQ(h().sum(sample, {}, {.batch = 0}), Bytes());
}

TEST_P(Sums, PrecomputationKeepsToItsBudget) {
  const Sample sample = h().sample(3, 5, 16);
  const Plan plan = *h().plan();
  const std::size_t own = sample.points.size();
  EXPECT_EQ(h().load(plan, sample, own - 1).bytes(), own);
  EXPECT_EQ(h().load(plan, sample, own).bytes(), 2 * own);
  EXPECT_EQ(h().load(plan, sample, own).size(), 16U);
}

TEST_P(Sums, AWorkspaceThatIsTooSmallIsRefused) {
  const Plan plan = *h().plan();
  const Bases bases = h().load(plan, h().sample(1, 1, 3));
  const Bytes scalars = h().encode({1, 2, 3});
  Bytes out(plan.point_bytes(Encoding::native));
  Args args = {.scalars = scalars, .out = out};
  const std::size_t bytes = *plan.workspace_bytes(bases, args);
  args.workspace = rig().place(std::vector<std::byte>(bytes - 1));
  const Status status = h().run(plan, bases, args);
  EXPECT_TRUE(is(status, Code::output_too_small, "workspace"));
  EXPECT_EQ(status.number("required"), bytes);
  args.workspace = {};
  EXPECT_TRUE(is(h().run(*h().plan({.max_workspace_bytes = 100}), bases, args),
                 Code::invalid_argument, "max_workspace_bytes: it is 100, but"));
}

// The buckets are long, short or empty, and a thread's last batch is shorter than its others.
TEST_P(GpuSums, AffineGroupsOfEveryDepth) {
  const Sample colliding = h().colliding_sample(1500);
  const Sample distinct = h().random_sample(300);
  for (const int levels : {2, 3, 4}) {
    SCOPED_TRACE(levels);
    const auto force = [=](const Plan& plan) {
      return Access::with_grouping(plan, {levels, 3, levels - 1});
    };
    SumSetup way = {.window_bits = 4, .own_workspace = true, .adjust = force};
    EXPECT_TRUE(h().agrees(colliding, h().random(1500, 6), way));
    way.window_bits = 7;
    const Numbers scalars = h().random(300, 20);
    EXPECT_TRUE(h().agrees(distinct, scalars, way));
    way.max_workspace_bytes = h().least_cap(distinct, scalars, way) * 9 / 8;
    EXPECT_TRUE(h().agrees(distinct, scalars, way));
  }
}

// One bin has several tiles, and the others have few entries or none.
TEST_P(GpuSums, TheSortHasBinsOfEverySize) {
  Sample sample;
  sample.append(h().random_sample(100), 90);
  Numbers scalars = h().random(sample.logs.size(), 7);
  for (std::size_t i = 0; i < scalars.size(); i += 20) scalars[i] = h().random(1, 30)[0];
  EXPECT_TRUE(h().agrees(sample, scalars, {.window_bits = 12, .own_workspace = true}));
}

// The survey sees none of the long scalars, which must count all the same.
TEST_P(GpuSums, HugeNumberOfShortScalarsAndAFewLong) {
  const std::size_t count = GetParam().surveyed;
  Sample sample;
  sample.append(h().random_sample(1000), count / 1000 + 1);
  Numbers scalars = h().random(count, 1);
  for (const std::size_t i : {std::size_t{0}, count / 3, count - 1}) scalars[i] = h().random(1)[0];
  const Bytes expected = h().expected(sample, scalars);
  EXPECT_EQ(h().sum(sample, scalars, {.own_workspace = true}), expected);
  EXPECT_EQ(h().sum(sample, scalars, {.form = ScalarForm::montgomery, .scalars_on_host = true}),
            expected);
}

TEST_P(GpuSums, SplitOverAStreamSet) {
  const std::unique_ptr<core::Rig> second = GetParam().open();
  const Harness other(*second, GetParam().curve);
  const Sample sample = h().random_sample(400);
  const Numbers scalars = h().random(2 * 391, 64);
  SumSetup way = {.window_bits = 6, .first = 9, .batch = 2};
  const Plan roomy = *h().plan(way);
  way.max_workspace_bytes = h().least_cap(sample, scalars, way) * 9 / 8;
  const std::array bases = {h().load(roomy, sample), other.load(*other.plan(way), sample)};
  const std::array contexts = {rig().context(), second->context()};
  const cuda::StreamSet streams = *cuda::StreamSet::create(contexts, 2);

  const Bytes given = h().encode(scalars);
  Bytes out(2 * roomy.point_bytes(Encoding::big_endian));
  Args args = {given, way.form, way.first, way.batch, out, Encoding::big_endian};
  KERNSTAMP_ASSERT_OK(run_split(bases, args, streams, *rig().stream()));
  EXPECT_EQ(out, h().expected(sample, scalars, way));

  EXPECT_TRUE(is(run_split({bases.data(), 1}, args, streams, *rig().stream()),
                 Code::invalid_argument, "bases: the set has more contexts"));
  const std::array swapped = {bases[1], bases[0]};
  EXPECT_TRUE(is(run_split(swapped, args, streams, *rig().stream()), Code::invalid_argument,
                 "another context"));
  args.scalars = rig().place(given);
  EXPECT_TRUE(is(run_split(bases, args, streams, *rig().stream()), Code::invalid_argument,
                 "scalars: it belongs to another context"));
}

TEST_P(GpuSums, LoadsPointsThatAreOnTheDevice) {
  const Plan plan = *h().plan();
  const View<std::uint8_t> points =
      rig().place(h().reference().multiples(1, 1, 3, Encoding::native));
  EXPECT_TRUE(is(h().load(plan, Points{points}).status(), Code::invalid_argument, "check = false"));
  const Bases bases = *h().load(plan, Points{.data = points, .check = false});
  const Bytes scalars = h().encode({1, 10, 100});
  Bytes out(plan.point_bytes(Encoding::native));
  KERNSTAMP_ASSERT_OK(h().run(plan, bases, {.scalars = scalars, .out = out}));
  EXPECT_EQ(out, h().reference().multiple(321, Encoding::native));

  EXPECT_TRUE(
      is(plan.run(bases, {.scalars = scalars, .out = out}), Code::invalid_argument, "stream"));
  EXPECT_TRUE(is(h().run(plan, bases, {.scalars = scalars, .out = points}), Code::invalid_argument,
                 "out: it is in GPU memory"));
  EXPECT_TRUE(is(h().run(plan, bases, {.scalars = points.slice(8, 32), .out = out}),
                 Code::invalid_argument, "scalars: it is not aligned to 16"));
}

}  // namespace
}  // namespace kernstamp::msm::detail
