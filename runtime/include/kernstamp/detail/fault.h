// How a kernel reports bad data. Kernels include this, so it is plain data.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KERNSTAMP_HOST_DEVICE __host__ __device__
#else
#define KERNSTAMP_HOST_DEVICE
#endif

struct CUstream_st;

namespace kernstamp {

class Status;

namespace detail {

// The family gives `kind` and the numbers their meaning. Kind 0 is no fault.
struct Fault {
  std::int64_t kind;
  std::int64_t numbers[4];
};

using DescribeFault = Status (*)(const Fault&);

// In pinned host memory, so that synchronising costs no copy.
struct FaultRecord {
  Fault fault;
  DescribeFault describe;  // null while there is no fault
};

// In device memory, where atomics are quick. All zeros while there is no fault.
struct FaultGate {
  unsigned long long priority;
  int lock;
};

struct FaultSink {
  FaultGate* gate;
  FaultRecord* record;
  DescribeFault describe;
  std::uint64_t sequence;  // launches on this stream since it was last synchronised
};

inline constexpr int kFaultRankBits = 40;

// The fault of the earliest launch wins, and within it that of the lowest rank, so the report does
// not depend on how the GPU schedules its threads. Never 0.
KERNSTAMP_HOST_DEVICE static inline std::uint64_t fault_priority(std::uint64_t sequence,
                                                                 std::uint64_t rank) {
  constexpr std::uint64_t kLastRank = (std::uint64_t{1} << kFaultRankBits) - 2;
  constexpr std::uint64_t kLastSequence = UINT64_MAX >> kFaultRankBits;
  return ~((sequence < kLastSequence ? sequence : kLastSequence) << kFaultRankBits |
           (rank < kLastRank ? rank : kLastRank));
}

// Counters for one launch, by which its warps learn who arrives last. Each is at most `zero` when
// the launch begins, so a warp raises it to that before it counts, and none need be cleared.
struct ArrivalCounters {
  static constexpr int kCount = 8192;
  static constexpr unsigned long long kRoom = 1 << 16;  // what one launch may add to a counter

  unsigned long long* counters;
  unsigned long long zero;
};

// What a CUDA kernel's host side is given. The device is already current.
struct Launch {
  CUstream_st* stream;
  FaultSink faults;
  int multiprocessors;
};

}  // namespace detail
}  // namespace kernstamp
