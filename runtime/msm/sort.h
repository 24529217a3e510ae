// Every curve shares this sort. Both functions return a cudaError_t, and need the device current.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/msm/call.h"

namespace kernstamp::msm::detail {

// Sets `bytes` to the scratch memory of a sort. A smaller sort needs no more.
int measure_sort(std::uint32_t count, int bits, std::size_t& bytes);

// Sorts stably on the low `bits` bits of the keys. It may swap `entries` with `spare`.
int sort_entries(Entries& entries, Entries& spare, std::uint32_t count, int bits, void* scratch,
                 std::size_t bytes, CUstream_st* stream);

}  // namespace kernstamp::msm::detail
