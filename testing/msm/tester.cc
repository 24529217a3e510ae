// Defines the harness, and the tests that every kernel of every curve must pass.
#include <array>
#include <stdexcept>
#include <string_view>

#include "kernstamp/detail/registry.h"
#include "kernstamp/detail/testing/cases.h"
#include "testing/msm/harness.h"

namespace kernstamp::msm::detail {
namespace {

namespace core = kernstamp::detail;

const Constants& constants_of(const Context& context, const std::string& curve) {
  for (const core::Pack* pack : core::ContextAccess::state(context).snapshot()) {
    for (const core::Kernel& kernel : std::span(pack->kernels, pack->kernel_count)) {
      if (std::string_view(pack->family) != "msm" || kernel.axes[0].value != curve) continue;
      return *static_cast<const CurveEntry*>(kernel.code->entry)->curve;
    }
  }
  throw std::out_of_range(curve + " is not registered");
}

}  // namespace

void Sample::append(const Sample& other, std::size_t times) {
  for (std::size_t i = 0; i < times; ++i) {
    points.insert(points.end(), other.points.begin(), other.points.end());
    logs.insert(logs.end(), other.logs.begin(), other.logs.end());
  }
}

Harness::Harness(core::Rig& rig, std::string curve, Options options)
    : rig_(rig),
      curve_(std::move(curve)),
      options_(std::move(options)),
      reference_(constants_of(rig.context(), curve_)) {}

Numbers Harness::random(std::size_t count, int bits) {
  Numbers numbers(count);
  for (Number& number : numbers) {
    for (int i = 0; 64 * i < bits; ++i) number.w[i] = random_() >> std::max(0, 64 * (i + 1) - bits);
  }
  return numbers;
}

Sample Harness::sample(const Number& start, const Number& step, std::size_t count) const {
  Sample made = {reference_.multiples(start, step, count), {start}};
  while (made.logs.size() < count)
    made.logs.push_back(reference_.order().add(made.logs.back(), step));
  return made;
}

Sample Harness::random_sample(std::size_t count) {
  const Numbers logs = random(2);
  return sample(reference_.order().reduce(logs[0]), reference_.order().reduce(logs[1]), count);
}

Sample Harness::colliding_sample(std::size_t count) {
  const std::array pool = {sample(r() - 2, 0, 1), sample(r() - 1, 0, 1), sample(0, 0, 1),
                           sample(1, 0, 1), sample(2, 0, 1)};
  Sample made;
  for (std::size_t i = 0; i < count; ++i) made.append(pool[random_() % pool.size()]);
  return made;
}

Bytes Harness::encode(const Numbers& scalars, ScalarForm form) const {
  const Modulus& order = reference_.order();
  const Number radix = order.pow(2, 8 * kScalarBytes);
  Bytes bytes;
  for (const Number& scalar : scalars) {
    (form == ScalarForm::montgomery ? order.mul(order.reduce(scalar), radix) : scalar)
        .append_to(bytes, kScalarBytes, form == ScalarForm::big_endian);
  }
  return bytes;
}

Bytes Harness::expected(const Sample& sample, const Numbers& scalars, const SumSetup& setup) const {
  const Modulus& order = reference_.order();
  const std::size_t count = scalars.size() / setup.batch;
  Bytes bytes;
  for (std::size_t vector = 0; vector < setup.batch; ++vector) {
    Number log;
    for (std::size_t i = 0; i < count; ++i) {
      const Number scalar = order.reduce(scalars[vector * count + i]);
      log = order.add(log, order.mul(scalar, sample.logs[setup.first + i]));
    }
    for (const std::uint8_t byte : reference_.multiple(log)) bytes.push_back(byte);
  }
  return bytes;
}

Result<Plan> Harness::plan(const SumSetup& setup) const {
  const Problem problem = {curve_, setup.threads, setup.max_workspace_bytes, setup.window_bits};
  Result<Plan> made = msm::plan(rig_.context(), problem, options_);
  if (made.ok() && setup.adjust) return setup.adjust(*made);
  return made;
}

Result<Bases> Harness::load(const Plan& plan, const Points& points,
                            std::size_t precompute_bytes) const {
  if (rig_.stream() == nullptr) return plan.load(points, precompute_bytes);
  return plan.load(points, precompute_bytes, *rig_.stream());
}

Bases Harness::load(const Plan& plan, const Sample& sample, std::size_t precompute_bytes) const {
  const Points points = {.data = sample.points, .encoding = Encoding::big_endian, .check = false};
  return *load(plan, points, precompute_bytes);
}

Status Harness::run(const Plan& plan, const Bases& bases, const Args& args) const {
  return rig_.stream() == nullptr ? plan.run(bases, args) : plan.run(bases, args, *rig_.stream());
}

Bytes Harness::sum(const Sample& sample, const Numbers& scalars, const SumSetup& setup) const {
  const Plan made = *plan(setup);
  const Bases bases = load(made, sample, setup.precompute_bytes);
  EXPECT_LE(bases.bytes(), sample.points.size() + std::min(setup.precompute_bytes, SIZE_MAX / 2));
  const Bytes given = encode(scalars, setup.form);
  Bytes out(setup.batch * made.point_bytes(Encoding::big_endian));
  Args args = {given, setup.form, setup.first, setup.batch, out, Encoding::big_endian};
  const auto place = [&](const auto& values) { return rig_.place(values); };
  if (!setup.scalars_on_host) args.scalars = place(given);
  const std::size_t bytes = *made.workspace_bytes(bases, args);
  EXPECT_LE(bytes, setup.max_workspace_bytes);
  if (setup.own_workspace) args.workspace = place(std::vector(bytes, std::byte{0xa5}));
  run(made, bases, args).throw_if_error();
  rig_.clear();
  return out;
}

testing::AssertionResult Harness::agrees(const Sample& sample, const Numbers& scalars,
                                         const SumSetup& setup) const {
  if (sum(sample, scalars, setup) == expected(sample, scalars, setup))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "a wrong sum of " << scalars.size() << " terms";
}

std::size_t Harness::least_cap(const Sample& sample, const Numbers& scalars, SumSetup setup) const {
  setup.max_workspace_bytes = 0;
  const Plan made = *plan(setup);
  const Bytes given = encode(scalars);
  const Status refusal =
      made.workspace_bytes(load(made, sample), {.scalars = given, .batch = setup.batch}).status();
  return refusal.number("required").value_or(0);
}

namespace {

void test_small_sums(Harness& h) {
  const Sample g = h.sample(1, 0, 1);
  const Bytes infinity(g.points.size());
  EXPECT_EQ(h.sum({}, {}), infinity);
  EXPECT_EQ(h.sum(g, {}), infinity);
  EXPECT_EQ(h.sum(g, {1}), g.points);
  EXPECT_EQ(h.sum(g, {h.r()}), infinity);
  Sample with_infinity = g;
  with_infinity.append({infinity, {0}});
  EXPECT_EQ(h.sum(with_infinity, {2, 3}), h.reference().multiple(2));
  const Sample counted = h.sample(1, 1, 237);
  EXPECT_EQ(h.sum(counted, counted.logs), h.reference().multiple(4465475));
}

// Runs of ones carry through every window, and r / 2 is where a scalar changes its sign.
void test_windows(Harness& h, int narrowest, int widest) {
  Numbers scalars = {0, h.r() - 1, h.r(), h.r() + 1};
  const Number half = h.reference().order().pow(2, h.r() - 2);
  scalars.insert(scalars.end(), {half - 1, half, half + 1});
  for (int bits = 1; bits <= 256; ++bits) scalars.push_back(Number::power_of_two(bits) - 1);
  const Sample sample = h.random_sample(scalars.size());
  const Bytes expected = h.expected(sample, scalars);
  for (int bits = narrowest; bits <= widest; ++bits) {
    EXPECT_EQ(h.sum(sample, scalars, {.window_bits = bits}), expected) << bits << " bits";
  }
}

// Equal, opposite and infinite points meet in one bucket.
void test_collisions(Harness& h) {
  Sample cycle = h.sample(h.r() - 1, 1, 3);  // -G, O, G
  cycle.append(h.sample(1, 1, 2));
  Sample sample;
  sample.append(cycle, 9);
  const Numbers same(sample.logs.size(), h.random(1)[0]);
  const Bytes expected = h.expected(sample, same);
  EXPECT_EQ(h.sum(sample, same), expected);
  EXPECT_EQ(h.sum(sample, same, {.precompute_bytes = 2 * sample.points.size()}), expected);
  EXPECT_TRUE(h.agrees(sample, h.random(same.size(), 2)));
  EXPECT_TRUE(h.agrees(h.colliding_sample(3000), h.random(3000, 4)));
}

// A GPU adds in affine coordinates only where each of its threads has many digits.
void test_long_sum(Harness& h, std::size_t count) {
  Sample sample = h.colliding_sample(count / 2);
  sample.append(h.random_sample(count / 16), 8);
  EXPECT_TRUE(h.agrees(sample, h.random(sample.logs.size()), {.window_bits = 4}));
}

void test_setups(Harness& h) {
  const Sample sample = h.random_sample(150);
  const Numbers scalars = h.random(139);
  SumSetup setup = {.first = 11, .own_workspace = true};
  const Bytes expected = h.expected(sample, scalars, setup);
  setup.form = ScalarForm::montgomery;
  EXPECT_EQ(h.sum(sample, scalars, setup), expected);
  // The cap forces chunks, the last of which is shorter and ends with the last base.
  setup.form = ScalarForm::big_endian;
  setup.window_bits = 5;
  setup.scalars_on_host = true;
  setup.max_workspace_bytes = h.least_cap(sample, scalars, setup) + 2048;
  EXPECT_EQ(h.sum(sample, scalars, setup), expected);
  EXPECT_TRUE(h.agrees(h.random_sample(20), h.random(2 * 13),
                       {.precompute_bytes = SIZE_MAX, .first = 7, .batch = 2}));
}

void test_encodings(Harness& h) {
  const Plan plan = *h.plan();
  for (const Encoding encoding :
       {Encoding::native, Encoding::big_endian, Encoding::compressed, Encoding::gnark,
        Encoding::gnark_compressed, Encoding::arkworks, Encoding::arkworks_compressed}) {
    if (plan.point_bytes(encoding) == 0) continue;
    const Bytes points = h.reference().multiples(h.r() - 2, 1, 6, encoding);  // -2G to 3G
    Bytes out(plan.point_bytes(encoding));
    KERNSTAMP_ASSERT_OK(plan.add({points, encoding}, out, encoding));
    EXPECT_EQ(out, h.reference().multiple(3, encoding));
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail

namespace kernstamp::detail::testers {

void test_msm(const Trial& trial) {
  namespace own = msm::detail;
  own::Harness harness(trial.rig, trial.axis("curve"), {.kernel = trial.kernel.name});
  own::test_small_sums(harness);
  own::test_windows(harness, static_cast<int>(trial.size("narrowest")),
                    static_cast<int>(trial.size("widest")));
  own::test_collisions(harness);
  if (trial.rig.stream() != nullptr) own::test_long_sum(harness, trial.size("terms"));
  own::test_setups(harness);
  own::test_encodings(harness);
}

}  // namespace kernstamp::detail::testers
