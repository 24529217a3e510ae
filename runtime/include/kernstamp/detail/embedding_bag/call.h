// What an embedding-bag kernel is given. AVX2 and CUDA sources include this, so every function
// here has internal linkage.
#pragma once

#include <cstdint>

#include "kernstamp/detail/fault.h"

namespace kernstamp::embedding_bag::detail {

using kernstamp::detail::Fault;
using kernstamp::detail::Launch;

enum class Pooling : std::uint8_t { sum, weighted, max };

// Sizes and pointers are validated. The indices and bounds in memory are not.
struct Call {
  const std::uint8_t* table;
  std::int64_t rows;
  std::int64_t row_stride;
  const std::uint8_t* pairs;  // row r's scale and bias are at pairs + r * pair_stride
  std::int64_t pair_stride;
  std::int64_t dim;

  const void* indices;
  std::int64_t index_count;
  std::int64_t padding;  // -1 for none
  const void* bounds;    // offsets, or lengths
  std::int64_t bags;
  const float* weights;
  std::int64_t longest_bag;  // the number of positional weights, or else index_count
  float* out;

  std::uint8_t format;  // a Table
  Pooling pooling;
  bool mean;
  bool positional;
  bool wide_indices;
  bool wide_bounds;
  bool lengths;         // never on a GPU, where they are summed into offsets first
  bool summed_lengths;  // so that a fault there is still worded in terms of lengths
};

// A bag's entries are indices[begin] to indices[end - 1].
struct Range {
  std::int64_t begin;
  std::int64_t end;
};

enum FaultKind : std::uint8_t {
  kNoFault,
  kBadIndex,
  kFirstOffset,
  kFallingOffset,
  kOffsetPastEnd,
  kNegativeLength,
  kLengthPastEnd,
  kShortOffsets,
  kShortLengths,
  kTooFewWeights,
  kOutsideMap,
  kBadMapValue,
};

KERNSTAMP_HOST_DEVICE static inline std::int64_t integer_at(const void* array, bool wide,
                                                            std::int64_t i) {
  return wide ? static_cast<const std::int64_t*>(array)[i]
              : static_cast<const std::int32_t*>(array)[i];
}

KERNSTAMP_HOST_DEVICE static inline Range offset_range(const Call& call, std::int64_t bag) {
  return {integer_at(call.bounds, call.wide_bounds, bag),
          integer_at(call.bounds, call.wide_bounds, bag + 1)};
}

// `previous_end` is where the bag before ended. A huge length wraps, and is then refused as one.
KERNSTAMP_HOST_DEVICE static inline Range range_of(const Call& call, std::int64_t bag,
                                                   std::int64_t previous_end) {
  if (!call.lengths) return offset_range(call, bag);
  const std::int64_t length = integer_at(call.bounds, call.wide_bounds, bag);
  return {previous_end, static_cast<std::int64_t>(static_cast<std::uint64_t>(previous_end) +
                                                  static_cast<std::uint64_t>(length))};
}

// Holds for every bag exactly when the bags partition the indices, so bags can be checked apart.
KERNSTAMP_HOST_DEVICE static inline bool is_sound(const Call& call, std::int64_t bag, Range range) {
  const auto begin = static_cast<std::uint64_t>(range.begin);
  const auto end = static_cast<std::uint64_t>(range.end);
  const auto count = static_cast<std::uint64_t>(call.index_count);
  return begin <= end && end <= count &&
         end - begin <= static_cast<std::uint64_t>(call.longest_bag) && (bag != 0 || begin == 0) &&
         (bag != call.bags - 1 || end == count);
}

KERNSTAMP_HOST_DEVICE static inline bool is_row(const Call& call, std::int64_t index) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(call.rows);
}

// A call with no bags still has this offset, and no kernel to look at it.
KERNSTAMP_HOST_DEVICE static inline Fault first_offset_fault(const Call& call) {
  const std::int64_t offset = integer_at(call.bounds, call.wide_bounds, 0);
  return {offset == 0 ? kNoFault : kFirstOffset, {0, 0, offset}};
}

// Why is_sound() is false, given that it holds for the bags before.
KERNSTAMP_HOST_DEVICE static inline Fault range_fault(const Call& call, std::int64_t bag,
                                                      Range range) {
  const bool lengths = call.lengths || call.summed_lengths;
  const auto length = static_cast<std::int64_t>(static_cast<std::uint64_t>(range.end) -
                                                static_cast<std::uint64_t>(range.begin));
  if (bag == 0 && range.begin != 0) return first_offset_fault(call);
  if (lengths && length < 0) return {kNegativeLength, {bag, bag, length}};
  if (lengths && (range.end < range.begin || range.end > call.index_count)) {
    return {kLengthPastEnd, {bag, bag, length, call.index_count}};
  }
  if (range.end < range.begin) return {kFallingOffset, {bag, bag + 1, range.end, range.begin}};
  if (range.end > call.index_count) {
    return {kOffsetPastEnd, {bag, bag + 1, range.end, call.index_count}};
  }
  if (length > call.longest_bag) return {kTooFewWeights, {bag, length, call.longest_bag}};
  if (lengths) return {kShortLengths, {bag, bag, range.end, call.index_count}};
  return {kShortOffsets, {bag, bag + 1, range.end, call.index_count}};
}

}  // namespace kernstamp::embedding_bag::detail
