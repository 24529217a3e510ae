// The C interface, on the CPU and on a GPU.
#include <array>

#include "c/fixture.h"

namespace kernstamp {
namespace {

using Integers = std::vector<std::int64_t>;

template <class Struct>
Struct blank() {
  Struct zeros = {};
  zeros.size = sizeof zeros;
  return zeros;
}

// These are functions, since GoogleTest's macros are slow to compile.
void expect(const std::string& got, const char* expected = kOk) { EXPECT_EQ(got, expected); }
void expect(const Floats& got, const Floats& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected[i], 1e-5) << i;
}

// The table has the rows (1, 2), (5, 0) and (3, 4), and the bags are {0, 1} and {1}.
class TrainingInC : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped() || HasFailure()) return;
    on.stream = stream;
    expect(said(ks_training_plan_optimizer, context, "rowwise_adagrad", nullptr, &optimizer));
    table = place<float>({1, 2, 5, 0, 3, 4});
    stored.table = table;
    stored.table_bytes = 24;
    given.index = KS_INDEX_I32;
    given.indices = place<std::int32_t>({0, 1, 1});
    given.offsets = place<std::int32_t>({0, 2, 3});
    given.index_count = given.offset_count = 3;
    gradient.values = place<float>({1, 1, 2, -4});
    gradient.value_count = 4;
    feature.size = sizeof feature;
  }

  void TearDown() override {
    OnDevice::TearDown();
    ks_plan_free(optimizer);
    ks_training_batch_free(batch);
  }

  std::string make_plan(const std::vector<ks_training_feature>& features) {
    const ks_training_problem problem{sizeof problem, shapes.data(), shapes.size(), features.data(),
                                      features.size()};
    ks_plan_free(plan);
    return said(ks_training_plan, context, &problem, nullptr, &plan);
  }

  std::string sort() {
    std::size_t bytes = 0;
    expect(said(ks_training_batch_bytes, plan, 3, 2, &bytes));
    ks_training_batch_free(batch);
    void* memory = place(std::vector<char>(bytes));
    return finish(said(ks_training_sort, plan, &given, memory, bytes, &on, &batch));
  }

  Floats dense_gradient() {
    expect(sort());
    float* values = place(Floats(6, 7));
    const ks_training_table_gradient to{sizeof to, KS_TABLE_F32, values, 24, 0, nullptr, 0};
    expect(finish(said(ks_training_gradients, batch, &gradient, &to, 1, &on)));
    return fetch(values, 6);
  }

  std::vector<ks_training_shape> shapes = {{sizeof(ks_training_shape), 3, 2, 0}};
  ks_training_feature feature = {};
  ks_training_on on = blank<ks_training_on>();
  ks_training_bags given = blank<ks_training_bags>();
  ks_training_gradient gradient = blank<ks_training_gradient>();
  ks_training_stored_table stored = blank<ks_training_stored_table>();
  ks_training_update update = blank<ks_training_update>();
  float* table = nullptr;
  ks_plan* optimizer = nullptr;
  ks_training_batch* batch = nullptr;
};

TEST_P(TrainingInC, GivesEachGradientOfOneTable) {
  expect(make_plan({feature}));
  expect(dense_gradient(), {1, 1, 3, -3, 0, 0});
  EXPECT_EQ(ks_training_batch_samples(batch), 2U);
  on.workspace_bytes = ks_training_batch_workspace_bytes(batch);
  on.workspace = place(std::vector<char>(on.workspace_bytes + 1));

  std::int64_t* rows = place(Integers(2));
  expect(finish(said(ks_training_count_rows, batch, rows, 1, &on)));
  EXPECT_EQ(fetch(rows, 1), Integers{2});
  std::uint16_t* halves = place(std::vector<std::uint16_t>(5, 9));
  const ks_training_table_gradient to{sizeof to, KS_TABLE_BF16, halves, 10, 6, rows, 2};
  expect(finish(said(ks_training_gradients, batch, &gradient, &to, 1, &on)));
  EXPECT_EQ(fetch(rows, 2), (Integers{0, 1}));
  EXPECT_EQ(fetch(halves, 5), (std::vector<std::uint16_t>{0x3F80, 0x3F80, 9, 0x4040, 0xC040}));

  float* out = place(Floats(3));
  expect(
      finish(said(ks_training_weights_gradient, plan, &given, &stored, 1, &gradient, out, 3, &on)));
  expect(fetch(out, 3), {3, 5, 10});
}

