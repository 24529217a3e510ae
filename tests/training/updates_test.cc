// The shipped optimisers, stochastic rounding, and what a fault leaves behind.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "embedding_bag/threads.h"
#include "training/fixture.h"

namespace kernstamp::training::tester {
namespace {

// These are written as torch and FBGEMM state them, and not as the generator has them.
class Formulas : public TrainingTest {
 protected:
  void follow(const char* name, const std::vector<Setting>& settings, const char* formula) {
    if (!use(name)) return;
    Harness h(rig(), one_table(9, 20));
    Update update = h.begin(optimizer());
    update.hyperparameters = settings;
    for (const std::int64_t step : {1, 2, 3, 1000}) {
      update.step = step;
      h.check_update(optimizer(), update, h.draw(6, 4), formula);
    }
  }
};

TEST_P(Formulas, Sgd) { follow("sgd", {{"lr", 0.3}}, "w = w - 0.3 * g\n"); }

TEST_P(Formulas, Adagrad) {
  follow("adagrad", {{"lr", 0.3}, {"lr_decay", 0.1}, {"eps", 0.02}},
         "sum = sum + g ** 2\n"
         "w = w - 0.3 / (1 + (t - 1) * 0.1) * g / (sqrt(sum) + 0.02)\n");
}

TEST_P(Formulas, RowwiseAdagrad) {
  follow("rowwise_adagrad", {{"lr", 0.3}, {"lr_decay", 0.1}, {"eps", 0.02}, {"weight_decay", 0.4}},
         "sum = sum + sum(g ** 2) / 20\n"
         "w = w - 0.3 / (1 + (t - 1) * 0.1) * (g / (sqrt(sum) + 0.02) + 0.4 * w)\n");
}

TEST_P(Formulas, SparseAdam) {
  follow("sparse_adam", {{"lr", 0.3}, {"beta1", 0.6}, {"eps", 0.02}},
         "exp_avg = 0.6 * exp_avg + 0.4 * g\n"
         "exp_avg_sq = 0.999 * exp_avg_sq + 0.001 * g ** 2\n"
         "u = exp_avg / (sqrt(exp_avg_sq) + 0.02)\n"
         "w = w - 0.3 * sqrt(1 - 0.999 ** t) / (1 - 0.6 ** t) * u\n");
}

TEST_P(Formulas, AdamW) {
  follow("adamw", {{"lr", 0.3}, {"beta2", 0.7}, {"eps", 0.02}},
         "exp_avg = 0.9 * exp_avg + 0.1 * g\n"
         "exp_avg_sq = 0.7 * exp_avg_sq + 0.3 * g ** 2\n"
         "u = exp_avg / (1 - 0.9 ** t) / (sqrt(exp_avg_sq / (1 - 0.7 ** t)) + 0.02)\n"
         "w = w - 0.3 * (u + 0.01 * w)\n");
}

class Updates : public TrainingTest {};

// The row's gradient is 3 + 3 and 4 + 4, so two updates would give other numbers.
TEST_P(Updates, ARowThatTwoFeaturesNameGetsOne) {
  Harness h(rig(), {{{2, 2}, {2, 1}}, {{0}, {0}, {1}}});
  h.tables[0] = h.place(Table::f32, 2, {1, 1, 1, 1});
  const Floats other = h.fetch(h.tables[1]);
  Update update = h.begin(optimizer());
  update.hyperparameters = {{"lr", std::sqrt(50.0)}};
  update.tables[1] = {};
  KERNSTAMP_ASSERT_OK(step(h, update, singles({1, 1, 0}), {3, 4, 3, 4, 9}));
  EXPECT_EQ(rig().fetch(update.tables[0].state[0]), (Floats{0, 50}));
  EXPECT_NEAR(h.fetch(h.tables[0])[2], -5, 1e-5);
  EXPECT_NEAR(h.fetch(h.tables[0])[3], -7, 1e-5);
  EXPECT_EQ(h.fetch(h.tables[1]), other);
}

TEST_P(Updates, GiveTheSameBitsOnEachRunAndAnyThreads) {
  std::vector<std::uint8_t> first;
  Floats first_of_weights;
  for (const int threads : {1, 2, 5}) {
    Harness h(rig(), {{{50, 16}, {3000, 8}}, {{0, Mode::mean}, {1}, {0}}},
              {.formats = {Table::f32, Table::f16},
               .threads = embedding_bag::detail::kHasThreads ? threads : 1});
    const Update update = h.begin(optimizer());
    const Inputs inputs = h.draw(150, 40, true);
    const Floats gradient = h.random_floats(150 * 40);
    const View<float> out = rig().place(inputs.weights);
    KERNSTAMP_ASSERT_OK(h.finish(h.plan().weights_gradient(h.place(inputs), h.stored(),
                                                           {rig().place(gradient)}, out, h.on())));
    if (threads == 1) first_of_weights = rig().fetch(out);
    EXPECT_TRUE(rig().fetch(out) == first_of_weights) << threads;
    KERNSTAMP_ASSERT_OK(step(h, update, inputs, gradient));
    if (threads == 1) first = h.bits(update);
    EXPECT_TRUE(h.bits(update) == first) << threads;
    if (threads == 5) check(h, inputs);
  }
}

// Returns what the forward pass says of these bags.
std::string forward_message(const Problem& problem, const Inputs& inputs) {
  const Context cpu;
  Rig host(cpu);
  const Floats table(9 * 4);
  Floats out(inputs.lengths.size() * 4);
  const Bags bags = Harness::place(host, inputs);
  if (problem.features.size() != 1) {
    const embedding_bag::Feature feature{.dim = 4, .table = table};
    return embedding_bag::plan_group(cpu, {{feature, feature}})
        ->run(
            {.indices = bags.indices, .offsets = bags.offsets, .lengths = bags.lengths, .out = out})
        .message();
  }
  return embedding_bag::plan(cpu, {.dim = 4})
      ->run({.table = table,
             .indices = bags.indices,
             .offsets = bags.offsets,
             .lengths = bags.lengths,
             .positional_weights = bags.positional_weights,
             .out = out,
             .pruning = problem.features[0].pruning,
             .mask = bags.mask})
      .message();
}

TEST_P(Updates, AFaultChangesNothingAndReadsAsInTheForwardPass) {
  const std::vector<std::int32_t> map = {0, 1, 9};
  const Problem one = one_table(9, 4, {.mode = Mode::mean, .padding_index = 8});
  const Problem mapped = one_table(9, 4, {.pruning = {.map = map}});
  const Problem group{{{9, 4}, {9, 4, true}}, {{0}, {1}}};
  Integers late(300, 2);
  late[280] = 9;
  late[290] = -1;
  std::vector<std::pair<const Problem*, Inputs>> faults = {
      {&one, {.indices = {0, 1}, .lengths = {2}, .mask = {1, 2}}},
      {&one, {.indices = {0, 1, 2}, .lengths = {1, 2}, .weights = {1}, .positional = true}},
      {&mapped, singles({0, 2})},
      {&mapped, singles({0, 3})}};
  for (const Problem* problem : {&one, &group}) {
    faults.emplace_back(problem, singles(late));
    faults.emplace_back(problem, singles({1, INT64_MIN}));
    for (const Bounds bounds : {Bounds::offsets, Bounds::lengths}) {
      for (const Integers& lengths : {Integers{2, -1, 1, 1}, {1, 1}, {1, 3}, {1 << 30, 0}}) {
        faults.push_back({problem, {.indices = {0, 1, 2}, .lengths = lengths, .bounds = bounds}});
      }
    }
  }
  for (const auto& [problem, inputs] : faults) {
    const std::string expected = forward_message(*problem, inputs);
    ASSERT_NE(expected, "ok");
    Harness h(rig(), *problem);
    const Update update = h.begin(optimizer());
    const std::vector<std::uint8_t> before = h.bits(update);
    const Floats gradient(inputs.lengths.size() * 4, 1);
    EXPECT_EQ(step(h, update, inputs, gradient).message(), expected);
    EXPECT_TRUE(h.bits(update) == before) << expected;

    const Bags bags = h.place(inputs);
    const View<float> out = rig().place(Floats(inputs.indices.size()));
    const View<std::int32_t> winners = rig().place(Winners(gradient.size()));
    const Gradient placed{rig().place(gradient)};
    EXPECT_EQ(h.finish(h.plan().weights_gradient(bags, h.stored(), placed, out, h.on())).message(),
              expected);
    EXPECT_EQ(h.finish(h.plan().find_winners(bags, h.stored(), winners, h.on())).message(),
              expected);
    rig().clear();
  }
}

TEST_P(Updates, TooLittleRoomForTheDistinctRowsIsAnError) {
  const Harness h(rig(), one_table(9, 4));
  const Batch batch = h.sort(h.place(singles({7, 1, 7, 3}))).value();
  const Gradient gradient{rig().place(Floats(16))};
  for (const auto& [values, rows] : {std::pair(12, 2), std::pair(11, 3)}) {
    const TableGradient to{rig().place(Floats(values)), rig().place(Integers(rows))};
    EXPECT_EQ(h.finish(batch.gradients(gradient, {to}, h.on())).message(),
              "table 0: it has 3 distinct rows, but there is room for 2");
  }
}

TEST_P(Updates, AGpuNeedsItsStreamItsMemoryAndEnoughWorkspace) {
  const Harness h(rig(), one_table(9, 4));
  const Batch batch = h.sort(h.place(singles({7}))).value();
  if (rig().stream() == nullptr) {
    EXPECT_EQ(batch.workspace_bytes(), 0U);
    return;
  }
  Integers on_host(1);
  const View<std::int64_t> counts = rig().place(on_host);
  const View<std::byte> small = rig().place(std::vector<std::byte>(batch.workspace_bytes() - 1));
  EXPECT_EQ(batch.count_rows(counts).message(), "the plan runs on a GPU, so run needs a stream");
  EXPECT_EQ(batch.count_rows(on_host, h.on()).argument(), "counts");
  EXPECT_EQ(batch.count_rows(counts, {*rig().stream(), small}).code(), Code::output_too_small);
  EXPECT_EQ(h.plan().sort(h.place(singles({7})), small, h.on()).status().code(),
            Code::output_too_small);
  const Context other = cuda::open().value();
  KERNSTAMP_ASSERT_OK(register_kernels(other));
  EXPECT_EQ(plan_optimizer(other, "rowwise_adagrad")->run(batch, {}, {}, h.on()).message(),
            "batch: it belongs to another context");
}

class Rounding : public TrainingTest {
 protected:
  static constexpr std::int64_t kRows = 32, kDim = 128;

