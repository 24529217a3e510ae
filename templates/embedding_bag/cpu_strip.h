// Where a CPU embedding-bag kernel finds a row, and how it fetches one early. Addresses are plain
// numbers here: a prefetch is made from an index not yet checked, and never faults.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "templates/embedding_bag/cpu_decode.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::int64_t kCacheLine = 64;

KERNSTAMP_INLINE Bytes bytes_at(std::uint64_t address) {
  return reinterpret_cast<Bytes>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A level says how near the core a prefetch brings its line, as __builtin_prefetch counts.
enum Level : std::uint8_t { kSecondLevel = 2, kFirstLevel = 3 };

// A strip is the same `units` of every row, from `unit` on.
template <class Format, class Pairs>
struct Strip {
  static constexpr std::int64_t kFusedBytes = Format::kFused ? Pairs::kBytes : 0;

  KERNSTAMP_INLINE Strip(const Call& call, std::int64_t unit, std::int64_t units)
      : stride(call.row_stride),
        codes(reinterpret_cast<std::uint64_t>(call.table) + unit * Format::kUnitBytes),
        pairs(reinterpret_cast<std::uint64_t>(call.pairs)),
        first(Format::kFused && call.scale_first ? codes - kFusedBytes : codes),
        last(first + units * Format::kUnitBytes + kFusedBytes - 1) {}

  [[nodiscard]] KERNSTAMP_INLINE Bytes codes_of(std::uint64_t index) const {
    return bytes_at(codes + index * stride);
  }
  [[nodiscard]] KERNSTAMP_INLINE Bytes pair_of(std::uint64_t index) const {
    return bytes_at(pairs + index * (Format::kFused ? stride : Pairs::kBytes));
  }

  // This holds if every row's part is two or more cache lines exactly.
  [[nodiscard]] KERNSTAMP_INLINE bool is_whole_lines() const {
    return (first | stride | (last + 1)) % kCacheLine == 0 && last - first > kCacheLine;
  }

  // This fetches the lines of `Count` bytes, but for the last if they begin late in a line.
  template <std::int64_t Count, Level To = kFirstLevel>
  KERNSTAMP_INLINE void prefetch_first(std::uint64_t index) const {
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < Count; at += kCacheLine) {
      __builtin_prefetch(bytes_at(first + index * stride + at), 0, To);
    }
  }

  // This fetches the last line, and the pair if it lies elsewhere.
  template <bool WholeRow, Level To = kFirstLevel>
  KERNSTAMP_INLINE void prefetch_last(std::uint64_t index) const {
    __builtin_prefetch(bytes_at(last + index * stride), 0, To);
    if constexpr (Pairs::kBytes > 0 && !(Format::kFused && WholeRow)) {
      __builtin_prefetch(pair_of(index), 0, To);
    }
  }

  // This fetches all the lines of a strip of any width.
  template <Level To>
  KERNSTAMP_INLINE void prefetch_by_loop(std::uint64_t index) const {
#pragma GCC unroll 1
    for (std::uint64_t at = first; at < last; at += kCacheLine) {
      __builtin_prefetch(bytes_at(at + index * stride), 0, To);
    }
    __builtin_prefetch(bytes_at(last + index * stride), 0, To);
    if constexpr (Pairs::kBytes > 0 && !Format::kFused) __builtin_prefetch(pair_of(index), 0, To);
  }

  // This starts the page walk early, by fetching the first line to the second-level cache.
  KERNSTAMP_INLINE void announce(std::uint64_t index) const {
    __builtin_prefetch(bytes_at(first + index * stride), 0, 1);
  }

  std::uint64_t stride;
  std::uint64_t codes;
  std::uint64_t pairs;
  std::uint64_t first;  // of the bytes to prefetch
  std::uint64_t last;
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
