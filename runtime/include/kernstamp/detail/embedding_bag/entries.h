// What one entry of a bag stands for, by a plain reading of the rules. For the host and the device.
// `table` and `batch` are one call, except in a group.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

struct Entry {
  enum class Kind : std::uint8_t { row, pruned, padding, bad_index, bad_map_value };
  Kind kind;
  std::int64_t value;  // the row, or the number at fault
};

KERNSTAMP_HOST_DEVICE static inline Entry entry_of(const Call& table, std::int64_t index) {
  using Kind = Entry::Kind;
  if (index == -1 && table.minus_one) return {Kind::pruned, index};
  if (index < 0 || index >= table.ids) return {Kind::bad_index, index};
  if (index == table.padding) return {Kind::padding, index};
  if (!table.mapped) return {Kind::row, index};
  const std::int64_t value = table.map[index];
  if (value == -1) return {Kind::pruned, value};
  return {is_row(table, value) ? Kind::row : Kind::bad_map_value, value};
}

static inline Entry entry_at(const Call& call, std::int64_t position) {
  return entry_of(call, integer_at(call.indices, call.wide_indices, position));
}

// The slow path of every target, so that all of them give one verdict.
KERNSTAMP_HOST_DEVICE static inline Fault fault_in_bag(const Call& table, const Call& batch,
                                                       std::int64_t bag, Range range,
                                                       const Mask& mask) {
  if (!is_sound(batch, bag, range)) return range_fault(batch, bag, range);
  for (std::int64_t position = range.begin; position < range.end; ++position) {
    const std::int64_t flag = mask.values != nullptr ? mask_at(mask, position) : 1;
    if (!is_flag(flag)) return {kBadMaskValue, {bag, position, flag}};
    if (flag == 0) continue;
    const Entry entry = entry_of(table, integer_at(batch.indices, batch.wide_indices, position));
    if (entry.kind == Entry::Kind::bad_index && !batch.skip_bad) {
      return {table.mapped ? kOutsideMap : kBadIndex, {bag, position, entry.value, table.ids}};
    }
    if (entry.kind == Entry::Kind::bad_map_value) {
      return {kBadMapValue, {bag, position, entry.value, table.rows}};
    }
  }
  return {kNoFault, {}};
}

// Whether a fault is of an entry, and so of one feature. Its last number is then a size.
KERNSTAMP_HOST_DEVICE static inline bool is_of_an_entry(const Fault& fault) {
  return fault.kind == kBadIndex || fault.kind == kOutsideMap || fault.kind == kBadMapValue;
}

}  // namespace kernstamp::embedding_bag::detail
