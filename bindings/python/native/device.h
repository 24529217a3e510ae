// Contexts, streams and cached plans decide where a call runs.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/interrupt.h"
#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/plan.h"

namespace kernstamp::python {

namespace nb = nanobind;

inline constexpr int kCpu = -1;

// Releases the GIL. Before 3.14, Python ends a daemon thread that takes it back during exit by
// unwinding its stack, which would abort the process. This parks the thread, as 3.14 does.
class Unlocked final : detail::Interrupt {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  bool should_stop() noexcept override;

  PyThreadState* state_ = PyEval_SaveThread();
};

// A context is opened on first use and never closed, since at exit CUDA may be gone. This needs the
// GIL.
const Context& context_on(int device);

// Every context gets the kernels of users' packs, from now on. These need the GIL.
void share_pack(const detail::Pack& pack);
void withdraw_pack(const detail::Pack& pack);
bool shares_gpu_kernels();

// Says whether a graph is being captured from this cudaStream_t. It needs the GIL.
bool is_capturing(int device, std::uintptr_t stream);

// Wraps a stream of torch or another library. Python threads may share it.
class Stream {
 public:
  // This says when a call's faults are raised.
  enum class Waits : std::uint8_t {
    never,  // but in synchronize()
    at_once,
    deferred,  // in finish_deferred()
  };

  // `owner` keeps the stream alive.
  Stream(int device, std::uintptr_t native, nb::object owner, Waits waits);

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  [[nodiscard]] const Context& context() const { return context_; }
  // A graph that holds some of its work may report faults to it at any time.
  [[nodiscard]] bool captured() const { return captured_; }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] std::uintptr_t handle() const {
    return reinterpret_cast<std::uintptr_t>(stream_.native());
  }
  [[nodiscard]] bool is_capturing() const;
  // Counts the launches whose faults have not been looked for.
  [[nodiscard]] std::uint64_t launches() const;

  // Calls `queue(const cuda::Stream&)`, which returns a Status, without the GIL.
  template <class Queue>
  void run(const Queue& queue) {
    const Unlocked unlocked;
    const std::scoped_lock lock(mutex_);
    check_capture();
    queue(stream_).throw_if_error();
    if (last_) last_->record(stream_).throw_if_error();
    detail::unless_interrupted().throw_if_error();
    if (waits_ == Waits::at_once) stream_.synchronize().throw_if_error();
  }

  // Only run() may call this. The memory is kept, since giving memory back to the pool delays the
  // stream. A graph gets none, and borrows its own.
  View<std::byte> workspace(std::size_t bytes);

  void synchronize();
  // Waits for this object's calls, and for nothing that was queued after them. If one has a fault,
  // `launch` becomes its number.
  Status finish_deferred(std::uint64_t& launch);

 private:
  void check_capture();

  nb::object owner_;
  int device_;
  const Context& context_;
  cuda::Stream stream_;
  std::optional<cuda::Buffer<std::byte>> workspace_;
  std::optional<cuda::Event> last_;  // If its waits are deferred, this follows its last call.
  Waits waits_;
  bool capturing_ = false;
  std::atomic<bool> captured_ = false;
  std::recursive_mutex mutex_;  // a signal's handler may make a call within a call
};

// In these, a null stream is the CPU.

inline const Context& context_of(const Stream* stream) {
  return stream != nullptr ? stream->context() : context_on(kCpu);
}

inline detail::Place place_of(const Context& context) {
  return detail::ContextAccess::state(context).place;
}

// Calls `body(const cuda::Stream*)`, which returns a Status, without the GIL.
template <class Body>
void run_on(Stream* stream, const Body& body) {
  if (stream != nullptr) return stream->run([&](const cuda::Stream& on) { return body(&on); });
  const Unlocked unlocked;
  body(nullptr).throw_if_error();
  detail::unless_interrupted().throw_if_error();  // it may have come as the last worker finished
}

// Runs a plan without the GIL.
template <class Plan, class... Args>
void run_plan(Stream* stream, const Plan& plan, const Args&... args) {
  run_on(stream,
         [&](const cuda::Stream* on) { return on ? plan.run(args..., *on) : plan.run(args...); });
}

template <class Owner>
nb::capsule capsule_of(std::unique_ptr<Owner> owner) {
  return {owner.release(), [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

// This counts the packs that have been shared or withdrawn. The GIL guards it.
inline std::size_t pack_changes = 0;

// Beside its problem, a plan depends on the packs, and on the call's sizes to a factor of 2.
class PlanConditions {
 public:
  explicit PlanConditions(const Sizes& sizes) : packs_(pack_changes) {
    if (packs_ != 0) sizes_ = {middle(sizes.batch), middle(sizes.rows), middle(sizes.length)};
  }

  [[nodiscard]] Sizes typical() const { return {sizes_[0], sizes_[1], sizes_[2]}; }
  auto operator<=>(const PlanConditions&) const = default;

 private:
  static std::uint64_t middle(std::uint64_t size) { return std::bit_floor(size) * 3 / 2; }

  std::size_t packs_;
  std::array<std::uint64_t, 3> sizes_ = {};
};

// The GIL guards the cache. This returns a copy, which another thread's eviction cannot take away.
template <class Plan, class Problem, class Make>
Plan cached(const Problem& problem, const Sizes& sizes, const Make& make) {
  constexpr std::size_t kMaxPlans = 4096;
  static auto& plans = *new std::map<std::pair<Problem, PlanConditions>, Plan>;
  static auto last = plans.end();  // A loop usually makes one call again and again.
  const std::pair key(problem, PlanConditions(sizes));
  if (last == plans.end() || last->first != key) last = plans.find(key);
  if (last != plans.end()) return last->second;
  const Plan plan = make(key.second.typical());
  if (plans.size() == kMaxPlans) plans.clear();
  last = plans.emplace(key, plan).first;
  return plan;
}

// Holds the kernel, its target, the kind of choice, and the reason.
using Explanation = std::tuple<std::string, std::string, std::string, std::string>;
Explanation describe(const detail::PlanBase& plan);

}  // namespace kernstamp::python
