// A Queue is the state behind a cuda::Stream, and families launch through it.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "kernstamp/cuda.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/fault.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/detail/workspace.h"

namespace kernstamp::detail {

class Gpu;

// This says whether .cu sources were built. Guard calls into them with `if constexpr`.
#ifdef KERNSTAMP_HAS_CUDA  // A program that only includes the headers need not define it.
inline constexpr bool kHasCuda = KERNSTAMP_HAS_CUDA != 0;
#endif

class Queue {
 public:
  // Creates a stream, unless `borrowed` is one.
  static Result<std::shared_ptr<Queue>> make(const Context& context, CUstream_st* borrowed);

  Queue(const Context& context, Gpu& gpu);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  [[nodiscard]] const Context& context() const noexcept { return context_; }
  [[nodiscard]] Gpu& gpu() const noexcept { return gpu_; }
  [[nodiscard]] Place place() const noexcept { return ContextAccess::state(context_).place; }
  [[nodiscard]] CUstream_st* native() const noexcept { return native_; }

  // Calls `body(const Launch&)`, which returns a cudaError_t, with the device current. `describe`
  // words any fault that its kernels report, and may be null if they report none.
  template <class Body>
  Status launch(DescribeFault describe, const Body& body) noexcept {
    const auto call = [](const void* erased, const Launch& launch) -> int {
      return (*static_cast<const Body*>(erased))(launch);
    };
    return launch_erased(describe, call, &body);
  }

  // Calls `use` with what `lay_out(Arena&)` makes of `given`, or of memory from the pool.
  template <class LayOut, class Use>
  Status with_workspace(View<std::byte> given, const LayOut& lay_out, const Use& use) noexcept {
    Workspace workspace(this);
    KERNSTAMP_ASSIGN(const auto& parts, workspace.divide(given, lay_out));
    return use(parts);
  }

  // The next launch gets the stream's own counters, unless it could overlap another, as a graph may
  // run on any stream. Then it gets `spare`, which has ArrivalCounters::kCount and is cleared.
  Result<ArrivalCounters> take_arrival_counters(unsigned long long* spare) noexcept;

  Status zero(void* memory, std::size_t bytes) noexcept;

  Status synchronize() noexcept;

  // This is set by an owner who is sure to raise a fault before any result is returned.
  bool raises_faults = false;

  // This counts from 0 again whenever a fault is taken or looked for.
  [[nodiscard]] std::uint64_t launches() const noexcept { return faults_.sequence; }
  // Waits only for `last`, which was recorded after the last launch, and not for others' later work
  // on the stream. If there is a fault, `launch` becomes the number of the one that found it.
  Status synchronize(const cuda::Event& last, std::uint64_t& launch) noexcept;

  // From now on synchronize() also reports the faults of `other`, whose work this queue waits for.
  void adopt_faults_of(const std::shared_ptr<Queue>& other);

 private:
  Status launch_erased(DescribeFault describe, int (*call)(const void*, const Launch&),
                       const void* body) noexcept;
  Status take_fault() noexcept;

  Context context_;
  Gpu& gpu_;
  CUstream_st* native_ = nullptr;
  bool owned_ = false;
  FaultSink faults_{};
  ArrivalCounters arrivals_{};
  std::vector<std::shared_ptr<Queue>> adopted_;
  std::atomic<const Queue*> adopter_ = nullptr;  // the latest, which alone takes our faults
};

struct StreamAccess {
  // The pointer is null once the stream was moved from.
  static const std::shared_ptr<Queue>& queue(const cuda::Stream& stream) noexcept {
    return stream.queue_;
  }
};

// A plan may run only on a live stream of its own context.
Result<Queue*> queue_for(Place plan, const cuda::Stream& stream) noexcept;
inline Result<Queue*> queue_for(const Selection& plan, const cuda::Stream& stream) noexcept {
  return queue_for(ContextAccess::state(plan.context).place, stream);
}

}  // namespace kernstamp::detail
