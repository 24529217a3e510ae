// The vector layer on AArch64's NEON. scalar.h and avx2.h say what the operations mean.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#include "templates/simd/vector.h"

namespace kernstamp::simd {
namespace {

template <class T>
struct NeonLanes : VectorLanes<T, 16> {
  using V = typename VectorLanes<T, 16>::V;

  static KERNSTAMP_INLINE void store(void* at, V value) { write(at, value); }
  // NEON has no such store for one vector. Its cores notice a run of whole lines by themselves.
  static KERNSTAMP_INLINE void stream(void* at, V value) { store(at, value); }
  static KERNSTAMP_INLINE void fence() {}
};

// What floats and doubles share. The mask `M` has all bits of a lane set, or none.
template <class T, class M>
struct NeonReals : NeonLanes<T> {
  using V = typename NeonLanes<T>::V;
  using Mask = M;

  static KERNSTAMP_INLINE Mask greater(V a, V b) { return Mask(a > b); }
  static KERNSTAMP_INLINE Mask equal(V a, V b) { return Mask(a == b); }
  static KERNSTAMP_INLINE Mask both(Mask a, Mask b) { return a & b; }
  static KERNSTAMP_INLINE V select(Mask mask, V yes, V no) {
    return V(vbslq_u8(uint8x16_t(mask), uint8x16_t(yes), uint8x16_t(no)));
  }
  // Neither of NEON's own maxima gives b for a NaN on both sides.
  static KERNSTAMP_INLINE V max(V a, V b) { return select(greater(a, b), a, b); }
  template <int kLane>
  static KERNSTAMP_INLINE V with_lane(V value, V from) {
    value[kLane] = from[kLane];
    return value;
  }
};

template <>
struct Lanes<std::uint64_t> : NeonLanes<std::uint64_t> {};

template <>
struct Lanes<std::uint32_t> : NeonLanes<std::uint32_t> {
  static KERNSTAMP_INLINE V multiply_high(V a, V b) {
    const uint64x2_t low = vmull_u32(vget_low_u32(a), vget_low_u32(b));
    return vuzp2q_u32(vreinterpretq_u32_u64(low), vreinterpretq_u32_u64(vmull_high_u32(a, b)));
  }

  static KERNSTAMP_INLINE V load_u8(const std::uint8_t* at) {
    return widen(vreinterpret_u8_u32(vdup_n_u32(read<std::uint32_t>(at))));
  }
  static KERNSTAMP_INLINE V load_u8(const std::uint8_t* at, std::int64_t count) {
    return widen(vcreate_u8(read_first(at, count)));
  }
  static KERNSTAMP_INLINE V load_u16(const std::uint8_t* at) {
    return vmovl_u16(read<uint16x4_t>(at));
  }
  static KERNSTAMP_INLINE V load_u16(const std::uint8_t* at, std::int64_t count) {
    return vmovl_u16(vcreate_u16(read_first(at, 2 * count)));
  }
  static KERNSTAMP_INLINE void store_u16(void* at, V value) { write(at, vmovn_u32(value)); }

 private:
  static KERNSTAMP_INLINE V widen(uint8x8_t bytes) {
    return vmovl_u16(vget_low_u16(vmovl_u8(bytes)));
  }
};

template <>
struct Lanes<float> : NeonReals<float, uint32x4_t> {
  static KERNSTAMP_INLINE V abs(V value) { return vabsq_f32(value); }
  static KERNSTAMP_INLINE V sqrt(V value) { return vsqrtq_f32(value); }
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) {
    return vaddvq_u32(mask & Mask{1, 2, 4, 8});
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) { return vfmaq_f32(to, a, b); }
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) { return vfmsq_f32(from, a, b); }

  static constexpr int kChunk = 4;
  static KERNSTAMP_INLINE void load_chunk(const float* at, const std::int64_t* lanes, V* to,
                                          std::int64_t step) {
    transpose(load(at), load(at + lanes[1]), load(at + lanes[2]), load(at + lanes[3]), to, step);
  }
  static KERNSTAMP_INLINE void store_chunk(float* at, const std::int64_t* lanes, const V* from,
                                           std::int64_t step) {
    V rows[4];
    transpose(from[0], from[step], from[2 * step], from[3 * step], rows, 1);
    for (int i = 0; i < 4; ++i) store(at + lanes[i], rows[i]);
  }

  using NeonReals::load;
  static KERNSTAMP_INLINE V load(const std::uint8_t* at, std::int64_t count) {
    if (count == 1) return V{read<float>(at), 0, 0, 0};
    return vcombine_f32(read<float32x2_t>(at), float32x2_t{count > 2 ? read<float>(at + 8) : 0, 0});
  }
  using NeonReals::store;
  static KERNSTAMP_INLINE void store(float* at, V value, std::int64_t count) {
    if (count == 1) return write(at, value[0]);
    write(at, vget_low_f32(value));
    if (count > 2) write(at + 2, value[2]);
  }