  void SetUp() override {
    TrainingTest::SetUp();
    if (!IsSkipped() && !HasFailure()) use("sgd");
  }

  // Adds `change` to each element of the table, at each step.
  Floats add(Table format, float start, float change, int steps = 1, Update update = {},
             std::uint64_t seed = 0, std::int64_t first_row = 0) const {
    const Harness h(rig(), one_table(kRows, kDim));
    const Matrix table = h.place(format, kDim, Floats(kRows * kDim, start));
    Integers rows(kRows);
    std::iota(rows.begin(), rows.end(), 0);
    const Batch batch = h.sort(h.place({.indices = rows, .lengths = {kRows}})).value();
    const Gradient gradient{rig().place(Floats(kDim, -change))};
    update.tables = {{table.rows(), {}, seed, first_row}};
    update.hyperparameters = {{"lr", 1}};
    for (int i = 0; i < steps; ++i, ++update.step) {
      h.finish(optimizer().run(batch, gradient, update, h.on())).throw_if_error();
    }
    return h.fetch(table);
  }

  static double mean_of(const Floats& values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }
};

// The margins are about five standard deviations.
TEST_P(Rounding, TinyStepsAddUp) {
  EXPECT_NEAR(mean_of(add(Table::f16, 1, 1e-4F, 100)), 1.01, 2.5e-4);
  EXPECT_NEAR(mean_of(add(Table::bf16, 1, 1e-4F, 100)), 1.01, 7e-4);
}

TEST_P(Rounding, PicksANeighbourWithoutBias) {
  struct Case {
    Table format;
    float start, spacing;
  };
  for (const auto [format, start, spacing] :
       {Case{Table::f16, 1, 0x1p-10F}, Case{Table::f16, -3, -0x1p-9F},
        Case{Table::f16, 0, 0x1p-24F}, Case{Table::f16, -0x5p-24F, -0x1p-24F},
        Case{Table::f16, 0x3FFp-24F, 0x1p-24F}, Case{Table::bf16, 1, 0x1p-7F},
        Case{Table::bf16, -3, -0x1p-6F}}) {
    for (const float part : {0.125F, 0.75F}) {
      const Floats got = add(format, start, part * spacing);
      const auto moved = std::ranges::count(got, start + spacing);
      EXPECT_EQ(moved + std::ranges::count(got, start), kRows * kDim) << start;
      EXPECT_NEAR(static_cast<double>(moved) / (kRows * kDim), part, 0.033) << start;
    }
  }
}

TEST_P(Rounding, DependsOnTheSeedTheStepTheRowAndTheColumn) {
  const auto halfway = [&](std::int64_t step, std::uint64_t seed) {
    return add(Table::f16, 1, 0x1p-11F, 1, {.step = step}, seed);
  };
  const Floats first = halfway(1, 0);
  EXPECT_TRUE(halfway(1, 0) == first);
  const auto rotated = [&](std::int64_t by) {
    Floats values = first;
    std::rotate(values.begin(), values.begin() + by, values.end());
    return values;
  };
  for (const Floats& other : {halfway(2, 0), halfway(1, 1), halfway(1, std::uint64_t{1} << 40),
                              rotated(1), rotated(8), rotated(kDim)}) {
    double same = 0;
    for (std::size_t i = 0; i < first.size(); ++i) same += first[i] == other[i] ? 1 : 0;
    EXPECT_NEAR(same / (kRows * kDim), 0.5, 0.04);
  }
}

TEST_P(Rounding, AShardIsRoundedAsItsRowsOfTheWholeTableAre) {
  const Floats whole = add(Table::f16, 1, 0x1p-11F),
               shard = add(Table::f16, 1, 0x1p-11F, 1, {}, 0, 5);
  EXPECT_TRUE(std::equal(whole.begin() + 5 * kDim, whole.end(), shard.begin()));
}

TEST_P(Rounding, LeavesEveryValueOfTheFormatAlone) {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  Integers rows(all.size() / kDim);
  std::iota(rows.begin(), rows.end(), 0);
  const Harness h(rig(), one_table(std::ssize(rows), kDim));
  for (const auto& [format, infinity] : {std::pair(Table::f16, 0x7C00), {Table::bf16, 0x7F80}}) {
    const View<std::uint16_t> table = rig().place(all);
    KERNSTAMP_ASSERT_OK(step(h, {.tables = {{Rows(format, table)}}},
                             {.indices = rows, .lengths = {std::ssize(rows)}}, Floats(kDim, 0)));
    const std::vector<std::uint16_t> got = rig().fetch(table);
    for (const std::uint16_t bits : all) {
      const bool is_nan = (bits & 0x7FFF) > infinity;
      ASSERT_TRUE(is_nan ? (got[bits] & 0x7FFF) > infinity : got[bits] == bits)
          << to_string(format) << ": " << bits << " became " << got[bits];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Formulas, testing::ValuesIn(tested_targets()), Formulas::name);
INSTANTIATE_TEST_SUITE_P(, Updates, testing::ValuesIn(tested_targets()), Updates::name);
INSTANTIATE_TEST_SUITE_P(, Rounding, testing::ValuesIn(tested_targets()), Rounding::name);

}  // namespace
}  // namespace kernstamp::training::tester
