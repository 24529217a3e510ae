// Stands in for the header of the same name, after the PTX ISA's account of these instructions.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace emulation {

// The operands of mma.m16n8k32, with b transposed.
struct Operands {
  std::int16_t a[16][32];
  std::int16_t b[8][32];
};

struct Copy {
  uint4* to;
  const uint4* from;
  std::int64_t group;
};

struct Lane {
  unsigned products = 0;
  std::int64_t groups = 0;
  std::vector<Copy> copies;
};

inline std::array<Lane, 1024> lanes;
// Two for each warp, since one lane starts the next product before another has ended this one.
inline Operands operands[32][2];

}  // namespace emulation

namespace kernstamp::lwe::detail::gpu {

// Aborts where a GPU's sum would wrap.
template <bool kSigned>
[[gnu::noinline]] void multiply_add(int (&sums)[4], const uint4& a, const uint2& b) {
  const unsigned group = threadIdx.x % 32 >> 2;
  const unsigned in_group = threadIdx.x % 4;
  auto& shared =
      emulation::operands[threadIdx.x / 32][emulation::lanes[threadIdx.x].products++ % 2];
  const auto a_elements = std::bit_cast<std::array<std::uint8_t, 16>>(a);
  const auto b_elements = std::bit_cast<std::array<std::uint8_t, 8>>(b);
#pragma GCC unroll 16
  for (unsigned i = 0; i < 16; ++i) {
    const unsigned row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
    const unsigned column = in_group * 4 + (i & 3) + (i >= 8 ? 16 : 0);
    const int wrap = kSigned && a_elements[i] >= 128 ? 256 : 0;
    shared.a[row][column] = static_cast<std::int16_t>(a_elements[i] - wrap);
  }
#pragma GCC unroll 8
  for (unsigned i = 0; i < 8; ++i) {
    shared.b[group][in_group * 4 + (i & 3) + (i >= 4 ? 16 : 0)] = b_elements[i];
  }
  __syncwarp();
#pragma GCC unroll 4
  for (unsigned i = 0; i < 4; ++i) {
    const std::int16_t* row = shared.a[i < 2 ? group : group + 8];
    const std::int16_t* column = shared.b[in_group * 2 + (i & 1)];
    int product = 0;
#pragma GCC unroll 1
    for (int k = 0; k < 32; ++k) product += row[k] * column[k];
    if (__builtin_add_overflow(sums[i], product, &sums[i])) {
      std::fputs("a tensor-core sum overflowed\n", stderr);
      std::abort();
    }
  }
}

// The target is spoilt at once and filled as late as may be, so a missing wait or barrier shows.
inline void start_copy(uint4* to, const uint4* from) {
  emulation::require_alignment(to, sizeof(uint4));
  emulation::Lane& lane = emulation::lanes[threadIdx.x];
  *to = {0x5A5A5A5A, 0x5A5A5A5A, 0x5A5A5A5A, 0x5A5A5A5A};
  lane.copies.push_back({to, from, lane.groups});
}

inline void commit_copies() { ++emulation::lanes[threadIdx.x].groups; }

template <int kPending>
void await_copies() {
  emulation::Lane& lane = emulation::lanes[threadIdx.x];
  std::erase_if(lane.copies, [&](const emulation::Copy& copy) {
    if (copy.group >= lane.groups - kPending) return false;
    *copy.to = __ldg(copy.from);
    return true;
  });
}

}  // namespace kernstamp::lwe::detail::gpu
