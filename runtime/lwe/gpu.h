#pragma once

#include <cstddef>

#include "kernstamp/detail/lwe/access.h"
#include "kernstamp/detail/lwe/call.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/stream_set.h"

namespace kernstamp::lwe::detail {

std::size_t gpu_key_bytes(const Shape& shape) noexcept;

// Fails unless max_workspace_bytes leaves room for the smallest chunk.
Status check_workspace_cap(const Problem& problem) noexcept;

Result<std::size_t> gpu_workspace_bytes(const Problem& problem, std::size_t count,
                                        std::size_t indexed_rows) noexcept;

struct GpuWork {
  const CudaEntry& entry;
  const Problem& problem;
  const Call& call;
};

Status run_on_gpu(const GpuWork& work, core::Queue& queue, View<std::byte> workspace) noexcept;

// `queue` is that of `origin`.
Status run_on_streams(const GpuWork& work, core::Queue& queue, const cuda::Stream& origin,
                      const cuda::StreamSet& streams);

}  // namespace kernstamp::lwe::detail
