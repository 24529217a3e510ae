// The vector layer, on one lane. `Lanes<T>` has the operations on a vector `V` of float, double,
// uint32_t or uint64_t; arithmetic, shifts and bit operations are the operators of `V` itself. A
// vector target's header specialises `Lanes`, and a kernel includes that header before its body.
//
// Everything in this folder has internal linkage and calls no inline function of a library, or the
// linker could give a vector copy to a caller on an older CPU.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define KERNSTAMP_INLINE __device__ __forceinline__
#else
#define KERNSTAMP_INLINE inline __attribute__((always_inline))
#endif

namespace kernstamp::simd {
namespace {

// The address need not be aligned.
template <class T>
KERNSTAMP_INLINE T read(const void* at) {
  T value;
  __builtin_memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
KERNSTAMP_INLINE void write(void* at, T value) {
  __builtin_memcpy(at, &value, sizeof value);
}

// A CUDA thread computes with this too, as does a vector kernel that looks at a single lane.
template <class T>
struct OneLane {
  using Scalar = T;
  using V = T;
  using Mask = bool;
  static constexpr int kWidth = 1;

  static KERNSTAMP_INLINE V splat(T value) { return value; }
  static KERNSTAMP_INLINE V load(const void* at) { return read<V>(at); }
  static KERNSTAMP_INLINE void store(void* at, V value) { write(at, value); }
  static KERNSTAMP_INLINE T lane(const V& value, int /*index*/) { return value; }
  // Lane i gets `value(i)`.
  template <class Value>
  static KERNSTAMP_INLINE V generate(Value value) {
    return value(0);
  }

  // This stores past the cache, to an aligned address. Other threads may not see it before `fence`.
  static KERNSTAMP_INLINE void stream(void* at, V value) { store(at, value); }
  static KERNSTAMP_INLINE void fence() {}

  // Lane i of the result is lane kFrom[i] of `a` and `b`, end to end.
  template <int... kFrom>
  static KERNSTAMP_INLINE V shuffle(V a, V b) {
    return (... + kFrom) == 0 ? a : b;
  }
  // This adds the lanes up, in an order that depends on the target.
  static KERNSTAMP_INLINE T sum(V value) { return value; }
  // These give b if either is NaN.
  static KERNSTAMP_INLINE V min(V a, V b) { return a < b ? a : b; }
  static KERNSTAMP_INLINE V max(V a, V b) { return a > b ? a : b; }
  // This gives the upper half of the product of two uint32_t.
  static KERNSTAMP_INLINE V multiply_high(V a, V b) {
    return static_cast<V>(std::uint64_t{a} * b >> 32);
  }

  // The rest is for real numbers.
  static KERNSTAMP_INLINE float abs(float value) { return ::fabsf(value); }
  static KERNSTAMP_INLINE double abs(double value) { return ::fabs(value); }
  static KERNSTAMP_INLINE float sqrt(float value) { return ::sqrtf(value); }
  static KERNSTAMP_INLINE double sqrt(double value) { return ::sqrt(value); }
  static KERNSTAMP_INLINE Mask greater(V a, V b) { return a > b; }
  static KERNSTAMP_INLINE Mask equal(V a, V b) { return a == b; }
  static KERNSTAMP_INLINE Mask both(Mask a, Mask b) { return a && b; }
  // Bit i of the result is lane i of the mask.
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) { return mask ? 1 : 0; }
  static KERNSTAMP_INLINE V select(Mask mask, V yes, V no) { return mask ? yes : no; }

  // These are fused only where that is one instruction.
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) {
#ifdef __CUDA_ARCH__
    return std::fma(-a, b, from);
#else
    return from - a * b;
#endif
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) {
#ifdef __CUDA_ARCH__
    return std::fma(a, b, to);
#else
    return to + a * b;
#endif
  }

  // Lane i of these lies at `at + lanes[i]`, and lanes[0] is 0. A chunk is the next kChunk elements
  // of each lane, which are transposed into vectors that are `step` apart.
  static constexpr int kChunk = 1;
  static KERNSTAMP_INLINE V gather(const T* at, const std::int64_t* /*lanes*/) { return *at; }
  static KERNSTAMP_INLINE void load_chunk(const T* at, const std::int64_t* /*lanes*/, V* to,
                                          std::int64_t /*step*/) {
    *to = *at;
  }
  static KERNSTAMP_INLINE void store_chunk(T* at, const std::int64_t* /*lanes*/, const V* from,
                                           std::int64_t /*step*/) {
    *at = *from;
  }

  // The result is `value`, with one lane taken from `from`.
  template <int kLane>
  static KERNSTAMP_INLINE V with_lane(V /*value*/, V from) {
    return from;
  }
};

template <class T>
struct Lanes : OneLane<T> {};

}  // namespace
}  // namespace kernstamp::simd
