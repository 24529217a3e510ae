#include <array>
#include <cstdlib>
#include <cstring>
#include <string>

#include "kernstamp/detail/skeleton.h"
#include "kernstamp/lwe.h"
#include "lwe/cpu.h"
#include "lwe/gpu.h"
#include "lwe/indices.h"
#include "lwe/reference.h"
#include "lwe/validate.h"

namespace kernstamp::lwe {
namespace {

namespace core = kernstamp::detail;
using detail::Access;

const char* words_axis(const Problem& problem) {
  return problem.input_bits == 32 ? "u32" : problem.output_bits == 32 ? "u64_u32" : "u64";
}

template <Work W>
View<std::byte> workspace_of(const W& work) {
  if constexpr (std::same_as<W, Expand>) {
    return {};
  } else {
    return work.workspace;
  }
}

template <Work W>
struct Steps {
  using Call = detail::Call;

  const Problem& problem;
  const W& work;
  int threads = 1;

  Status prepare(core::Place place, Call& call) const {
    if (threads != 1) KERNSTAMP_TRY(detail::check_threads(threads));
    KERNSTAMP_ASSIGN(call, detail::make_call(problem, work, place));
    return {};
  }

  [[nodiscard]] Sizes sizes(const Call& call) const {
    return {static_cast<std::uint64_t>(call.count), problem.input_dimension,
            problem.levels == 0 ? 0 : problem.output_dimension};
  }

  Status on_cpu(const core::Selection& plan, const Call& call) const {
    if (call.count == 0) return {};
    const core::Fault fault = detail::find_index_fault(call);
    if (fault.kind != detail::kNoFault) return detail::describe(fault);
    return detail::run_on_cpu(plan.entry_as<detail::CpuEntry>(), call, threads);
  }

  Status on_gpu(const core::Selection& plan, const Call& call, core::Queue& queue) const {
    return detail::run_on_gpu({plan.entry_as<detail::CudaEntry>(), problem, call}, queue,
                              workspace_of(work));
  }
};

template <Work W>
struct SplitSteps : Steps<W> {
  const cuda::Stream& origin;
  const cuda::StreamSet& streams;

  Status on_gpu(const core::Selection& plan, const detail::Call& call, core::Queue& queue) const {
    if (!workspace_of(this->work).empty()) {
      return core::refuse("workspace", "the streams of a set take theirs from the pool");
    }
    return detail::run_on_streams({plan.entry_as<detail::CudaEntry>(), this->problem, call}, queue,
                                  origin, streams);
  }
};

}  // namespace

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_ASSIGN(const Problem& settled, detail::settle(problem));
  const std::array<core::ProblemAxis, 3> axes = {{{"words", words_axis(settled)},
                                                  {"base_log", std::to_string(problem.base_log)},
                                                  {"levels", std::to_string(problem.levels)}}};
  Options own = options;
  own.typical = {options.typical.batch, problem.input_dimension, problem.output_dimension};
  KERNSTAMP_ASSIGN(core::Selection selection, core::select(context, detail::kReference, axes, own));
  if (selection.target == Target::cuda) KERNSTAMP_TRY(detail::check_workspace_cap(settled));
  return Plan(std::move(selection), settled);
}

std::size_t Plan::key_bytes() const noexcept {
  if (target() == Target::cuda) return detail::gpu_key_bytes(detail::shape_of(problem_));
  return detail::plain_key_words(problem_) * (problem_.output_bits / 8);
}

Result<std::size_t> Plan::workspace_bytes(std::size_t count,
                                          std::size_t indexed_rows) const noexcept {
  return target() == Target::cuda ? detail::gpu_workspace_bytes(problem_, count, indexed_rows) : 0;
}

// The CPU's kernels pack the key as they read it, so its layout is the plain one.
Result<Key> Plan::prepare(ConstWords key) const {
  if (target() == Target::cuda) {
    return Status(Code::invalid_argument, "the plan runs on a GPU, so prepare needs a stream")
        .blame("stream");
  }
  const core::Extent& plain = Access::extent(key);
  KERNSTAMP_TRY(detail::check_plain_key(problem_, plain, core::kHost));
  const std::shared_ptr<void> memory(std::malloc(key_bytes()), std::free);
  if (!memory) {
    return Status(Code::out_of_memory, "there is no room for a key of {bytes} bytes", key_bytes());
  }
  std::memcpy(memory.get(), plain.data, key_bytes());
  return Access::key({memory, key_bytes(), core::kHost}, problem_);
}

Result<Key> Plan::prepare(ConstWords key, const cuda::Stream& stream) const {
  KERNSTAMP_ASSIGN(core::Queue* const queue, core::queue_for(selection(), stream));
  const core::Extent& plain = Access::extent(key);
  KERNSTAMP_TRY(detail::check_plain_key(problem_, plain, queue->place()));
  KERNSTAMP_ASSIGN(core::Block block, core::allocate_on(stream, key_bytes(), 1));
  KERNSTAMP_TRY(queue->launch(nullptr, [&](const core::Launch& launch) {
    return selection().entry_as<detail::CudaEntry>().prepare(detail::shape_of(problem_), plain.data,
                                                             block.memory.get(), launch);
  }));
  return Access::key(std::move(block), problem_);
}

template <Work W>
Status Plan::run(const W& work, int threads) const noexcept {
  return core::run_steps(selection(), Steps<W>{problem_, work, threads});
}

template <Work W>
Status Plan::run(const W& work, const cuda::Stream& stream) const noexcept {
  return core::run_steps(selection(), Steps<W>{problem_, work}, stream);
}

template <Work W>
Status Plan::run(const W& work, const cuda::Stream& origin, const cuda::StreamSet& streams) const {
  return core::run_steps(selection(), SplitSteps<W>{{problem_, work}, origin, streams}, origin);
}

template Status Plan::run(const Expand&, int) const noexcept;
template Status Plan::run(const Keyswitch&, int) const noexcept;
template Status Plan::run(const Rerandomize&, int) const noexcept;
template Status Plan::run(const Expand&, const cuda::Stream&) const noexcept;
template Status Plan::run(const Keyswitch&, const cuda::Stream&) const noexcept;
template Status Plan::run(const Rerandomize&, const cuda::Stream&) const noexcept;
template Status Plan::run(const Expand&, const cuda::Stream&, const cuda::StreamSet&) const;
template Status Plan::run(const Keyswitch&, const cuda::Stream&, const cuda::StreamSet&) const;
template Status Plan::run(const Rerandomize&, const cuda::Stream&, const cuda::StreamSet&) const;

}  // namespace kernstamp::lwe
