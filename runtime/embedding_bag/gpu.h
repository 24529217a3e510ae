// What calls on one table and on a group share on a GPU: workspace, lengths and long bags.
#pragma once

#include "kernstamp/detail/embedding_bag/gpu_call.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

// The pooling kernel of one call.
struct GpuWork {
  Tiling tiling;             // in a group, the most of any feature
  std::int64_t widest_dim;   // the same
  std::int64_t longest_bag;  // where the bags have fixed sizes; else 0
  kernstamp::detail::DescribeFault describe;
  // Returns a cudaError_t.
  int (*pool)(const void* own, const GpuCall& call, const Launch& launch);
  const void* own;
};

inline GpuWork work_of(const CudaEntry& entry, const Call& call,
                       kernstamp::detail::DescribeFault describe) {
  const auto pool = [](const void* own, const GpuCall& whole, const Launch& launch) {
    return static_cast<const CudaEntry*>(own)->pool(whole, launch);
  };
  return {entry.tiling(call), call.dim, call.bag_size, describe, pool, &entry};
}

// Loads the kernels that every call may need. Does nothing on the CPU.
Status load_helpers(const Context& context);

Result<std::size_t> gpu_workspace_bytes(std::size_t lengths, std::int64_t widest_dim) noexcept;

// `call` is what validation made of `args`.
Status run_on_gpu(kernstamp::detail::Queue& queue, const GpuWork& work, const Args& args,
                  GpuCall& call) noexcept;

}  // namespace kernstamp::embedding_bag::detail
