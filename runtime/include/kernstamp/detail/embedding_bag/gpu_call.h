// What a CUDA embedding-bag kernel is given.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

// A row is pooled in tiles of this many columns at most, each by lanes of one warp.
struct Tiling {
  std::int64_t tiles;
  std::int64_t columns;
};

inline constexpr std::int64_t kMaxTileColumns = 1024;

// A long bag would stall the launch, so further warps share it. The indices are cut into windows.
// For each tile, a window's warp pools that part of a long bag into a slot, and the last warp of a
// bag to arrive adds up the slots.
struct Sharing {
  static constexpr int kMaxSlots = 4096;
  static constexpr int kFanIn = 64;  // slots are added in two levels of this many
  static constexpr int kLeastShift = 7;

  std::int64_t longest = INT64_MAX;  // of the bags that are not shared: two windows
  int shift = 0;                     // a window has 2^shift entries
  int windows = 0;
  int tiles = 0;
  int slot_floats = 0;  // a multiple of 4
  float* sums = nullptr;
  double* divisors = nullptr;
  kernstamp::detail::ArrivalCounters arrivals = {};
};

struct GpuCall : TableCall {
  Sharing sharing;
  unsigned long long* skipped;  // zero at the start; null if no one asks
  bool zeroes_faulty_rows;
};

// A caller that does not wait may use a faulty bag's row before it hears, so that is NaN. If the
// fault is sure to be raised first, NaN would only spoil what later layers keep.
KERNSTAMP_HOST_DEVICE static inline float faulty_element(const GpuCall& call) {
  return call.zeroes_faulty_rows ? 0.0F : __builtin_nanf("");
}

// Returns whether every row allows loads of so many bytes, of its codes and of its scale and bias.
// Shifted loads take the aligned words around the codes, which must not reach outside the table.
static inline bool allows_loads(const Call& table, int piece, int pair_piece,
                                bool shifted = false) {
  const auto aligned = [](const std::uint8_t* first, std::int64_t stride, int bytes) {
    return (reinterpret_cast<std::uintptr_t>(first) | stride) % bytes == 0;
  };
  return aligned(table.table, table.row_stride, piece) &&
         aligned(table.pairs, table.pair_stride, pair_piece) && (!shifted || table.whole_words);
}

struct CudaEntry {
  Tiling (*tiling)(const Call& call);
  // Returns a cudaError_t.
  int (*pool)(const GpuCall& call, const Launch& launch);
};

}  // namespace kernstamp::embedding_bag::detail
