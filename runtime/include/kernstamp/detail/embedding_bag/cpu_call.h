// What a CPU embedding-bag kernel is given beside its Call. Kernels include this, so every
// function here has internal linkage.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

// A cursor lies between two bags, and names the next one and its first entry.
struct Cursor {
  std::int64_t bag;
  std::int64_t position;
};

// This feeds a kernel one bag that is too long to stage at once.
struct Pieces {
  // Stages the next piece, or the first, and returns its length; -1 when there are no more.
  std::int64_t (*next)(Pieces& self, bool first);
};

// A share is a run of bags. 0 <= from.position <= to.position <= index_count, but whether the bags
// fill that range is for the kernel to check.
struct Share {
  Cursor from;
  Cursor to;
  std::uint8_t* out;  // the first bag's row
  // Only staged shares have these.
  const float* divisors = nullptr;  // of a mean, for each bag
  Pieces* pieces = nullptr;         // in place of the only bag's entries
  // A plain kernel ignores these, which are the TableCall's.
  Mask mask = {};
  bool normalize = false;
};

// These rows of floats lie `stride` bytes apart.
struct FloatRows {
  std::uint8_t* first;
  std::int64_t stride;
  std::int64_t count;
};

struct CpuEntry {
  // This adds to `skipped`. It returns false at the first fault, which find_fault() then finds.
  bool (*pool)(const Call& call, const Share& share, std::int64_t& skipped);
  // Whether every index must name a row to pool. Such a kernel knows nothing of padding, masks,
  // pruning, skipping or a sum of weights, and gets calls that have them through pool_staged().
  bool plain;
  // A plain kernel has this. It scales the rows to length 1 in place. If the call's output has 16
  // bits, it then rounds them to `out`.
  void (*normalize)(const Call& call, FloatRows rows, std::uint8_t* out) = nullptr;
};

// This finds the end of the bag at `at`. A huge length wraps, and is then refused by fits().
static inline std::int64_t end_of(const Call& call, Cursor at) {
  if (!call.lengths) return offset_at(call, at.bag + 1);
  const std::int64_t length =
      call.bag_size != 0 ? call.bag_size : integer_at(call.bounds, call.wide_bounds, at.bag);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(at.position) +
                                   static_cast<std::uint64_t>(length));
}

// This gives the cursor before `bag`, given an earlier one. With bad offsets or lengths its
// position may be anything.
static inline Cursor cursor_before(const Call& call, Cursor from, std::int64_t bag) {
  if (!call.lengths) return {bag, offset_at(call, bag)};
  if (call.bag_size != 0) return {bag, bag * call.bag_size};
  while (from.bag < bag) from = {from.bag + 1, end_of(call, from)};
  return from;
}

// This holds if a bag that begins soundly ends by `limit`, and has weights enough.
static inline bool fits(const Call& call, Range range, std::int64_t limit) {
  const auto length =
      static_cast<std::uint64_t>(range.end) - static_cast<std::uint64_t>(range.begin);
  return length <= static_cast<std::uint64_t>(limit - range.begin) &&
         length <= static_cast<std::uint64_t>(call.longest_bag);
}

}  // namespace kernstamp::embedding_bag::detail
