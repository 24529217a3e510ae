// What the fill kernels of every target share. All of it has internal linkage.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"
#include "kernstamp/detail/fill/call.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "patterns are built from the low byte up");

namespace kernstamp::fill::detail {

// This gives the 16 bytes that begin `offset` bytes into an endless repetition of `pattern`.
KERNSTAMP_HOST_DEVICE static inline Bits rotate(Bits pattern, std::size_t offset) {
  if (offset % 16 >= 8) pattern = {pattern.high, pattern.low};
  const unsigned shift = offset % 8 * 8;
  if (shift == 0) return pattern;
  return {pattern.low >> shift | pattern.high << (64 - shift),
          pattern.high >> shift | pattern.low << (64 - shift)};
}

// This counts the bytes from `address` to the next multiple of `alignment`.
KERNSTAMP_HOST_DEVICE static inline std::size_t gap_to(std::size_t alignment, const void* address) {
  return -reinterpret_cast<std::uintptr_t>(address) % alignment;
}

}  // namespace kernstamp::fill::detail
