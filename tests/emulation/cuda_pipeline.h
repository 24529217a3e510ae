// Stands in for CUDA's header; see cuda_runtime.h. A copy lands only when its thread waits for it,
// so that a missing wait shows.
#pragma once

#include <array>
#include <vector>

#include "cuda_runtime.h"

namespace emulation {

struct PendingCopy {
  void* to;
  const void* from;
  std::size_t bytes;
};

struct Pipeline {
  std::vector<PendingCopy> copies;
  std::vector<std::size_t> batch_ends;
};

inline std::array<Pipeline, 1024> pipelines;

}  // namespace emulation

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) {
  emulation::require_alignment(to, bytes);
  emulation::require_alignment(from, bytes);
  emulation::pipelines[threadIdx.x].copies.push_back({to, from, bytes});
}

inline void __pipeline_commit() {
  auto& [copies, batch_ends] = emulation::pipelines[threadIdx.x];
  batch_ends.push_back(copies.size());
}

inline void __pipeline_wait_prior(std::size_t left) {
  auto& [copies, batch_ends] = emulation::pipelines[threadIdx.x];
  if (batch_ends.size() <= left) return;
  const std::size_t landed = batch_ends[batch_ends.size() - 1 - left];
  for (std::size_t i = 0; i < landed; ++i)
    std::memcpy(copies[i].to, copies[i].from, copies[i].bytes);
  copies.erase(copies.begin(), copies.begin() + static_cast<std::ptrdiff_t>(landed));
  batch_ends.erase(batch_ends.begin(), batch_ends.end() - static_cast<std::ptrdiff_t>(left));
  for (std::size_t& end : batch_ends) end -= landed;
}
// NOLINTEND(bugprone-reserved-identifier)
