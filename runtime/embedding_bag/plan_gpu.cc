// A plan's calls on a GPU. They have a file of their own so that a program which makes none does
// not link the CUDA runtime.
#include "embedding_bag/faults.h"
#include "embedding_bag/gpu.h"
#include "embedding_bag/steps.h"

namespace kernstamp::embedding_bag {
namespace {

namespace core = kernstamp::detail;

struct GpuSteps : detail::CommonSteps {
  using Call = detail::GpuCall;

  Status on_gpu(const core::Selection& plan, Call& call, core::Queue& queue) const {
    const auto& entry = plan.entry_as<detail::CudaEntry>();
    const auto pool = [](const void* own, const Call& whole, const core::Launch& launch) {
      return static_cast<const detail::CudaEntry*>(own)->pool(whole, launch);
    };
    const detail::GpuWork work{entry.tiling(call), call.dim, call.bag_size,
                               detail::describe,   pool,     &entry};
    return detail::run_on_gpu(queue, work, args, call);
  }
};

}  // namespace

Result<std::size_t> Plan::workspace_bytes(std::size_t bags) const noexcept {
  return target() == Target::cuda ? detail::gpu_workspace_bytes(bags, problem_.dim) : 0;
}

Status Plan::run(const Args& args, const cuda::Stream& stream) const noexcept {
  return core::run_steps(selection(), GpuSteps{{problem_, args}}, stream);
}

}  // namespace kernstamp::embedding_bag
