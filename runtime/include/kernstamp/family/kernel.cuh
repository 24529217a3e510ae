// For the CUDA template of a family of your own.
#pragma once

#include "kernstamp/detail/entry.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp {
namespace family {

// Has the `stream` to queue on, and the number of `multiprocessors`. The device is current.
using Launch = detail::Launch;

// Queues a kernel, unless there are no blocks.
template <class... Parameters, class... Arguments>
static cudaError_t launch(const Launch& on, void (*kernel)(Parameters...), std::int64_t blocks,
                          int threads, const Arguments&... arguments) {
  if (blocks == 0) return cudaSuccess;
  return detail::launch_kernel(kernel, blocks, threads, on, arguments...);
}

}  // namespace family

namespace detail {

// The argument is kRun again, from which its Call is deduced.
template <auto kRun, class Call>
static constexpr DeviceEntry<Call> device_entry(cudaError_t (*)(const Call&, const Launch&)) {
  return {.run = [](const Call& call, const Launch& launch) -> int { return kRun(call, launch); }};
}

}  // namespace detail
}  // namespace kernstamp
