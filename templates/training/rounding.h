// Rounds floats to values that f16 or bf16 holds exactly. Every target gives the same bits.
#pragma once

#include <cstdint>

#include "templates/training/arithmetic.h"

namespace kernstamp::training::detail {
namespace {

using Bits = Words::V;

KERNSTAMP_INLINE Bits bits_of(Vector values) { return simd::read<Bits>(&values); }
KERNSTAMP_INLINE Vector floats_of(Bits bits) { return simd::read<Vector>(&bits); }

// Each bit of the result depends on all of x. The constants are those of MurmurHash3's last step.
template <class Word>
KERNSTAMP_INLINE Word scrambled(Word x) {
  x = (x ^ x >> 16) * 0x85EBCA6BU;
  x = (x ^ x >> 13) * 0xC2B2AE35U;
  return x ^ x >> 16;
}

// The noise is a function of the place, so it does not depend on which thread updates a row.
class Noise {
 public:
  KERNSTAMP_INLINE Noise(std::uint64_t seed, std::uint32_t row)
      : row_(scrambled(row + static_cast<std::uint32_t>(seed)) ^
             static_cast<std::uint32_t>(seed >> 32)) {}

  // Lane i gets the noise of `column + i`, in its upper 16 bits. Two columns share one hash.
  [[nodiscard]] KERNSTAMP_INLINE Bits at(std::uint32_t column) const {
    const Bits columns =
        Words::generate([](int i) { return static_cast<std::uint32_t>(i); }) + column;
    return scrambled((columns >> 1) * 0x9E3779B9U + row_) << (columns & 1) * 16;
  }

 private:
  std::uint32_t row_;
};

// Adding to a NaN's bits could carry into its sign.
KERNSTAMP_INLINE Vector unless_nan(Vector values, Vector rounded) {
  return PerElement::if_equal(values, values, rounded, floats_of(Words::splat(0x7FC00000)));
}

// Noise below the last kept bit carries into it with a chance equal to the part that is cut off.
KERNSTAMP_INLINE Vector randomly_to_bf16(Vector values, Bits noise) {
  return unless_nan(values, floats_of((bits_of(values) + (noise >> 16)) & 0xFFFF0000U));
}

// Subnormals are spaced like the least normal binade, so they are lifted there and back.
KERNSTAMP_INLINE Vector randomly_to_f16(Vector values, Bits noise) {
  const Vector size = Floats::abs(values), least = Floats::splat(0x1p-14F);
  const Vector lift = PerElement::if_greater(least, size, least, Floats::splat(0));
  const Vector rounded = floats_of((bits_of(size + lift) + (noise >> 19)) & 0xFFFFE000U) - lift;
  return unless_nan(values, floats_of(bits_of(rounded) | (bits_of(values) & 0x80000000U)));
}

// Ties go to even.
KERNSTAMP_INLINE Vector nearest_bf16(Vector values) {
  const Bits bits = bits_of(values);
  return unless_nan(values, floats_of((bits + ((bits >> 16 & 1) + 0x7FFF)) & 0xFFFF0000U));
}

}  // namespace
}  // namespace kernstamp::training::detail
