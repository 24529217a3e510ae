// What the compiler's own vector types give every vector target.
#pragma once

#include <cstdint>
#include <utility>

#include "templates/simd/scalar.h"

namespace kernstamp::simd {
namespace {

template <class T, int kBytes>
struct VectorLanes {
  using Scalar = T;
  typedef T V
      __attribute__((vector_size(kBytes), may_alias));  // GCC would drop these from a `using`.
  static constexpr int kWidth = kBytes / sizeof(T);

  // This holds 32 elements.
  struct Run {
    V of[32 / kWidth];
  };

  static KERNSTAMP_INLINE V splat(T value) { return value - V{}; }  // adding would lose a -0
  static KERNSTAMP_INLINE V load(const void* at) { return read<V>(at); }
  static KERNSTAMP_INLINE T lane(const V& value, int index) { return value[index]; }

  template <class Value>
  static KERNSTAMP_INLINE V generate(Value value) {
    return generate(value, std::make_integer_sequence<int, kWidth>());
  }

  static KERNSTAMP_INLINE V gather(const T* at, const std::int64_t* lanes) {
    return generate([=](int i)
                        __attribute__((always_inline)) { return at[i == 0 ? 0 : lanes[i]]; });
  }

  template <int... kFrom>
  static KERNSTAMP_INLINE V shuffle(V a, V b) {
    static_assert(sizeof...(kFrom) == kWidth);
#ifdef __clang__
    return __builtin_shufflevector(a, b, kFrom...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){kFrom...});
#endif
  }

  // Each lane changes places with the one that is kGap away.
  template <int kGap>
  static KERNSTAMP_INLINE V swap(V value) {
    return swap<kGap>(value, std::make_integer_sequence<int, kWidth>());
  }

  template <int kGap = kWidth / 2>
  static KERNSTAMP_INLINE T sum(V value) {
    value += swap<kGap>(value);
    if constexpr (kGap == 1) {
      return value[0];
    } else {
      return sum<kGap / 2>(value);
    }
  }

  static KERNSTAMP_INLINE V min(V a, V b) { return a < b ? a : b; }
  static KERNSTAMP_INLINE V max(V a, V b) { return a > b ? a : b; }

  // A target overrides this with its widening multiplication.
  static KERNSTAMP_INLINE V multiply_high(V a, V b) {
    return generate([=](int i) __attribute__((always_inline)) {
      return OneLane<T>::multiply_high(a[i], b[i]);
    });
  }

 private:
  template <int kGap, int... kLanes>
  static KERNSTAMP_INLINE V swap(V value, std::integer_sequence<int, kLanes...> /*lanes*/) {
    return shuffle<(kLanes ^ kGap)...>(value, value);
  }

  template <class Value, int... kLanes>
  static KERNSTAMP_INLINE V generate(Value value, std::integer_sequence<int, kLanes...> /*lanes*/) {
    return V{value(kLanes)...};
  }
};

// Byte `Plane` of each of a table's 16 floats is here, so that a shuffle of bytes looks it up.
template <class Table, int Plane>
struct BytePlane {
  constexpr BytePlane() {
    for (int i = 0; i < 16; ++i) {
      bytes[i] = bytes[i + 16] = __builtin_bit_cast(std::uint32_t, Table::kValues[i]) >> 8 * Plane;
      is_zero = is_zero && bytes[i] == 0;
    }
  }
  alignas(32) std::uint8_t bytes[32] = {};
  bool is_zero = true;
};
template <class Table, int Plane>
constexpr BytePlane<Table, Plane> kBytePlane;

// This reads 1 to 8 bytes by two loads that may overlap, so that it touches nothing past them.
KERNSTAMP_INLINE std::uint64_t read_first(const std::uint8_t* at, std::int64_t count) {
  const auto shift = static_cast<unsigned>(8 * count);
  if (count >= 4) {
    return read<std::uint32_t>(at) | std::uint64_t{read<std::uint32_t>(at + count - 4)}
                                         << (shift - 32);
  }
  if (count == 1) return at[0];
  return read<std::uint16_t>(at) | std::uint64_t{at[count - 1]} << (shift - 8);
}

}  // namespace
}  // namespace kernstamp::simd
