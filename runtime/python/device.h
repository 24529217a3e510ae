// Where a call runs: contexts, streams and cached plans.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <map>
#include <mutex>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/plan.h"

namespace kernstamp::python {

namespace nb = nanobind;

inline constexpr int kCpu = -1;

// Opened on first use, and never closed: at exit CUDA may be gone. Call with the GIL.
const Context& context_on(int device);

// A stream of torch or another library, which Python threads may share.
class Stream {
 public:
  // `owner` keeps the stream alive. Calls on one that `waits` return with their faults.
  Stream(int device, std::uintptr_t native, nb::object owner, bool waits);

  [[nodiscard]] const Context& context() const { return context_; }

  // Calls `queue(const cuda::Stream&)`, which returns a Status, without the GIL.
  template <class Queue>
  void run(const Queue& queue, bool must_wait = false) {
    const nb::gil_scoped_release unlocked;
    const std::scoped_lock lock(mutex_);
    queue(stream_).throw_if_error();
    if (waits_ || must_wait) stream_.synchronize().throw_if_error();
  }

 private:
  nb::object owner_;  // first, so that it is destroyed last
  const Context& context_;
  cuda::Stream stream_;
  bool waits_;
  std::mutex mutex_;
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
  const nb::gil_scoped_release unlocked;
  body(nullptr).throw_if_error();
}

// Guarded by the GIL. Returns a copy, which another thread's eviction cannot take away.
template <class Plan, class Key, class Make>
Plan cached(const Key& key, const Make& make) {
  constexpr std::size_t kMaxPlans = 4096;
  static auto& plans = *new std::map<Key, Plan>;
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  const Plan plan = make();
  if (plans.size() == kMaxPlans) plans.clear();
  plans.emplace(key, plan);
  return plan;
}

// The kernel, its target, the kind of choice, and the reason.
nb::tuple describe(const detail::PlanBase& plan);

void bind_devices(nb::module_& module);

}  // namespace kernstamp::python
