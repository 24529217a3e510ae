// What one entry of a bag stands for, by a plain reading of the rules.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/cpu_call.h"

namespace kernstamp::embedding_bag::detail {

struct Entry {
  enum class Kind : std::uint8_t { row, pruned, padding, bad_index, bad_map_value };
  Kind kind;
  std::int64_t value;  // the row, or the number at fault
};

inline Entry entry_at(const CpuCall& call, std::int64_t position) {
  using enum Entry::Kind;
  const std::int64_t index = integer_at(call.indices, call.wide_indices, position);
  if (index == -1 && call.minus_one) return {pruned, index};
  if (index < 0 || index >= call.ids) return {bad_index, index};
  if (index == call.padding) return {padding, index};
  if (!call.mapped) return {row, index};
  const std::int64_t value = call.map[index];
  if (value == -1) return {pruned, value};
  return {is_row(call, value) ? row : bad_map_value, value};
}

}  // namespace kernstamp::embedding_bag::detail
