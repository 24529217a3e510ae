// Rows that are scaled to length 1. Each kernel's own test also mixes that with everything else.
#include <random>

#include "embedding_bag/fixture.h"
#include "testing/embedding_bag/harness.h"

namespace kernstamp::embedding_bag {
namespace {

using detail::Batch;
using detail::KnownTable;
using detail::kPlain;

class Normalize : public LookupTest {
 protected:
  // Table row r holds rows[r] in its last column, and 3/4 of that in its first.
  [[nodiscard]] Args place_at(std::int64_t dim, const Lookup& lookup) const {
    Floats rows(lookup.rows.size() * dim);
    for (std::size_t r = 0; r < lookup.rows.size(); ++r) {
      rows[r * dim] = std::isfinite(lookup.rows[r]) ? 0.75F * lookup.rows[r] : 1;
      rows[(r + 1) * dim - 1] = lookup.rows[r];
    }
    Args args = place(lookup);
    args.table = rig().place(rows);
    args.out = rig().place(Floats(lookup.lengths.size() * dim, kUnwritten));
    args.normalize = true;
    return args;
  }

  // Each row is 1, -1, 0 or NaN times the direction of the table's rows.
  static void expect_rows(const Floats& out, std::size_t dim, const Floats& signs) {
    for (std::size_t i = 0; i < out.size(); ++i) {
      const float sign = signs.at(i / dim);
      const double unit = i % dim == 0 ? 0.6 : i % dim == dim - 1 ? 0.8 : 0;
      ASSERT_TRUE(std::isnan(sign) ? std::isnan(out[i]) : std::fabs(out[i] - sign * unit) < 1e-6)
          << "dim " << dim << ", row " << i / dim << ", column " << i % dim << ": " << out[i];
    }
  }

  void expect_oracles(std::int64_t dim, Output output, const Integers& lengths) {
    const KnownTable table(Table::f32, detail::kRows, dim, random_);
    Batch batch = detail::draw_batch(lengths, detail::Weights::none, false, random_);
    batch.normalize = batch.skip_bad = true;
    batch.indices[1] = -100;
    std::vector<detail::Expected> expected = pool_exactly(table, batch, Mode::mean);
    for (auto& [value, tolerance] : expected) {
      if (output == Output::bf16) tolerance += std::fabs(value) * 0x1p-8;
    }
    const Problem problem{.dim = dim, .mode = Mode::mean, .output = output};
    detail::Layout layout = kPlain;
    layout.out_gap = 3;
    const auto got = run(rig(), {problem, plan_for(problem).kernel(), false}, table, batch, layout);
    expect_within_contract(got, expected, dim);
    EXPECT_EQ(got.skipped, 1);
  }

  std::mt19937 random_{11};
};

// On a GPU, the first is one tile of a specialised kernel, and the second several.
constexpr std::int64_t kDims[] = {32, 131};

TEST_P(Normalize, NoSquareOverflowsOrUnderflows) {
  const Floats rows = {1e-30F, -1e30F, 3e38F, 0x1p-147F, 1e-19F, 2e19F, 0, INFINITY, NAN};
  for (const std::int64_t dim : kDims) {
    for (const Mode mode : kModes) {
      const Args args = place_at(dim, {.rows = rows,
                                       .indices = {0, 1, 2, 3, 4, 5, 6, 7, 8},
                                       .lengths = {1, 1, 1, 1, 1, 1, 1, 1, 1, 0}});
      expect_rows(pool({.dim = dim, .mode = mode}, args), dim, {1, -1, 1, 1, 1, 1, 0, NAN, NAN, 0});
    }
  }
}

TEST_P(Normalize, AMeanKeepsTheSignOfItsWeights) {
  for (const std::int64_t dim : kDims) {
    const Args args =
        place_at(dim, {.indices = {1, 0, 1}, .lengths = {1, 2}, .weights = {-2, 1, -1}});
    expect_rows(pool({.dim = dim, .mode = Mode::mean}, args), dim, {-1, -1});
    expect_rows(pool({.dim = dim, .mode = Mode::mean_by_weight}, args), dim, {1, 0});
  }
}

TEST_P(Normalize, OnAGpuAFaultyBagsRowIsNan) {
  for (const std::int64_t dim : kDims) {
    Lookup lookup{.indices = Integers(1405, 1), .lengths = {2, 3, 700, 700}};
    lookup.indices[3] = lookup.indices[1300] = 4;
    const Args args = place_at(dim, lookup);
    EXPECT_EQ(rig().run(plan_for({.dim = dim}), args).number("position"), 3);
    if (GetParam() == Target::cuda) expect_rows(rig().fetch(args.out), dim, {1, NAN, 1, NAN});
  }
}

TEST_P(Normalize, BadOffsetsAreFoundAtTheEndsOfBlocks) {
  constexpr std::int64_t kWide = 2052;  // A CPU pools one such row at a time.
  for (const std::int64_t bad : {std::int64_t{-1}, std::int64_t{4}, INT64_MAX}) {
    Args args = place_at(kWide, {.indices = {0, 1, 2}, .lengths = {1, 1, 1}});
    args.lengths = {};
    args.offsets = rig().place(Integers{0, 1, bad, 3});
    const Status status = rig().run(plan_for({.dim = kWide}), args);
    EXPECT_EQ(status.code(), Code::invalid_offsets);
    EXPECT_EQ(status.number("value"), bad);
  }
}

TEST_P(Normalize, LongBagsOfSeveralTiles) {
  expect_oracles(32, Output::f32, {9000, 2, 257});
  expect_oracles(384, Output::bf16, {1100, 0, 25, 300});
}

// These outgrow a GPU's buffer, and then the stack of a CPU.
TEST_P(Normalize, VeryWideRows) {
  expect_oracles(8196, Output::f32, {3, 0, 1});
  expect_oracles(8196, Output::bf16, {3, 1});
  expect_oracles(16388, Output::bf16, {3, 1});
}

TEST_P(Normalize, ThreadsChangeNoBit) {
  if (GetParam() == Target::cuda) GTEST_SKIP() << "threads are the CPU's";
  constexpr std::int64_t kColumns = 100;
  const KnownTable table(Table::f32, detail::kRows, kColumns, random_);
  Batch batch = detail::draw_batch(Integers(500, 3), detail::Weights::none, false, random_);
  batch.normalize = true;
  const detail::Subject subject{{.dim = kColumns}, plan_for({.dim = kColumns}).kernel(), false};
  const auto alone = run(rig(), subject, table, batch, kPlain);
  expect_within_contract(alone, pool_exactly(table, batch, Mode::sum), kColumns);
  detail::Layout shared = kPlain;
  shared.shares = 7;
  EXPECT_TRUE(same_bits(alone, run(rig(), subject, table, batch, shared)));
}

INSTANTIATE_TEST_SUITE_P(, Normalize, testing::ValuesIn(tested_targets()), Normalize::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
