// CUDA C++ lacks these instructions: the int8 tensor-core product, and asynchronous copies.
#pragma once

#include <cuda_runtime.h>

namespace kernstamp::lwe::detail::gpu {
namespace {

// sums (16 x 8) += a (16 x 32 bytes) times b (32 x 8 unsigned bytes), by a whole warp. Lane
// 4 * g + t holds depths 4t to 4t + 3 in a.x, a.y and b.x, and those 16 further in a.z, a.w and
// b.y. a.x and a.z are of row g, a.y and a.w of row g + 8, and b is of column g. Its sums are
// columns 2t and 2t + 1 of row g, and then of row g + 8.
template <bool kSigned>
__device__ __forceinline__ void multiply_add(int (&sums)[4], const uint4& a, const uint2& b) {
#if __CUDA_ARCH__ >= 800
#define KERNSTAMP_LWE_MMA(type)                                                 \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type                             \
      ".u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])              \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
#else
#define KERNSTAMP_LWE_QUARTER(type, row, left, right)                                        \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".u8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(sums[row]), "+r"(sums[(row) + 1])                                               \
      : "r"(left), "r"(right))
#define KERNSTAMP_LWE_MMA(type)             \
  KERNSTAMP_LWE_QUARTER(type, 0, a.x, b.x); \
  KERNSTAMP_LWE_QUARTER(type, 2, a.y, b.x); \
  KERNSTAMP_LWE_QUARTER(type, 0, a.z, b.y); \
  KERNSTAMP_LWE_QUARTER(type, 2, a.w, b.y)
#endif
#ifdef __CUDA_ARCH__
  if constexpr (kSigned) {
    KERNSTAMP_LWE_MMA("s8");
  } else {
    KERNSTAMP_LWE_MMA("u8");
  }
#endif
#undef KERNSTAMP_LWE_MMA
#undef KERNSTAMP_LWE_QUARTER
}

// Copies from global to shared memory. Before sm_80 it is an ordinary copy.
__device__ __forceinline__ void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))),
                 "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  *to = *from;
#endif
}

// Closes a group of this thread's copies, which may be empty.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest kPending groups.
template <int kPending>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
#endif
}

}  // namespace
}  // namespace kernstamp::lwe::detail::gpu
