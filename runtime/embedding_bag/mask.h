// Checks a mask's type and size. Its values are checked as they are read.
#pragma once

#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

// Other elements may have any size, and set_mask() refuses those of over a byte.
inline std::size_t mask_alignment(const kernstamp::detail::Extent& mask) {
  return mask.integers ? mask.element_bytes : 1;
}

inline Status set_mask(const AnyView& view, TableCall& call) noexcept {
  using kernstamp::detail::refuse;
  const kernstamp::detail::Extent& mask = kernstamp::detail::extent(view);
  if (mask.element_bytes != 1 && (!mask.integers || mask.element_bytes > sizeof(std::int64_t))) {
    return refuse("mask", "it must be of bools, or of integers of up to 64 bits");
  }
  if (static_cast<std::int64_t>(mask.size) != call.index_count) {
    return refuse("mask", "it has {have} elements for {required} indices", mask.size,
                  call.index_count);
  }
  call.mask = {mask.data, static_cast<int>(mask.element_bytes)};
  return {};
}

}  // namespace kernstamp::embedding_bag::detail
