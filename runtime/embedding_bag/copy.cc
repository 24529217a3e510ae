#include "embedding_bag/copy.h"

#include <algorithm>
#include <cstring>

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::size_t kCacheLine = 64;
// In a table of up to this size, the core's own look-ahead hides a row's latency.
constexpr std::uint64_t kCachedBytes = 256 << 10;
// After this much of a row, the hardware fetches the rest.
constexpr std::size_t kLeadBytes = 512;
constexpr std::size_t kLongRows = 0;

// A row has from Piece to 2 * Piece bytes, and takes two moves that may overlap.
template <std::size_t Piece>
void copy_row(std::uint8_t* to, const std::uint8_t* from, std::size_t bytes) {
  if constexpr (Piece == kLongRows) {
    std::memcpy(to, from, bytes);
  } else {
    std::memcpy(to, from, Piece);
    std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
  }
}

// The address comes from an index that is not yet checked. A prefetch never faults.
void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

template <class Index, std::size_t Piece>
bool copy_rows(const Call& call, const Share& share, std::size_t bytes) {
  constexpr std::int64_t kAhead = Piece == kLongRows ? 4 : Piece < kCacheLine ? 32 : 16;
  constexpr std::size_t kFirstBytes = Piece == kLongRows ? kLeadBytes : 2 * Piece;
  const auto* indices = static_cast<const Index*>(call.indices);
  const std::uint8_t* table = call.table;
  const auto rows = static_cast<std::uint64_t>(call.rows);
  const auto stride = static_cast<std::uint64_t>(call.row_stride);
  const std::int64_t out_stride = call.out_stride;
  const std::int64_t end = share.to.position;
  const std::int64_t prefetching = rows * stride > kCachedBytes ? end - kAhead : 0;
  const std::size_t last = std::min(bytes, kFirstBytes) - 1;
  std::uint8_t* out = share.out;
  for (std::int64_t p = share.from.position; p < end; ++p, out += out_stride) {
    if (p < prefetching) {
      const auto row = reinterpret_cast<std::uintptr_t>(table) + indices[p + kAhead] * stride;
      for (std::size_t at = 0; at < kFirstBytes; at += kCacheLine)
        prefetch(row + std::min(at, last));
      if constexpr (Piece > sizeof(float)) prefetch(row + last);
    }
    const auto index = static_cast<std::uint64_t>(indices[p]);
    if (index >= rows) return false;
    copy_row<Piece>(out, table + index * stride, bytes);
  }
  return true;
}

template <class Index, std::size_t Piece = 2>
bool copy_by_size(const Call& call, const Share& share, std::size_t bytes) {
  if (bytes <= 2 * Piece) return copy_rows<Index, Piece>(call, share, bytes);
  if constexpr (Piece < 2 * kCacheLine) {
    return copy_by_size<Index, 2 * Piece>(call, share, bytes);
  } else {
    return copy_rows<Index, kLongRows>(call, share, bytes);
  }
}

bool copy(const Call& call, const Share& share, std::int64_t& /*skipped*/) {
  const auto bytes = static_cast<std::size_t>(call.dim) * (call.element == Element::f32 ? 4 : 2);
  return call.wide_indices ? copy_by_size<std::int64_t>(call, share, bytes)
                           : copy_by_size<std::int32_t>(call, share, bytes);
}

}  // namespace

constexpr CpuEntry kCopyEntry = {copy, false};

}  // namespace kernstamp::embedding_bag::detail
