// The tests of a GPU, with kernels that run on the CPU. The library's own definitions of these
// functions stay in their archives.
#include <algorithm>
#include <numeric>

#include "embedding_bag/lengths.h"
#include "emulated_training_kernels.h"
#include "kernstamp/detail/sort.h"
#include "training/fixture.h"

namespace kernstamp {

std::vector<Target> training::tester::tested_targets() { return {Target::cuda}; }

Status training::register_kernels(const Context& context) {
  return packs::register_emulated_training(context);
}

// The rest stand in for kernels that use CUB, which is not emulated.

int detail::measure_sort(std::uint32_t count, int /*bits*/, std::size_t& bytes) {
  bytes = 100 + count / 4;
  return 0;
}

int detail::sort_pairs(Pairs& pairs, Pairs& spare, std::uint32_t count, int bits, void* scratch,
                       std::size_t bytes, CUstream_st* /*stream*/) {
  if (bytes < 100 + count / 4) return 1;
  std::memset(scratch, 0xEE, bytes);
  const auto digit = [&](std::uint32_t i) { return pairs.keys[i] & ((1U << bits) - 1); };
  std::vector<std::uint32_t> next((std::size_t{1} << bits) + 1);
  for (std::uint32_t i = 0; i < count; ++i) ++next[digit(i) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint32_t place = next[digit(i)]++;
    spare.keys[place] = pairs.keys[i];
    spare.values[place] = pairs.values[i];
  }
  std::swap(pairs, spare);
  return 0;
}

namespace embedding_bag::detail {

int sum_lengths(const Call& call, std::uint64_t* offsets, std::uint64_t*, const Launch&) {
  offsets[0] = 0;
  for (std::int64_t bag = 0; bag < call.bags; ++bag) {
    offsets[bag + 1] = offsets[bag] + integer_at(call.bounds, call.wide_bounds, bag);
  }
  return 0;
}

// Only the forward pass calls this, and it runs on the CPU here.
int check_first_offset(const Call&, const Launch&) { return 1; }

const kernstamp::detail::KernelCode kSumLengthsCode = {nullptr};

}  // namespace embedding_bag::detail
}  // namespace kernstamp
