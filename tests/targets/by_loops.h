// A whole vector header for a made-up target of any width, in which each operation is a loop over
// the lanes. It needs F16C.
#pragma once

#include <immintrin.h>

#include "templates/simd/vector.h"

#ifndef TOY_BYTES
#define TOY_BYTES 16
#endif

namespace kernstamp::simd {
namespace {

template <class T>
struct LoopLanes : VectorLanes<T, TOY_BYTES> {
  using Base = VectorLanes<T, TOY_BYTES>;
  using V = typename Base::V;
  using Mask = unsigned;
  using Base::kWidth;
  static constexpr int kChunk = 2;

  template <class Value>
  static V each(Value value) {
    V made{};
    for (int i = 0; i < kWidth; ++i) made[i] = value(i);
    return made;
  }
  template <class Holds>
  static Mask where(Holds holds) {
    Mask mask = 0;
    for (int i = 0; i < kWidth; ++i) mask |= holds(i) ? 1U << i : 0;
    return mask;
  }
  template <class Narrow>
  static V widen(const std::uint8_t* at, std::int64_t count) {
    return each([&](int i) { return i < count ? read<Narrow>(at + i * sizeof(Narrow)) : 0; });
  }

  static void store(void* at, V value) { __builtin_memcpy(at, &value, sizeof value); }
  static void stream(void* at, V value) { store(at, value); }
  static void fence() {}

  static V abs(V a) {
    return each([&](int i) { return OneLane<T>::abs(a[i]); });
  }
  static V sqrt(V a) {
    return each([&](int i) { return OneLane<T>::sqrt(a[i]); });
  }
  static V max(V a, V b) { return select(greater(a, b), a, b); }
  static Mask greater(V a, V b) {
    return where([&](int i) { return a[i] > b[i]; });
  }
  static Mask equal(V a, V b) {
    return where([&](int i) { return a[i] == b[i]; });
  }
  static Mask both(Mask a, Mask b) { return a & b; }
  static unsigned lanes_in(Mask mask) { return mask; }
  static V select(Mask mask, V yes, V no) {
    return each([&](int i) { return (mask >> i & 1) != 0 ? yes[i] : no[i]; });
  }
  static V add_product(V to, V a, V b) {
    return each([&](int i) { return std::fma(T(a[i]), T(b[i]), T(to[i])); });
  }
  static V sub_product(V from, V a, V b) { return add_product(from, -a, b); }
  template <int kLane>
  static V with_lane(V value, V from) {
    return select(1U << kLane, from, value);
  }

  static void load_chunk(const T* at, const std::int64_t* lanes, V* to, std::int64_t step) {
    for (int k = 0; k < kChunk; ++k) to[k * step] = Base::gather(at + k, lanes);
  }
  static void store_chunk(T* at, const std::int64_t* lanes, const V* from, std::int64_t step) {
    for (int k = 0; k < kChunk; ++k) {
      for (int i = 0; i < kWidth; ++i) at[lanes[i] + k] = from[k * step][i];
    }
  }
};

template <>
struct Lanes<double> : LoopLanes<double> {};

template <>
struct Lanes<std::uint64_t> : LoopLanes<std::uint64_t> {};

template <>
struct Lanes<std::uint32_t> : LoopLanes<std::uint32_t> {
  static V load_u8(const std::uint8_t* at, std::int64_t count = kWidth) {
    return widen<std::uint8_t>(at, count);
  }
  static V load_u16(const std::uint8_t* at, std::int64_t count = kWidth) {
    return widen<std::uint16_t>(at, count);
  }
  static void store_u16(std::uint8_t* at, V value) {
    for (int i = 0; i < kWidth; ++i) write(at + 2 * i, static_cast<std::uint16_t>(value[i]));
  }
};

template <>
struct Lanes<float> : LoopLanes<float> {
  using Words = Lanes<std::uint32_t>;
  using LoopLanes::load;
  using LoopLanes::store;

  static V load(const std::uint8_t* at, std::int64_t count) { return widen<float>(at, count); }
  static void store(float* at, V value, std::int64_t count) {
    __builtin_memcpy(at, &value, count * sizeof(float));
  }
  static V load_f16(const std::uint8_t* at, std::int64_t count = kWidth) {
    const Words::V halves = Words::load_u16(at, count);
    return each([&](int i) { return _cvtsh_ss(halves[i]); });
  }
  static void store_f16(std::uint8_t* at, V value) {
    Words::store_u16(at, Words::each([&](int i) { return _cvtss_sh(value[i], 0); }));
  }
  static V splat_f16_pair(const std::uint8_t* at) {
    const V pair = load_f16(at, 2);
    return each([&](int i) { return pair[i % 2]; });
  }
  static V convert(Words::V value) { return __builtin_convertvector(value, V); }

  static V even_lanes(V value) {
    return each([&](int i) { return value[i & ~1]; });
  }
  static V odd_lanes(V value) {
    return each([&](int i) { return value[i | 1]; });
  }
  static void zip(V& a, V& b) {
    const V both[] = {a, b};
    a = each([&](int i) { return both[i % 2][i / 2]; });
    b = each([&](int i) { return both[i % 2][(kWidth + i) / 2]; });
  }
  static V max_or_nan(V a, V b) {
    return each([&](int i) { return a[i] > b[i] || __builtin_isnan(a[i]) ? a[i] : b[i]; });
  }
  static V opaque(V value) { return value; }
};

}  // namespace
}  // namespace kernstamp::simd
