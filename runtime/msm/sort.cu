#include <cub/device/device_radix_sort.cuh>

#include "msm/sort.h"

namespace kernstamp::msm::detail {
namespace {

using Words = cub::DoubleBuffer<std::uint32_t>;

}  // namespace

int measure_sort(std::uint32_t count, int bits, std::size_t& bytes) {
  Words keys;
  Words values;
  return cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, values, count, 0, bits);
}

int sort_entries(Entries& entries, Entries& spare, std::uint32_t count, int bits, void* scratch,
                 std::size_t bytes, CUstream_st* stream) {
  Words keys(entries.keys, spare.keys);
  Words values(entries.values, spare.values);
  const int error =
      cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits, stream);
  entries = {keys.Current(), values.Current()};
  spare = {keys.Alternate(), values.Alternate()};
  return error;
}

}  // namespace kernstamp::msm::detail
