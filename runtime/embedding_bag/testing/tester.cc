// Tries one kernel, forced by name, on everything that a call may vary.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "embedding_bag/testing/oracle.h"
#include "kernstamp/family/tester.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using kernstamp::detail::Rig;
using kernstamp::detail::Trial;

constexpr std::int64_t kRows = 23;
constexpr float kPoison = -12345;

enum class Weights : std::uint8_t { none, per_entry, positional };

// How a batch is handed over. None of it may change a bit of the result.
struct Layout {
  bool lengths;
  bool wide_bounds;
  std::size_t gap;
  Rig::Guard guard;
  std::size_t shift;
};

constexpr Layout kPlain = {false, true, 0, Rig::Guard::after, 0};
constexpr Layout kLayouts[] = {{true, false, 1, Rig::Guard::after, 0},
                               {false, false, 0, Rig::Guard::before, 0},
                               {true, true, 16, Rig::Guard::before, 4},
                               {false, true, 4, Rig::Guard::after, 0},
                               {true, false, 0, Rig::Guard::before, 1}};

struct Outcome {
  Status status;
  std::vector<float> out;
};

IndexView place_integers(Rig& rig, const std::vector<std::int64_t>& values, bool wide,
                         Rig::Guard guard) {
  if (wide) return rig.place(values, guard);
  return rig.place(std::vector<std::int32_t>(values.begin(), values.end()), guard);
}

Outcome run(Rig& rig, const Plan& plan, const KnownTable& table, const Batch& batch,
            const Layout& layout) {
  rig.clear();
  std::vector<std::int64_t> offsets(batch.lengths.size() + 1);
  std::partial_sum(batch.lengths.begin(), batch.lengths.end(), offsets.begin() + 1);
  Args args;
  args.table = rig.place(table.bytes(layout.gap), layout.guard, layout.shift);
  args.row_stride_bytes = layout.gap == 0 ? 0 : table.packed[0].size() + layout.gap;
  args.scale_bias = rig.place(table.scale_bias, layout.guard, layout.shift);
  args.indices =
      place_integers(rig, batch.indices, plan.problem().index == Index::i64, layout.guard);
  (layout.lengths ? args.lengths : args.offsets) = place_integers(
      rig, layout.lengths ? batch.lengths : offsets, layout.wide_bounds, layout.guard);
  if (!batch.weights.empty()) {
    (batch.positional ? args.positional_weights : args.weights) =
        rig.place(batch.weights, layout.guard);
  }
  args.padding_index = batch.padding;
  args.out =
      rig.place(std::vector(batch.lengths.size() * table.dim, kPoison), layout.guard, layout.shift);
  const Status status = rig.run(plan, args);
  return {status, rig.fetch(args.out)};
}

// Bag lengths on both sides of the kernel's reach, and short bags in between.
Batch draw_batch(std::int64_t reach, Weights weights, bool padded, std::mt19937& random) {
  Batch batch{.lengths = {0, 1, 2, reach - 1, reach, reach + 1, 2 * reach + 3, 0, 3, 5}};
  std::shuffle(batch.lengths.begin(), batch.lengths.end(), random);
  if (padded) batch.padding = random() % kRows;
  for (const std::int64_t length : batch.lengths) {
    for (std::int64_t j = 0; j < length; ++j) {
      const bool pad = padded && (length == 2 || random() % 4 == 0);
      batch.indices.push_back(pad ? batch.padding.value_or(0)
                                  : static_cast<std::int64_t>(random() % kRows));
    }
  }
  // The table's ends lie against the guard pages.
  batch.indices.front() = 0;
  batch.indices.back() = kRows - 1;
  batch.positional = weights == Weights::positional;
  if (weights != Weights::none) {
    batch.weights.resize(batch.positional ? 2 * reach + 3 : batch.indices.size());
  }
  for (float& weight : batch.weights) weight = std::uniform_real_distribution(-2.0F, 2.0F)(random);
  return batch;
}

void expect_within_contract(const Outcome& got, const std::vector<Expected>& expected,
                            std::int64_t dim) {
  KERNSTAMP_ASSERT_OK(got.status);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(got.out[i], expected[i].value, expected[i].tolerance)
        << "bag " << i / dim << ", column " << i % dim;
  }
}

bool same_bits(float a, float b) {
  return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
}