  static KERNSTAMP_INLINE V load_f16(const std::uint8_t* at) {
    return vcvt_f32_f16(read<float16x4_t>(at));
  }
  static KERNSTAMP_INLINE V load_f16(const std::uint8_t* at, std::int64_t count) {
    return vcvt_f32_f16(vcreate_f16(read_first(at, 2 * count)));
  }
  // This follows the thread's rounding mode, as all of the arithmetic does.
  static KERNSTAMP_INLINE void store_f16(void* at, V value) { write(at, vcvt_f16_f32(value)); }
  static KERNSTAMP_INLINE V splat_f16_pair(const std::uint8_t* at) {
    return vcvt_f32_f16(vreinterpret_f16_u32(vdup_n_u32(read<std::uint32_t>(at))));
  }
  static KERNSTAMP_INLINE V convert(Lanes<std::uint32_t>::V value) { return vcvtq_f32_u32(value); }

  // Each byte of the floats is looked up apart, and then they are interleaved.
  template <class Table>
  static KERNSTAMP_INLINE Run look_up_nibbles(const std::uint8_t* at, std::int64_t count) {
    uint8x16_t bytes{};
    __builtin_memcpy(&bytes, at, count);
    Run run;
    for (int half = 0; half < 2; ++half) {
      const uint8x16_t codes = half == 0 ? bytes & 15 : bytes >> 4;
      const auto plane = [&](const auto& of) { return vqtbl1q_u8(vld1q_u8(of.bytes), codes); };
      const uint8x16x2_t lower = vzipq_u8(plane(kBytePlane<Table, 0>), plane(kBytePlane<Table, 1>));
      const uint8x16x2_t upper = vzipq_u8(plane(kBytePlane<Table, 2>), plane(kBytePlane<Table, 3>));
      for (int i = 0; i < 2; ++i) {
        const uint16x8x2_t floats = vzipq_u16(uint16x8_t(lower.val[i]), uint16x8_t(upper.val[i]));
        run.of[4 * half + 2 * i] = V(floats.val[0]);
        run.of[4 * half + 2 * i + 1] = V(floats.val[1]);
      }
    }
    return run;
  }

  static KERNSTAMP_INLINE V even_lanes(V value) { return vtrn1q_f32(value, value); }
  static KERNSTAMP_INLINE V odd_lanes(V value) { return vtrn2q_f32(value, value); }
  static KERNSTAMP_INLINE void zip(V& a, V& b) {
    const V first = vzip1q_f32(a, b);
    b = vzip2q_f32(a, b);
    a = first;
  }

  // NEON's own maximum would take +0 over -0, where the other targets take b.
  static KERNSTAMP_INLINE V max_or_nan(V a, V b) { return select(equal(a, b), b, vmaxq_f32(a, b)); }
  static KERNSTAMP_INLINE V opaque(V value) {
    __asm__("" : "+w"(value));
    return value;
  }

 private:
  static KERNSTAMP_INLINE void transpose(V a, V b, V c, V d, V* to, std::int64_t step) {
    zip(a, c);
    zip(b, d);
    zip(a, b);
    zip(c, d);
    to[0] = a;
    to[step] = b;
    to[2 * step] = c;
    to[3 * step] = d;
  }
};

template <>
struct Lanes<double> : NeonReals<double, uint64x2_t> {
  static KERNSTAMP_INLINE V abs(V value) { return vabsq_f64(value); }
  static KERNSTAMP_INLINE V sqrt(V value) { return vsqrtq_f64(value); }
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) {
    return static_cast<unsigned>(vaddvq_u64(mask & Mask{1, 2}));
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) { return vfmaq_f64(to, a, b); }
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) { return vfmsq_f64(from, a, b); }

  static constexpr int kChunk = 2;
  static KERNSTAMP_INLINE void load_chunk(const double* at, const std::int64_t* lanes, V* to,
                                          std::int64_t step) {
    const V first = load(at);
    const V second = load(at + lanes[1]);
    to[0] = vzip1q_f64(first, second);
    to[step] = vzip2q_f64(first, second);
  }
  static KERNSTAMP_INLINE void store_chunk(double* at, const std::int64_t* lanes, const V* from,
                                           std::int64_t step) {
    store(at, vzip1q_f64(from[0], from[step]));
    store(at + lanes[1], vzip2q_f64(from[0], from[step]));
  }
};

}  // namespace
}  // namespace kernstamp::simd
