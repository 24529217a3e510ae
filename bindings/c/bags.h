// Reads the fields that the structs of look-ups and of training share, by their names.
#pragma once

#include <cstddef>
#include <optional>

#include "handles.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::c {

inline embedding_bag::Index index_type(std::int64_t value) {
  enumerator<embedding_bag::Index>("index", value);
  return value == KS_INDEX_I32 ? embedding_bag::Index::i32 : embedding_bag::Index::i64;
}

// The caller's structs may be of another release, so their own size is the stride.
template <class T>
const T* item_of(const T* list, std::size_t number) {
  if (number == 0) return list;
  return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(list) + number * list->size);
}

template <class T>
std::optional<View<const T>> optional(const Memory& memory, const char* name, const T* data,
                                      std::size_t count) {
  if (data == nullptr && count == 0) return std::nullopt;
  return memory.view(name, data, count);
}

template <class Given, class Own>
void read_rows(const Given& given, const Memory& memory, Own& own) {
  own.table = memory.view("table", static_cast<const std::byte*>(given.table), given.table_bytes);
  own.row_stride_bytes = given.row_stride_bytes;
  own.scale_bias = memory.view("scale_bias", given.scale_bias, given.scale_bias_count);
}

template <class Given, class Own>
void read_ids(const Given& given, const Memory& memory, Own& own) {
  if (given.has_padding_index != 0) own.padding_index = given.padding_index;
  own.pruning = {given.minus_one_is_pruned != 0,
                 optional(memory, "pruning_map", given.pruning_map, given.pruning_map_count)};
  own.bag_size = given.bag_size;
}

template <class Given, class Own>
void read_entries(const Given& given, embedding_bag::Index index, const Memory& memory, Own& own) {
  const auto integers = [&](const char* name, const void* data, std::size_t count) -> IndexView {
    if (index == embedding_bag::Index::i32) {
      return memory.view(name, static_cast<const std::int32_t*>(data), count);
    }
    return memory.view(name, static_cast<const std::int64_t*>(data), count);
  };
  if (given.bad_index != KS_BAD_INDEX_FAIL && given.bad_index != KS_BAD_INDEX_SKIP) {
    refuse("bad_index", "it is none of its constants");
  }
  own.indices = integers("indices", given.indices, given.index_count);
  own.offsets = integers("offsets", given.offsets, given.offset_count);
  own.lengths = integers("lengths", given.lengths, given.length_count);
  own.weights = optional(memory, "weights", given.weights, given.weight_count);
  own.bad_index = static_cast<embedding_bag::BadIndex>(given.bad_index);
}

template <class Given>
bool has_mask(const Given& given) {
  return given.mask != nullptr || given.mask_count != 0;
}

template <class Given>
AnyView read_mask(const Given& given, const Memory& memory) {
  const auto view = [&]<class Element>(Element) -> AnyView {
    return memory.view("mask", static_cast<const Element*>(given.mask), given.mask_count);
  };
  if (given.mask_element_bytes <= 1) return view(std::uint8_t{});
  if (given.mask_element_bytes == 2) return view(std::int16_t{});
  if (given.mask_element_bytes == 4) return view(std::int32_t{});
  if (given.mask_element_bytes == 8) return view(std::int64_t{});
  refuse("mask_element_bytes", "it must be 1, 2, 4 or 8");
}

// A group's look-up takes none of these.
template <class Given, class Own>
void read_extras(const Given& given, const Memory& memory, Own& own) {
  own.positional_weights = optional(memory, "positional_weights", given.positional_weights,
                                    given.positional_weight_count);
  own.include_last_offset = given.omits_last_offset == 0;
  if (has_mask(given)) own.mask = read_mask(given, memory);
}

}  // namespace kernstamp::c
