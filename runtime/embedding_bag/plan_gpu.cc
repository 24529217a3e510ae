// A plan's calls on a GPU. They have a file of their own so that a program which makes none does
// not link the CUDA runtime.
#include "embedding_bag/faults.h"
#include "embedding_bag/gpu.h"
#include "embedding_bag/sizes.h"
#include "embedding_bag/validate.h"

namespace kernstamp::embedding_bag {

namespace core = kernstamp::detail;

Result<std::size_t> Plan::workspace_bytes(std::size_t bags) const noexcept {
  return target() == Target::cuda ? detail::gpu_workspace_bytes(bags, problem_.dim) : 0;
}

Status Plan::run(const Args& args, const cuda::Stream& stream) const noexcept {
  KERNSTAMP_ASSIGN(core::Queue* const found, core::queue_for(selection(), stream));
  core::Queue& queue = *found;
  detail::GpuCall call{};
  KERNSTAMP_TRY(detail::make_call(problem_, args, queue.place(), call));
  selection().note([&] { return detail::sizes_of(call.bags, call.rows, call.index_count); });
  const auto& entry = *static_cast<const detail::CudaEntry*>(selection().entry);
  const detail::GpuWork work{
      entry.tiling(call),
      call.dim,
      call.bag_size,
      detail::describe,
      [](const void* own, const detail::GpuCall& whole, const core::Launch& launch) {
        return static_cast<const detail::CudaEntry*>(own)->pool(whole, launch);
      },
      &entry};
  return detail::run_on_gpu(queue, work, args, call);
}

}  // namespace kernstamp::embedding_bag
