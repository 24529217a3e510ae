// In place of CUB's sort, in a build where no GPU can be opened.
#include "kernstamp/detail/sort.h"

namespace kernstamp::detail {
namespace {

constexpr int kNoDevice = 100;  // cudaErrorNoDevice

}  // namespace

int measure_sort(std::uint32_t, int, std::size_t&) { return kNoDevice; }
int sort_pairs(Pairs&, Pairs&, std::uint32_t, int, void*, std::size_t, CUstream_st*) {
  return kNoDevice;
}

}  // namespace kernstamp::detail
