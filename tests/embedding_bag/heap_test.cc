// `run` must not allocate, even to report an error.
#include <cstdlib>
#include <new>

#include "embedding_bag/fixture.h"

namespace {
thread_local int allocations = 0;
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace kernstamp::embedding_bag {
namespace {

class Heap : public LookupTest {};

TEST_P(Heap, RunLeavesItAlone) {
  const Plan sums = plan_for({.dim = kDim});
  const Args good = place({.indices = {0, 1}, .lengths = {2}});
  const Args faulty = place({.indices = {0, 9}, .offsets = {0, 2}});
  Args refused = good;
  refused.out = {};
  const int before = allocations;
  ASSERT_GT(before, 0);
  EXPECT_EQ(rig().run(sums, good).code(), Code::ok);
  EXPECT_EQ(rig().run(sums, faulty).code(), Code::index_out_of_range);
  EXPECT_EQ(rig().run(sums, refused).code(), Code::output_too_small);
  EXPECT_EQ(allocations, before);
}

INSTANTIATE_TEST_SUITE_P(, Heap, kernstamp::detail::all_targets(), Heap::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
