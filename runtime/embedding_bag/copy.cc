#include "embedding_bag/copy.h"

#include <algorithm>
#include <cstring>

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::size_t kCacheLine = 64;
// Up to these sizes, prefetching costs more than it saves.
constexpr std::uint64_t kCachedTableBytes = 256 << 10;
constexpr std::uint64_t kCachedOutputBytes = 8 << 20;
// Rows are prefetched about this many bytes ahead, but no more than so many rows.
constexpr std::size_t kAheadBytes = 4096;
constexpr std::size_t kMostAhead = 32;

// An address may come from an index that is not yet checked. A prefetch never faults.
void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// A row has at least Piece bytes, and at most twice that unless Piece is a cache line. Its last
// move may overlap the one before.
template <class Index, std::size_t Piece>
bool copy_rows(const Call& call, const Share& share, std::size_t bytes) {
  const auto* indices = static_cast<const Index*>(call.indices);
  const std::uint8_t* table = call.table;
  const auto rows = static_cast<std::uint64_t>(call.rows);
  const auto stride = static_cast<std::uint64_t>(call.row_stride);
  const std::int64_t out_stride = call.out_stride;
  const std::int64_t end = share.to.position;
  const auto ahead = static_cast<std::int64_t>(
      Piece < kCacheLine ? kMostAhead : std::min(kAheadBytes / bytes + 1, kMostAhead));
  const bool distant = rows * stride > kCachedTableBytes ||
                       (Piece == kCacheLine && call.index_count * bytes > kCachedOutputBytes);
  const std::int64_t prefetching = distant ? end - ahead : 0;
  std::uint8_t* out = share.out;
  for (std::int64_t p = share.from.position; p < end; ++p, out += out_stride) {
    const auto index = static_cast<std::uint64_t>(indices[p]);
    if (index >= rows) return false;
    const std::uint8_t* row = table + index * stride;
    if (p < prefetching) {
      const auto later_row = reinterpret_cast<std::uintptr_t>(table) + indices[p + ahead] * stride;
      const auto later_out = reinterpret_cast<std::uintptr_t>(out) + ahead * out_stride;
      std::size_t at = 0;
      do {
        prefetch(later_row + at);
        if constexpr (Piece == kCacheLine) prefetch(later_out + at);
        std::memcpy(out + at, row + at, Piece);
        at += Piece;
      } while (Piece == kCacheLine && at + Piece < bytes);
      prefetch(later_row + bytes - 1);
    } else if (Piece == kCacheLine && bytes > 2 * Piece) {
      std::memcpy(out, row, bytes);
      continue;
    } else {
      std::memcpy(out, row, Piece);
    }
    std::memcpy(out + bytes - Piece, row + bytes - Piece, Piece);
  }
  return true;
}

template <class Index, std::size_t Piece = 2>
bool copy_by_size(const Call& call, const Share& share, std::size_t bytes) {
  if constexpr (Piece < kCacheLine) {
    if (bytes > 2 * Piece) return copy_by_size<Index, 2 * Piece>(call, share, bytes);
  }
  return copy_rows<Index, Piece>(call, share, bytes);
}

bool copy(const Call& call, const Share& share, std::int64_t& /*skipped*/) {
  const auto bytes = static_cast<std::size_t>(row_bytes_of_copy(call));
  return call.wide_indices ? copy_by_size<std::int64_t>(call, share, bytes)
                           : copy_by_size<std::int32_t>(call, share, bytes);
}

}  // namespace

constexpr CpuEntry kCopyEntry = {copy, false};

}  // namespace kernstamp::embedding_bag::detail
