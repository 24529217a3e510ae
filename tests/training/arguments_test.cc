// Refusals, which no target changes, and tables too large to fill.
#include <sys/mman.h>

#include <cmath>

#include "embedding_bag/threads.h"
#include "training/fixture.h"

namespace kernstamp::training::tester {

std::vector<Target> tested_targets() {
  return {Target::scalar, Target::avx2, Target::avx512, Target::neon, Target::cuda};
}

namespace {

// It is a function, since GoogleTest's macros are slow to compile.
void expect(const Status& status, const char* message) { EXPECT_EQ(status.message(), message); }

template <class T>
View<T> as(Floats& floats) {
  return {reinterpret_cast<T*>(floats.data()), floats.size() * sizeof(float) / sizeof(T)};
}

Context with_kernels() {
  const Context cpu;
  register_kernels(cpu).throw_if_error();
  return cpu;
}

// The arrays are sound for a table of 3 rows of 2 columns, and two bags.
class Refusals : public testing::Test {
 protected:
  [[nodiscard]] Status planning(const Problem& problem) const {
    return plan(cpu, problem).status();
  }
  Status sorting(const Problem& problem, const Bags& given, const On& on = {}) {
    return plan(cpu, problem)->sort(given, as<std::byte>(memory), on).status();
  }
  Batch sorted(const Problem& problem) {
    return plan(cpu, problem)->sort(bags, as<std::byte>(memory)).value();
  }
  Status updating(const TrainedTable& own) {
    return optimizer.run(sorted(one), {gradient}, {.tables = {own}});
  }

  void TearDown() override {
    EXPECT_EQ(table, Floats(6, 1));
    EXPECT_EQ(state, Floats(3));
  }

