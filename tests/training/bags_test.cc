// Every form of bags, groups, and the batches that strain a GPU's chunks.
#include <algorithm>
#include <cmath>

#include "training/fixture.h"

namespace kernstamp::training::tester {
namespace {

constexpr Mode kPooled[] = {Mode::sum, Mode::mean, Mode::mean_by_weight, Mode::max};

class Forms : public TrainingTest {
 protected:
  void check_all(Harness& h, const Inputs& inputs) const {
    check(h, inputs);
    if (std::ranges::count(h.plan().problem().features, Mode::max, &Feature::mode) == 0) {
      h.check_weights_gradient(inputs);
    }
  }

  // `change(harness, inputs)` is tried with every mode, with and without weights.
  void check_modes(Feature feature, const std::function<void(Harness&, Inputs&)>& change) const {
    for (const Mode mode : kPooled) {
      feature.mode = mode;
      Harness h(rig(), one_table(9, mode == Mode::mean ? 5 : 8, feature));
      for (int weighted = 0; weighted < (mode == Mode::max ? 1 : 2); ++weighted) {
        SCOPED_TRACE(std::string(to_string(mode)) + (weighted != 0 ? " with weights" : ""));
        Inputs inputs = h.draw(12, 7, weighted != 0);
        inputs.narrow = weighted != 0;
        change(h, inputs);
        check_all(h, inputs);
      }
      rig().clear();
    }
  }
};

TEST_P(Forms, OffsetsLengthsAndNoLastOffset) {
  for (const Bounds bounds : {Bounds::offsets, Bounds::lengths, Bounds::no_last_offset}) {
    check_modes({}, [&](Harness&, Inputs& inputs) { inputs.bounds = bounds; });
  }
}

TEST_P(Forms, FixedBagSizesOfTheFeatureOrOfTheCall) {
  check_modes({.bag_size = 3}, [](Harness&, Inputs&) {});
  Harness h(rig(), one_table(9, 4, {.mode = Mode::mean}));
  check_all(h, {.indices = {1, 8, 1, 1, 0, 8}, .lengths = {2, 2, 2}, .bounds = Bounds::bag_size});
}

TEST_P(Forms, PositionalWeights) {
  check_modes({.padding_index = 1}, [](Harness&, Inputs& inputs) {
    inputs.positional = !inputs.weights.empty();
    if (inputs.positional) inputs.weights.resize(7);
  });
}

TEST_P(Forms, PaddingMasksAndSkippedIndicesGetNothingAndDoNotCount) {
  check_modes({.padding_index = -9}, [](Harness&, Inputs&) {});
  for (const bool masked : {false, true}) {
    check_modes({}, [&](Harness&, Inputs& inputs) {
      inputs.skip_bad = !masked;
      if (masked) inputs.mask.assign(inputs.indices.size(), 1);
      for (std::size_t i = 0; i < inputs.indices.size(); i += 3) {
        inputs.indices[i] = i % 2 == 0 ? 9 : -1;
        if (masked) inputs.mask[i] = 0;
      }
    });
  }
}

TEST_P(Forms, PrunedEntriesGetNothingButCount) {
  const std::vector<std::int32_t> map = {8, -1, 3, 3, 0, -1, 7, 1, 2, 4, 5, 6};
  check_modes({.pruning = {.minus_one = true}}, [](Harness&, Inputs&) {});
  check_modes({.padding_index = 2, .pruning = {true, map}}, [](Harness&, Inputs&) {});
}

TEST_P(Forms, Unpooled) {
  Harness h(rig(), one_table(9, 6, {.mode = Mode::unpooled, .padding_index = 0}));
  check_all(h, h.draw(150, 1));
  check_all(h, h.draw(150, 1, true));
}

TEST_P(Forms, WeightsThatCancelGiveNoGradient) {
  Harness h(rig(), one_table(9, 4, {.mode = Mode::mean_by_weight}));
  check_all(h, {.indices = {1, 2, 2}, .lengths = {2, 1}, .weights = {2, -2, 3}});
}

TEST_P(Forms, EmptyBatchesBagsAndTables) {
  for (const Mode mode : kPooled) {
    Harness h(rig(), one_table(9, 4, {.mode = mode, .padding_index = 0}));
    for (const Bounds bounds : {Bounds::offsets, Bounds::lengths}) {
      check_all(h, {.bounds = bounds});
      check_all(h, {.lengths = {0, 0, 0}, .bounds = bounds});
    }
    check_all(h, singles({0, 0}));
  }
  Harness h(rig(), {{{0, 4}, {5, 4}, {0, 4}}, {{0}, {1}, {2}}});
  check_all(h, h.draw(6, 3));
  Harness frozen(rig(), {{{5, 4, true}}, {{0}}});
  check_all(frozen, frozen.draw(6, 3));
}

TEST_P(Forms, LongBagsAndManyEmptyOnes) {
  for (const Mode mode : {Mode::mean_by_weight, Mode::max}) {
    Harness h(rig(), one_table(200, 4, {.mode = mode, .padding_index = 0}));
    Inputs inputs = h.draw(200, 7, mode != Mode::max);
    const std::int64_t count = std::ssize(inputs.indices);
    inputs.lengths.assign(1200, 0);
    inputs.lengths[3] = count - 70;
    inputs.lengths[1100] = 70;
    check_all(h, inputs);
  }
}

TEST_P(Forms, AMaxGoesToTheFirstOfEqualsOrToTheFirstNan) {
  Harness h(rig(), one_table(3, 4, {.mode = Mode::max}));
  const Floats rows = {1, -INFINITY, 5, -0.0F, 1, -INFINITY, NAN, 0, 2, -INFINITY, NAN, -1};
  const Bags bags = h.place({.indices = {0, 1, 2, 2, 1, 1}, .lengths = {4, 0, 2}});
  const View<std::int32_t> winners = rig().place(Winners(12));
  KERNSTAMP_ASSERT_OK(
      h.finish(h.plan().find_winners(bags, {{.table = rig().place(rows)}}, winners, h.on())));
  EXPECT_EQ(rig().fetch(winners), (Winners{2, 0, 1, 0, -1, -1, -1, -1, 4, 4, 4, 4}));

  // The row that loses a column gets nothing from it, even if its gradient is not finite.
  const Batch batch = h.sort(bags).value();
  const Floats gradient = {INFINITY, 1, 2, 3, NAN, NAN, NAN, NAN, 10, 20, 30, 40};
  const View<float> dense = rig().place(Floats(12));
  KERNSTAMP_ASSERT_OK(
      h.finish(batch.gradients({rig().place(gradient), 0, winners}, {{dense}}, h.on())));
  EXPECT_EQ(rig().fetch(dense), (Floats{0, 1, 0, 3, 10, 20, 32, 40, INFINITY, 0, 0, 0}));
}

TEST_P(Forms, EachArrayMayBeStridedOrMisaligned) {
  for (const Storage& storage : std::vector<Storage>{{.tables = {1, 0}},
                                                     {.tables = {4, 0}, .gradient = {4, 0}},
                                                     {.tables = {0, 1}},
                                                     {.formats = {Table::f16}, .tables = {2, 0}},
                                                     {.formats = {Table::bf16}, .tables = {0, 2}},
                                                     {.gradient = {1, 0}},
                                                     {.gradient = {0, 2}},
                                                     {.state_shift = 1}}) {
    Harness h(rig(), one_table(9, 16), storage);
    check_all(h, h.draw(20, 7));
  }
}

TEST_P(Forms, GroupsMixDimsTypesAndModesAndShareOrFreezeTables) {
  const std::vector<std::int32_t> map = {4, -1, 0, 2};
  // The second has only dims that a GPU takes four columns at a time.
  for (const std::int64_t odd : {1, 0}) {
    Problem problem{
        {{7, 8}, {40, 4 + odd}, {6, 12, true}, {3, 4}, {5, 260 + odd}, {700, 32}},
        {{4, Mode::mean}, {0}, {2}, {1, Mode::mean_by_weight, 0}, {5}, {0, Mode::mean}}};
    problem.features.push_back({.table = 4, .pruning = {.map = map}});
    const Storage storage{.formats = {Table::f32, Table::f16, Table::bf16}, .own_workspace = true};
    Harness h(rig(), problem, storage);
    check_all(h, h.draw(11, 6, true));

    std::int64_t size = 0;
    for (Feature& feature : problem.features) feature.bag_size = 1 + size++ % 3;
    problem.features[odd == 0 ? 2 : 1].mode = Mode::max;
    Harness fixed(rig(), problem, storage);
    check_all(fixed, fixed.draw(11, 0));
  }
}

// A launch's parameters hold the records of about 50 tables.
TEST_P(Forms, GroupsOfManyTables) {
  Problem problem;
  for (std::int64_t table = 0; table < 130; ++table) {
    problem.tables.push_back({1 + table % 7, 4 + table % 3 * 4, table % 11 == 5});
    problem.features.push_back({static_cast<std::size_t>(129 - table)});
  }
  Harness h(rig(), problem);
  Inputs inputs = h.draw(3, 3);
  inputs.bounds = Bounds::lengths;
  check_all(h, inputs);
}

class Runs : public TrainingTest {
 protected:
  // Row i is named lengths[i] times. The gradient has integers, so no lost entry can hide.
  void check_runs(std::int64_t dim, const Integers& lengths, std::int64_t spread = 1,
                  std::optional<std::int64_t> padding = {}) const {
    Integers indices;
    for (std::size_t row = 0; row < lengths.size(); ++row) {
      indices.insert(indices.end(), lengths[row], static_cast<std::int64_t>(row) * spread);
    }
    std::shuffle(indices.begin(), indices.end(), std::mt19937(1));
    Inputs inputs{.indices = indices, .lengths = Integers(indices.size() / 5, 5)};
    inputs.lengths.push_back(std::ssize(indices) % 5);
    Harness h(rig(), one_table(std::ssize(lengths) * spread, dim, {.padding_index = padding}),
              {.integers = true});
    // An update would add only time to the largest batches.
    indices.size() < 100'000 ? check(h, inputs) : h.check_gradients(inputs);
    rig().clear();
  }
};

// A GPU's chunks have 32 entries here, or 8 if the rows are wide.
TEST_P(Runs, EndAtAndBesideTheEndsOfChunks) {
  for (const auto& [dim, n] : {std::pair(4, 32), std::pair(3, 32), std::pair(260, 8)}) {
    check_runs(dim, {n, n, 2 * n, 1, n - 1, n - 1, 2, n - 1, n + 1, n - 1, 1, 3 * n - 1});
    check_runs(dim, {1, n, n, 0, 2 * n, 1});
  }
}

// A join takes 32 pieces at each level.
TEST_P(Runs, CrossEnoughChunksForTwoLevelsOfJoins) {
  check_runs(4, {32 * 32, 33 * 32, 1, 32 * 32, 64 * 32 - 1, 65 * 32, 7});
  check_runs(260, {32 * 8, 33 * 8, 1, 32 * 8, 70 * 8});
}

TEST_P(Runs, CrossManyChunksForThreeLevelsOfJoins) { check_runs(4, {3, 1024 * 32, 1057 * 32 + 9}); }

TEST_P(Runs, ManyRowsTakeSeveralPassesOfTheSort) {
  Integers lengths(1500);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = static_cast<std::int64_t>(i % 7);
  check_runs(1, lengths, 181);
}

// The distinct rows need no table, so these can have as many rows as a plan may.
TEST_P(Runs, KeysMayNeedAll32Bits) {
  constexpr std::int64_t kLast = kMaxRows - 6, kMiddle = std::int64_t{1} << 31;
  const Harness h(rig(), one_table(1, 1));
  const Plan own = plan(rig().context(), {{{5, 1}, {kLast + 1, 1}}, {{0}, {1}}}).value();
  Inputs inputs{.indices = {4}, .lengths = {1, 60}};
  for (int i = 0; i < 20; ++i) inputs.indices.insert(inputs.indices.end(), {kLast, 0, kMiddle});
  const View<std::byte> memory = rig().place(std::vector<std::byte>(*own.batch_bytes(61, 2)));
  const Batch batch = own.sort(h.place(inputs), memory, h.on()).value();
  const View<float> values = rig().place(Floats(3));
  const View<std::int64_t> rows = rig().place(Integers(3));
  KERNSTAMP_ASSERT_OK(
      h.finish(batch.gradients({rig().place(Floats{1, 2})}, {{}, {values, rows}}, h.on())));
  EXPECT_EQ(rig().fetch(rows), (Integers{0, kMiddle, kLast}));
  EXPECT_EQ(rig().fetch(values), Floats(3, 40));
}

// On a GPU, CUB sorts a batch of more than 2^18 entries, and a chunk grows to 128 of them.
TEST_P(Runs, ManyEntriesTakeTheOtherSortAndLargerChunks) {
  Integers lengths(2000, 3);
  lengths[1] = 128 - 3;
  lengths[900] = 5000;
  lengths[901] = GetParam() == Target::cuda ? 1 << 21 : 1 << 18;  // Padding is quick to emulate.
  check_runs(1, lengths, 1, 901);
}

INSTANTIATE_TEST_SUITE_P(, Forms, testing::ValuesIn(tested_targets()), Forms::name);
INSTANTIATE_TEST_SUITE_P(, Runs, testing::ValuesIn(tested_targets()), Runs::name);

}  // namespace
}  // namespace kernstamp::training::tester
