// How a kernel of a user's family reports a fault, on any target.
#pragma once

#include "kernstamp/detail/fault.h"

#ifdef __CUDACC__
#include "kernstamp/detail/kernel.cuh"
#endif

namespace kernstamp::detail {

// The first number is the position, and the fault with the lowest is kept. Threads may race.
KERNSTAMP_HOST_DEVICE inline void report_at(const FaultSink& sink, const Fault& fault) {
  const auto position = static_cast<std::uint64_t>(fault.numbers[0]);
#ifdef __CUDA_ARCH__
  report(sink, position, fault);
#else
  const unsigned long long mine = fault_priority(sink.sequence, position);
  while (__atomic_exchange_n(&sink.gate->lock, 1, __ATOMIC_ACQUIRE) != 0) {
  }
  if (mine > sink.gate->priority) {
    sink.gate->priority = mine;
    *sink.record = {fault, sink.describe};
  }
  __atomic_store_n(&sink.gate->lock, 0, __ATOMIC_RELEASE);
#endif
}

}  // namespace kernstamp::detail