  const Context cpu = with_kernels();
  const Optimizer optimizer = plan_optimizer(cpu, "rowwise_adagrad").value();
  const Problem one = one_table(3, 2), of_max = one_table(3, 2, {.mode = Mode::max});
  const Problem two{{{3, 2}, {3, 2}}, {{0}, {1}}};
  Integers indices = {0, 2, 2}, lengths = {1, 2};
  const Bags bags{.indices = indices, .lengths = lengths};
  Floats table = Floats(6, 1), state = Floats(3), gradient = Floats(4, 1), memory = Floats(1024);
};

TEST_F(Refusals, Problems) {
  expect(planning({}), "the problem has no feature");
  EXPECT_EQ(planning(one_table(3, 0)).argument(), "dim");
  expect(planning(one_table(-1, 2)), "rows: -1 is negative");
  expect(planning({{{kMaxRows, 2}, {9, 2, true}}, {{0}}}), "ok");
  expect(planning({{{kMaxRows, 2}, {1, 2}}, {{0}}}),
         "table 1: the tables that are not frozen may have 4294967295 rows together");
  expect(planning(one_table(3, 2, {1})), "table: it is 1, but there are 1 tables");
  expect(planning(one_table(3, 2, {0, static_cast<Mode>(9)})), "mode: 9 is not a Mode");
  expect(planning({{{3, 2}}, {{0}, {0, Mode::unpooled}}}),
         "feature 1: mode: a group cannot be 'unpooled'");
  expect(planning(one_table(3, 2, {.bag_size = -1})),
         "bag_size: it is -1, but must be from 0 to 2147483647");
  expect(planning(one_table(3, 2, {.bag_size = INT64_MAX})),
         "bag_size: it is 9223372036854775807, but must be from 0 to 2147483647");
  expect(planning({{{3, 2}}, {{0}, {.bag_size = 1}}}),
         "feature 1: bag_size: set it on every feature, or on none");
  expect(planning({{{3, embedding_bag::kMaxDim}}, std::vector<Feature>(128)}),
         "feature 127: the features may have 2147483647 columns together");
  expect(planning(one_table(3, 2, {.pruning = {.map = View<const std::int32_t>(nullptr, 1)}})),
         "pruning.map: it has a length, but its pointer is null");
  expect(planning(one_table(3, 2, {.padding_index = 3})),
         "padding_index: 3 is outside the table's 3 rows");
  EXPECT_EQ(plan(Context(), one).status().code(), Code::not_found);
}

TEST_F(Refusals, Optimizers) {
  expect(plan_optimizer(cpu, "none").status(), "optimizer: 'none' updates nothing");
  const Status unknown = plan_optimizer(cpu, "adam").status();
  EXPECT_EQ(unknown.code(), Code::not_found);
  EXPECT_NE(unknown.message().find("'rowwise_adagrad'"), std::string::npos) << unknown.message();
  EXPECT_EQ(plan_optimizer(Context(), "sgd").status().code(), Code::not_found);
  EXPECT_FALSE(plan_optimizer(cpu, "rowwise_adagrad", {"training.none.scalar"}).ok());

  expect(optimizer.check({.step = 0}), "step: it is 0, but the first is 1");
  expect(optimizer.check({.gradient_scale = INFINITY}), "gradient_scale: it is not finite");
  expect(optimizer.check({.hyperparameters = {{"rate", 1}}}),
         "the optimizer has no hyperparameter 'rate'; it has lr, lr_decay, eps, weight_decay");
  expect(optimizer.check({.hyperparameters = {{"eps", NAN}}}), "eps: it is not finite");
  expect(optimizer.check({.hyperparameters = {{"lr", 1e39}}}),
         "at step 1, the hyperparameters give a value that float32 cannot hold");
  expect(optimizer.run(sorted(one), {gradient}, {{{View(table), {state}}}, {{"lr", -1}}}),
         "the optimizer requires lr >= 0");
}

TEST_F(Refusals, ThreadsAndBags) {
  using embedding_bag::Threads;
  expect(sorting(one, bags, Threads{2, 0}), "threads.share: training takes none");
  expect(sorting(one, bags, Threads{0}), "threads.count: it is 0, but must be from 1 to 1024");
  expect(sorting(one, bags, Threads{1025}),
         "threads.count: it is 1025, but must be from 1 to 1024");
  expect(sorting(one, bags, Threads{2}),
         embedding_bag::detail::kHasThreads ? "ok" : "threads: this build has no OpenMP");

  expect(sorting(two, {.indices = indices, .bag_size = 1}), "bag_size: a group takes none");
  expect(sorting(two, {.positional_weights = state}), "positional_weights: a group takes none");
  expect(sorting(one_table(3, 2, {.bag_size = 1}), {.bag_size = 1}),
         "bag_size: the feature has one");
  expect(sorting(of_max, {.weights = state}), "mode: 'max' takes no weights");
  expect(sorting(two, {.indices = indices, .lengths = indices}),
         "the 3 bags are not a multiple of the 2 features");
  expect(sorting(one, {.indices = indices, .lengths = lengths, .weights = table}),
         "weights: there are 6 for 3 indices");
  EXPECT_EQ(sorting(one, {.indices = indices, .lengths = lengths, .mask = lengths}).argument(),
            "mask");
  expect(sorting(one, {.indices = as<std::int32_t>(memory)}), "memory: it overlaps indices");
  expect(sorting(one_table(3, 2, {.pruning = {.map = as<std::int32_t>(memory)}}), bags),
         "memory: it overlaps pruning.map");

  const Plan own = plan(cpu, one).value();
  const View<std::byte> small = as<std::byte>(memory).slice(0, *own.batch_bytes(3, 2) - 1);
  EXPECT_EQ(own.sort(bags, small).status().code(), Code::output_too_small);
  expect(own.sort(bags, {nullptr, 9999}).status(),
         "memory: it has a length, but its pointer is null");
  expect(own.batch_bytes(1, kMaxEntries + 1).status(),
         "there are 1 indices in 2147483648 bags, and the limit of each is 2147483647");
  const View<const std::int64_t> unread(indices.data(), kMaxEntries + 1);
  expect(own.sort({.indices = unread, .bag_size = 2}, {}).status(),
         "there are 2147483648 indices in 1073741824 bags, and the limit of each is 2147483647");
}

TEST_F(Refusals, Gradients) {
  Floats dense(6);
  Integers rows(3);
  const Batch batch = sorted(one);
  const std::vector<TableGradient> to = {{View(dense)}};
  expect(batch.gradients({gradient, 1}, to), "gradient.stride: it is 1, but a row has 2 columns");
  EXPECT_EQ(batch.gradients({gradient, SIZE_MAX / 2}, to).code(), Code::length_too_large);
  expect(batch.gradients({gradient, 3}, to), "gradient: 5 elements are required, but it has 4");
  expect(batch.gradients({gradient}, {}), "tables: there are 0, but the problem has 1");
  expect(batch.gradients({gradient}, {{View(gradient)}}),
         "values: there are 2 rows, but the problem has 3");
  expect(batch.gradients({dense}, to), "values: it overlaps the gradient");
  expect(batch.gradients({gradient}, {{View(dense), View<std::int64_t>()}}),
         "rows: 1 elements are required, but it has 0");
  expect(batch.gradients({gradient}, {{View(dense), as<std::int64_t>(dense).slice(1)}}),
         "values: it overlaps rows");
  expect(batch.gradients({gradient}, {{View(memory), rows}}),
         "values: it overlaps the batch's memory");
  expect(batch.count_rows({}), "counts: 1 elements are required, but it has 0");
  expect(batch.count_rows(as<std::int64_t>(memory)), "counts: it overlaps the batch's memory");

  expect(sorted(of_max).gradients({gradient}, to),
         "winners: 4 elements are required, but it has 0");
  expect(sorted(of_max).gradients({gradient, 0, as<std::int32_t>(dense)}, to),
         "values: it overlaps the winners");
  expect(sorted({{{3, 2, true}}, {{0}}}).gradients({gradient}, to),
         "values: they are given, but the table is frozen");
}

TEST_F(Refusals, TablesAndState) {
  const View<std::uint8_t> bytes = as<std::uint8_t>(table);
  expect(updating({{Table::u8, bytes}}), "rows: they must be of f32, f16 or bf16");
  expect(updating({{Table::f16, View(table)}}),
         "rows: their elements are neither bytes nor of their format");
  expect(updating({{Table::f32, as<std::int32_t>(table)}}),
         "rows: their elements are neither bytes nor of their format");
  expect(updating({{Table::f32, bytes.slice(1)}}), "rows: it is not aligned to 4 bytes");
  expect(updating({{Table::f32, bytes, 4}}),
         "row_stride_bytes: it is 4, but must be whole elements, and at least 8");
  expect(updating({{Table::f32, bytes, 10}}),
         "row_stride_bytes: it is 10, but must be whole elements, and at least 8");
  EXPECT_EQ(updating({{Table::f32, bytes, SIZE_MAX - 3}}).argument(), "row_stride_bytes");
  expect(updating({{Table::f16, bytes}}), "rows: there are 6 rows, but the problem has 3");
  expect(updating({View(table)}), "sum: it has 0 floats, but must have 3");
  expect(updating({View(table), {state, gradient}}), "state: it has 4 floats, but must have 0");
  expect(updating({View(table), {View<float>(nullptr, 3)}}),
         "sum: it has a length, but its pointer is null");
  expect(updating({View(table), {View(table).slice(3)}}), "a table: it overlaps sum");
  expect(updating({View(table), {View(gradient).slice(1)}}), "sum: it overlaps the gradient");

  Floats other(3);
  const TrainedTable sound{View(table), {state}};
  expect(optimizer.run(sorted(two), {gradient}, {{sound, {View(table), {other}}}}),
         "a table: it overlaps a table");
  expect(optimizer.run(sorted(two), {gradient}, {{sound, {View(other)}}}),
         "table 1: rows: there are 1 rows, but the problem has 3");
}

TEST_F(Refusals, CallsThatReadTheTables) {
  const Plan own = plan(cpu, one).value();
  Floats out(3);
  const auto reading = [&](const StoredTable& stored, View<float> to) {
    return own.weights_gradient(bags, {stored}, {gradient}, to);
  };
  expect(reading({.table = table}, {}), "out: 3 elements are required, but it has 0");
  expect(reading({.table = table}, gradient), "out: it overlaps the gradient");
  expect(reading({.table = table}, table), "out: it overlaps the table");
  expect(reading({Table::u8, as<std::uint8_t>(out).slice(0, 6), 0, table}, table),
         "out: it overlaps the table");
  expect(reading({.table = gradient}, out), "table: it has 2 rows, but the problem has 3");
  expect(reading({Table::f32, table, 4}, out), "row_stride_bytes: it is 4, but a row takes 8");
  EXPECT_EQ(reading({static_cast<Table>(99), table}, out).argument(), "table");
  expect(plan(cpu, of_max)->weights_gradient(bags, {{.table = table}}, {gradient}, out),
         "mode: 'max' takes no weights");
  expect(own.find_winners(bags, {{.table = table}}, as<std::int32_t>(out)),
         "winners: 4 elements are required, but it has 3");
  expect(own.find_winners(bags, {}, as<std::int32_t>(memory)),
         "tables: there are 0, but the problem has 1");
}

class Addresses : public TrainingTest {
 protected:
  // On the CPU, only the pages that are touched take memory.
  View<float> allocate(std::size_t count) {
    if (const cuda::Stream* stream = rig().stream()) {
      Result<cuda::Buffer<float>> buffer = cuda::Buffer<float>::allocate(*stream, count);
      if (!buffer.ok()) return {};
      const auto kept = std::make_shared<cuda::Buffer<float>>(std::move(*buffer));
      owners_.push_back(kept);
      return kept->view();
    }
    const std::size_t bytes = count * sizeof(float);
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return {};
    owners_.emplace_back(start, [bytes](void* memory) { munmap(memory, bytes); });
    return {static_cast<float*>(start), count};
  }

