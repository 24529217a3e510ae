// What an embedding-bag kernel is given. Kernels include this, so every function
// here has internal linkage.
#pragma once

#include <cstdint>

#include "kernstamp/detail/fault.h"

namespace kernstamp::embedding_bag::detail {

using kernstamp::detail::Fault;
using kernstamp::detail::Launch;

enum class Pooling : std::uint8_t { sum, weighted, max };

// These are in the order of Output.
enum class Element : std::uint8_t { f32, f16, bf16 };

// Sizes and pointers are validated. The indices and bounds in memory are not. What every sum needs
// comes first, since a GPU pays for each line of its parameters that it reads.
struct Call {
  const std::uint8_t* table;  // where the first row's values, codes or blocks begin
  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t padding;  // -1 for none

  const void* indices;
  std::int64_t index_count;
  const void* bounds;  // offsets, or lengths
  std::int64_t bags;
  std::int64_t bag_size;     // 0 where `bounds` has the bags
  std::int64_t longest_bag;  // the number of positional weights, or else index_count
  float* out;                // it may hold any Element
  std::int64_t out_stride;   // in bytes

  std::uint8_t format;  // a Table
  Pooling pooling;
  Element element;
  bool mean;
  bool by_weight;  // a mean's divisor
  bool positional;
  bool wide_indices;
  bool wide_bounds;
  bool open_end;        // The offsets lack their last, which is index_count.
  bool lengths;         // on a GPU they are summed into offsets first, unless bags are of one size
  bool summed_lengths;  // so that a fault there is still worded in terms of lengths
  bool mapped;
  bool minus_one;
  bool skip_bad;
  bool scale_first;
  bool deep_second_level;  // as the core has found this CPU to have; a hint for prefetching

  const std::uint8_t* pairs;  // row r's scale and bias are at pairs + r * pair_stride
  std::int64_t pair_stride;
  std::int64_t dim;
  const float* weights;
  std::int64_t ids;               // indices lie below this: the map's size, or else `rows`
  const std::int32_t* map;        // null for none, and for an empty one
  std::int64_t small_page_bytes;  // of all the tables that the call reads; a hint for prefetching
  bool whole_words;               // The table begins and ends at multiples of 4 bytes.
};

// A mask has an element for each index. Its values are not validated.
struct Mask {
  const void* values = nullptr;  // null for no mask
  int element_bytes = 0;
};

// Only a call on one table has these. They are kept out of Call, which a group copies for each
// feature.
struct TableCall : Call {
  Mask mask;
  bool normalize;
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
  kBadMaskValue,
};

KERNSTAMP_HOST_DEVICE static inline std::int64_t integer_at(const void* array, bool wide,
                                                            std::int64_t i) {
  return wide ? static_cast<const std::int64_t*>(array)[i]
              : static_cast<const std::int32_t*>(array)[i];
}

KERNSTAMP_HOST_DEVICE static inline std::int64_t mask_at(const Mask& mask, std::int64_t position) {
  if (mask.element_bytes == 1) return static_cast<const std::uint8_t*>(mask.values)[position];
  if (mask.element_bytes == 2) return static_cast<const std::int16_t*>(mask.values)[position];
  return integer_at(mask.values, mask.element_bytes == 8, position);
}

KERNSTAMP_HOST_DEVICE static inline bool is_flag(std::int64_t mask_value) {
  return static_cast<std::uint64_t>(mask_value) <= 1;
}

// `bag` may be the number of bags.
KERNSTAMP_HOST_DEVICE static inline std::int64_t offset_at(const Call& call, std::int64_t bag) {
  if (call.open_end && bag == call.bags) return call.index_count;
  return integer_at(call.bounds, call.wide_bounds, bag);
}

KERNSTAMP_HOST_DEVICE static inline Range offset_range(const Call& call, std::int64_t bag) {
  return {integer_at(call.bounds, call.wide_bounds, bag), offset_at(call, bag + 1)};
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

// A sum of weights that f32 cannot hold gives NaN, since dividing by infinity would give zeros.
KERNSTAMP_HOST_DEVICE static inline float as_divisor(double sum) {
  const auto narrow = static_cast<float>(sum);
  return narrow + narrow * 0;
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
