// What the lanes of a warp do together. All 32 must call each of these.
#pragma once

#include <cstdint>

#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::training::detail {
namespace {

constexpr int kLanes = 32;
constexpr unsigned kAllLanes = ~0U;

__device__ inline int lane_number() { return static_cast<int>(threadIdx.x) % kLanes; }

// Counts the lanes before this one that have their bit set.
__device__ inline int count_before(unsigned lanes) {
  return __popc(lanes & ((1U << lane_number()) - 1));
}

// Adds up the lanes that differ in the bits from `first` up to `end`, which are powers of two.
template <class T>
__device__ __forceinline__ T add_lanes(T value, int first, int end) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const T other = __shfl_xor_sync(kAllLanes, value, distance);
    if (distance >= first && distance < end) value += other;
  }
  return value;
}

// Adds up the values of this lane and of those before it.
__device__ inline std::uint32_t running_sum(std::uint32_t value) {
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const std::uint32_t earlier = __shfl_sync(kAllLanes, value, (lane_number() - distance) & 31);
    value += lane_number() >= distance ? earlier : 0;
  }
  return value;
}

// Counts the numbers from 0 up for which `holds` is true. It must be false from some number on.
// Each step asks about 32 of them, which lie 2^shift apart. `shift` begins as a multiple of 5.
template <class Holds>
__device__ __forceinline__ std::uint32_t count_while(const Holds& holds, int shift = 0) {
  std::uint64_t count = 0;
  for (bool widens = true; shift >= 0; shift += widens ? 5 : -5) {
    const std::uint64_t asked = count + ((lane_number() + std::uint64_t{1}) << shift) - 1;
    const int found = __popc(__ballot_sync(kAllLanes, holds(asked)));
    count += static_cast<std::uint64_t>(found) << shift;
    widens = widens && found == kLanes;
  }
  return static_cast<std::uint32_t>(count);
}

// This `shift` lets count_while() narrow down from `limit` at once.
inline int shift_for(std::uint64_t limit) {
  int shift = 0;
  while (limit >> shift >= kLanes) shift += 5;
  return shift;
}

inline std::int64_t blocks_for(std::int64_t items, std::int64_t in_a_block) {
  return items > 0 ? (items + in_a_block - 1) / in_a_block : 1;
}

}  // namespace
}  // namespace kernstamp::training::detail