 private:
  std::vector<std::shared_ptr<void>> owners_;
};

TEST_P(Addresses, HugeTablesAndStatePassTwoToThe31Elements) {
  if (!use("adagrad")) return;
  constexpr std::int64_t kDim = 4, kRows = (1 << 29) + 2, kLast = (kRows - 1) * kDim;
  const View<float> table = allocate(kRows * kDim), state = allocate(kRows * kDim);
  if (table.empty() || state.empty()) GTEST_SKIP() << "there is no room for 16 GiB";
  const Floats start = {1, 2, 3, 4}, gradient = {1, -1, 2, -2};
  for (const View<float> array : {table, state}) rig().copy(View(start), array.slice(kLast));

  const Harness small(rig(), one_table(1, kDim));
  const Plan own = plan(rig().context(), one_table(kRows, kDim)).value();
  const Bags bags = small.place({.indices = {kRows - 1, kRows - 1}, .lengths = {2}});
  const Gradient placed{rig().place(gradient)};
  const View<float> out = rig().place(Floats(2));
  KERNSTAMP_ASSERT_OK(
      small.finish(own.weights_gradient(bags, {{.table = table}}, placed, out, small.on())));
  EXPECT_EQ(rig().fetch(out), (Floats{-3, -3}));

  const View<std::byte> memory = rig().place(std::vector<std::byte>(*own.batch_bytes(2, 1)));
  const Batch batch = own.sort(bags, memory, small.on()).value();
  const Update update{{{table, {state}}}, {{"lr", 1}}};
  KERNSTAMP_ASSERT_OK(small.finish(optimizer().run(batch, placed, update, small.on())));
  EXPECT_EQ(rig().fetch(state.slice(kLast)), (Floats{5, 6, 19, 20}));
  EXPECT_NEAR(rig().fetch(table.slice(kLast))[3], 4 + 4 / std::sqrt(20.0), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(, Addresses, kernstamp::detail::all_targets(), Addresses::name);

}  // namespace
}  // namespace kernstamp::training::tester