TEST_P(TrainingInC, TakesTheOptionsOfBagsAndFeatures) {
  feature.mode = KS_MODE_MAX;
  expect(make_plan({feature}));
  std::int32_t* winners = place(std::vector<std::int32_t>(4));
  expect(finish(said(ks_training_find_winners, plan, &given, &stored, 1, winners, 4, &on)));
  gradient.winners = winners;
  gradient.winner_count = 4;
  expect(dense_gradient(), {0, 1, 3, -4, 0, 0});

  feature.mode = KS_MODE_SUM;
  feature.pruning_map = place<std::int32_t>({2, 0});
  feature.pruning_map_count = 2;
  expect(make_plan({feature}));
  given.positional_weights = place<float>({2, 3});
  given.mask = place<std::int16_t>({1, 1, 0});
  given.positional_weight_count = given.offset_count = given.mask_element_bytes = 2;
  given.mask_count = 3;
  given.omits_last_offset = 1;
  expect(dense_gradient(), {3, 3, 0, 0, 2, 2});

  given = blank<ks_training_bags>();
  given.indices = place(Integers{0, 9});
  given.index_count = 2;
  given.bag_size = 1;
  expect(sort(),
         "index_out_of_range: bag 1, position 1: index 9 is outside the pruning map's 2 entries");
  given.bad_index = KS_BAD_INDEX_SKIP;
  expect(dense_gradient(), {0, 0, 0, 0, 1, 1});
}

TEST_P(TrainingInC, UpdatesAGroupAfterItsPlanIsFreed) {
  shapes.insert(shapes.begin(), {sizeof(ks_training_shape), 3, 2, 1});
  ks_training_feature second = feature;
  second.table = 1;
  expect(make_plan({feature, second}));
  expect(sort());
  ks_plan_free(std::exchange(plan, nullptr));

  // A later release's structs are longer.
  struct Longer {
    ks_training_trained_table table;
    std::int64_t unset;
  };
  float* state = place(Floats(3));
  std::array<Longer, 2> tables = {};
  tables[0].table.size = sizeof(Longer);
  tables[1].table = {sizeof(Longer), KS_TABLE_F32, table, 24, 0, {state}, {3}, 0};
  const ks_training_setting rate{"lr", 1.5811388300841898};  // It is the root of the new state.
  update = {sizeof update, &tables[0].table, 2, &rate, 1, 1, 1, 0.5};
  expect(said(ks_training_check, optimizer, &update));
  expect(finish(said(ks_training_run, optimizer, batch, &gradient, &update, &on)));
  expect(fetch(state, 3), {0, 2.5, 0});
  expect(fetch(table, 6), {1, 2, 4, 2, 3, 4});
}

TEST_P(TrainingInC, DescribesAnOptimizer) {
  double value = 0;
  int by_row = 0;
  expect(ks_training_hyperparameter(optimizer, 0, &value), "lr");
  expect(ks_training_hyperparameter(optimizer, 3, nullptr), "weight_decay");
  expect(ks_training_state(optimizer, 0, &by_row), "sum");
  EXPECT_TRUE(value == 0.01 && by_row == 1);
  for (const char* none :
       {ks_training_hyperparameter(optimizer, 4, &value), ks_training_state(optimizer, 1, &by_row),
        ks_training_hyperparameter(nullptr, 0, &value), ks_training_state(nullptr, 0, &by_row)}) {
    EXPECT_EQ(none, nullptr);
  }
  EXPECT_EQ(ks_training_batch_samples(nullptr) + ks_training_batch_workspace_bytes(nullptr), 0U);
}

TEST_P(TrainingInC, RefusesWhatCCanGetWrong) {
  expect(make_plan({feature, {}}),
         "invalid_argument: feature 1: features: its size is 0; set that to its sizeof");
  EXPECT_EQ(plan, nullptr);
  expect(make_plan({feature}));
  expect(said(ks_training_count_rows, nullptr, nullptr, 0, &on),
         "invalid_argument: batch: it is null");
  expect(said(ks_training_find_winners, plan, &given, nullptr, 2, nullptr, 0, &on),
         "invalid_argument: table 0: tables: it is null");
  expect(said(ks_training_sort, optimizer, &given, nullptr, 0, &on, &batch),
         "invalid_argument: plan: it is an optimizer");
  expect(said(ks_training_sort, plan, nullptr, nullptr, 0, nullptr, &batch),
         stream != nullptr ? "invalid_argument: stream: it is null, but the plan runs on a GPU"
                           : "invalid_argument: bags: it is null");
  expect(said(ks_training_check, plan, &update),
         "invalid_argument: optimizer: it is not from ks_training_plan_optimizer");
  expect(said(ks_training_check, optimizer, &update),
         "invalid_argument: step: it is 0, but the first is 1");
  update = {sizeof update, nullptr, 0, nullptr, 0, 1, 1, 1e300};
  expect(said(ks_training_check, optimizer, &update),
         "invalid_argument: gradient_scale: it is not finite");
  update.hyperparameter_count = 1;
  expect(said(ks_training_check, optimizer, &update),
         "invalid_argument: hyperparameters: it is null");
  const ks_training_setting nameless = {};
  update.hyperparameters = &nameless;
  expect(said(ks_training_check, optimizer, &update),
         "invalid_argument: a hyperparameter's name: it is null");
  ks_plan* other = nullptr;
  expect(said(ks_training_plan_optimizer, context, nullptr, nullptr, &other),
         "invalid_argument: name: it is null");
  on.threads = -1;
  expect(sort(), stream != nullptr
                     ? kOk
                     : "invalid_argument: threads.count: it is -1, but must be from 1 to 1024");
}

INSTANTIATE_TEST_SUITE_P(, TrainingInC, testing::Values(Target::scalar, Target::cuda),
                         detail::OnEachTarget::name);

}  // namespace
}  // namespace kernstamp
