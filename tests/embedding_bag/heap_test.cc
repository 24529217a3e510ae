// `run` must not allocate, even to report an error.
#include "heap.h"

#include "embedding_bag/fixture.h"
#include "kernstamp/training.h"

namespace kernstamp::embedding_bag {
namespace {

class Heap : public LookupTest {};

TEST_P(Heap, RunLeavesItAlone) {
  const Plan sums = plan_for({.dim = kDim});
  const Args good = place({.indices = {0, 1}, .lengths = {2}});
  const Args faulty = place({.indices = {0, 9}, .offsets = {0, 2}});
  Args refused = good;
  refused.out = {};
  const std::size_t before = kernstamp::detail::heap_allocations();
  ASSERT_GT(before, 0U);
  EXPECT_EQ(rig().run(sums, good).code(), Code::ok);
  EXPECT_EQ(rig().run(sums, faulty).code(), Code::index_out_of_range);
  EXPECT_EQ(rig().run(sums, refused).code(), Code::output_too_small);
  EXPECT_EQ(kernstamp::detail::heap_allocations(), before);
}

class CpuHeap : public LookupTest {};

TEST_P(CpuHeap, SoDoGroupsAndStaging) {
  const Floats table = spread({1, 2}, kDim);
  const Feature feature{.dim = kDim, .table = table, .pruning = {.minus_one = true}};
  register_kernels(rig().context()).throw_if_error();
  const GroupPlan group = plan_group(rig().context(), {{feature, feature}}).value();
  Integers indices(5000, -1);
  const Integers lengths = {1, 4999};
  Floats out(2 * kDim);
  const std::size_t before = kernstamp::detail::heap_allocations();
  EXPECT_EQ(group.run({.indices = indices, .lengths = lengths, .out = out}).code(), Code::ok);
  indices.back() = 2;
  EXPECT_EQ(group.run({.indices = indices, .lengths = lengths, .out = out}).code(),
            Code::index_out_of_range);
  EXPECT_EQ(kernstamp::detail::heap_allocations(), before);
}

TEST_P(CpuHeap, SoDoesTheBackwardPass) {
  const Context& cpu = rig().context();
  training::register_kernels(cpu).throw_if_error();
  const training::Plan own = training::plan(cpu, {{{2, kDim}}, {{0}, {0, Mode::mean}}}).value();
  const training::Optimizer optimizer = training::plan_optimizer(cpu, "rowwise_adagrad").value();
  const Integers indices(5000, 1), lengths = {1, 4999};
  const training::Bags bags{.indices = indices, .lengths = lengths};
  const Floats gradient(2 * kDim, 1);
  Floats table(2 * kDim), dense(2 * kDim), state(2), of_weights(5000);
  Integers counts(1);
  std::vector<std::int32_t> winners(2 * kDim);
  std::vector<std::byte> memory(*own.batch_bytes(5000, 2));
  const std::vector<training::StoredTable> stored = {{.table = table}};
  const std::vector<training::TableGradient> to = {{View(dense)}};
  const training::Update update{{{View(table), {state}}}, {{"lr", 1}}};

  const std::size_t before = kernstamp::detail::heap_allocations();
  const training::Batch batch = *own.sort(bags, memory);
  for (const Status& status :
       {own.find_winners(bags, stored, winners),
        own.weights_gradient(bags, stored, {gradient}, of_weights), batch.count_rows(counts),
        batch.gradients({gradient}, to), optimizer.run(batch, {gradient}, update)}) {
    EXPECT_EQ(status.code(), Code::ok);
  }
  EXPECT_EQ(kernstamp::detail::heap_allocations(), before);
}

INSTANTIATE_TEST_SUITE_P(, CpuHeap, cpu_targets(), CpuHeap::name);
INSTANTIATE_TEST_SUITE_P(, Heap, kernstamp::detail::all_targets(), Heap::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