class Tester {
 public:
  explicit Tester(const Trial& trial)
      : trial_(trial),
        problem_(problem_of(trial)),
        table_(problem_.table, kRows, problem_.dim, random_) {}

  void check_results(Mode mode, Weights weights, bool padded) {
    SCOPED_TRACE(testing::Message() << to_string(mode) << ", weights " << static_cast<int>(weights)
                                    << ", padded " << padded);
    const Batch batch = draw_batch(trial_.size("reach"), weights, padded, random_);
    const std::vector<Expected> expected = pool_exactly(table_, batch, mode);
    const Plan forced = plan_for(mode, trial_.rig, trial_.kernel.name);
    const Outcome got = run(trial_.rig, forced, table_, batch, kPlain);
    expect_within_contract(got, expected, problem_.dim);

    const Layout& layout = kLayouts[turn_++ % std::size(kLayouts)];
    const Outcome moved = run(trial_.rig, forced, table_, batch, layout);
    KERNSTAMP_ASSERT_OK(moved.status);
    EXPECT_TRUE(std::equal(got.out.begin(), got.out.end(), moved.out.begin(), same_bits))
        << "gap " << layout.gap << ", shift " << layout.shift;

    // Within the contract of float64, and so within twice that of the kernel.
    expect_within_contract(run(host_, plan_for(mode, host_, ""), table_, batch, layout), expected,
                           problem_.dim);
  }

  // The kernel must give the reference's verdict, which names the first of two bad indices.
  void check_bad_index(Mode mode, Weights weights, std::int64_t from_end, std::int64_t value) {
    Batch batch = draw_batch(trial_.size("reach"), weights, true, random_);
    const std::int64_t position = std::ssize(batch.indices) - from_end;
    batch.indices.back() = kRows + 7;
    batch.indices[position] = value;
    const Layout& layout = kLayouts[turn_++ % std::size(kLayouts)];
    const Status got =
        run(trial_.rig, plan_for(mode, trial_.rig, trial_.kernel.name), table_, batch, layout)
            .status;
    EXPECT_EQ(got.code(), Code::index_out_of_range) << got.message();
    EXPECT_EQ(got.number("position"), position);
    EXPECT_EQ(got.number("value"), value);
    EXPECT_EQ(got.message(),
              run(host_, plan_for(mode, host_, ""), table_, batch, layout).status.message());
  }

  [[nodiscard]] bool wide_indices() const { return problem_.index == Index::i64; }

 private:
  static Problem problem_of(const Trial& trial) {
    Table table = Table::f32;
    while (table < Table::u2_rowwise && trial.axis("table") != to_string(table)) {
      table = static_cast<Table>(static_cast<int>(table) + 1);
    }
    return {table, trial.size("dim"), trial.axis("index") == "i32" ? Index::i32 : Index::i64};
  }

  [[nodiscard]] Plan plan_for(Mode mode, const Rig& rig, const std::string& kernel) const {
    Problem problem = problem_;
    problem.mode = mode;
    return plan(rig.context(), problem, {.kernel = kernel}).value();
  }

  const Trial& trial_;
  std::mt19937 random_{20261225};
  Problem problem_;
  KnownTable table_;
  Rig host_{Context()};  // has no pack, and so plans the reference
  std::size_t turn_ = 0;
};

}  // namespace

void test_kernel(const Trial& trial) {
  Tester tester(trial);
  for (const bool padded : {false, true}) {
    for (const Weights weights : {Weights::none, Weights::per_entry, Weights::positional}) {
      tester.check_results(Mode::sum, weights, padded);
      tester.check_results(Mode::mean, weights, padded);
    }
    tester.check_results(Mode::max, Weights::none, padded);
  }
  const bool wide = tester.wide_indices();
  const std::int64_t reach = trial.size("reach");
  tester.check_bad_index(Mode::sum, Weights::none, 1, kRows);
  tester.check_bad_index(Mode::max, Weights::none, reach, -1);
  tester.check_bad_index(Mode::mean, Weights::per_entry, reach + 1, wide ? INT64_MIN : INT32_MIN);
  tester.check_bad_index(Mode::sum, Weights::none, 3 * reach,
                         wide ? std::int64_t{1} << 32 : INT32_MAX);
}

}  // namespace kernstamp::embedding_bag::detail

KERNSTAMP_TESTER(embedding_bag, kernstamp::embedding_bag::detail::test_kernel)
