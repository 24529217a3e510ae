// A plan's calls on a GPU. They have a file of their own so that a program which makes none does
// not link the CUDA runtime.
#include "embedding_bag/copy.h"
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
    detail::GpuWork work = detail::work_of(entry, call, detail::describe);
    if (only_copies(problem, call) && allows_loads(call, 2, 1)) {
      work.pool = [](const void*, const Call& whole, const core::Launch& launch) {
        return launch_copy(whole, launch);
      };
    }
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
