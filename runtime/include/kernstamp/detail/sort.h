// Families share this sort on a GPU. Both functions return a cudaError_t, and need the device
// current.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace kernstamp::detail {

struct Pairs {
  std::uint32_t* keys;
  std::uint32_t* values;
};

// Sets `bytes` to the scratch memory of a sort. A smaller sort needs no more.
int measure_sort(std::uint32_t count, int bits, std::size_t& bytes);

// Sorts stably on the low `bits` bits of the keys. It may swap `pairs` with `spare`.
int sort_pairs(Pairs& pairs, Pairs& spare, std::uint32_t count, int bits, void* scratch,
               std::size_t bytes, CUstream_st* stream);

}  // namespace kernstamp::detail
