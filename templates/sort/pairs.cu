#include <cub/device/device_radix_sort.cuh>

#include "kernstamp/detail/sort.h"

namespace kernstamp::detail {
namespace {

using Words = cub::DoubleBuffer<std::uint32_t>;

// CUB would return as its own an error that the caller has already dealt with.
void forget_last_error() { static_cast<void>(cudaGetLastError()); }

}  // namespace

int measure_sort(std::uint32_t count, int bits, std::size_t& bytes) {
  forget_last_error();
  Words keys;
  Words values;
  return cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, values, count, 0, bits);
}

int sort_pairs(Pairs& pairs, Pairs& spare, std::uint32_t count, int bits, void* scratch,
               std::size_t bytes, CUstream_st* stream) {
  forget_last_error();
  Words keys(pairs.keys, spare.keys);
  Words values(pairs.values, spare.values);
  const int error =
      cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits, stream);
  pairs = {keys.Current(), values.Current()};
  spare = {keys.Alternate(), values.Alternate()};
  return error;
}

}  // namespace kernstamp::detail
