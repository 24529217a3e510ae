// Where plans run, and which kernels they may choose from.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernstamp/status.h"
#include "kernstamp/targets.h"

namespace kernstamp {

namespace detail {
struct ContextState;
struct ContextAccess;
}  // namespace detail

const char* to_string(Target target);

struct KernelInfo {
  std::string name;
  std::string family;
  std::string pack;
  Target target = Target::scalar;
  // The problem axes, such as {"dim", "64"}. The value "any" matches every problem.
  std::vector<std::pair<std::string, std::string>> axes;
  bool runs_here = false;
};

// A handle: copies share one set of kernels, and may be used from any thread.
class Context {
 public:
  // This machine's CPU, capped by KERNSTAMP_TARGET as it is now. See cuda::open for a GPU.
  Context();

  // Moving copies, so that no handle is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  // "CPU with avx2", say, or "GPU 0 (NVIDIA H100 80GB HBM3, sm_90)".
  [[nodiscard]] std::string name() const;

  // Every registered kernel, in order of registration.
  [[nodiscard]] std::vector<KernelInfo> kernels() const;

 private:
  friend struct detail::ContextAccess;
  explicit Context(std::shared_ptr<detail::ContextState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::ContextState> state_;
};

}  // namespace kernstamp
