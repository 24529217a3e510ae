// Registration and kernel choice, for families and generated packs.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernstamp/context.h"
#include "kernstamp/detail/descriptor.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::detail {

// The core knows no more of an accelerator than this.
class Device {
 public:
  virtual ~Device() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  // A model has the same name on any machine.
  [[nodiscard]] virtual std::string model() const { return name(); }
  // This makes a kernel ready to launch, so that `run` never has to.
  virtual Status load(const Kernel& kernel) = 0;
};

inline const TargetRecord& record_of(Target target) {
  return kTargets[static_cast<std::size_t>(target)];
}

// The CPU offers this, after KERNSTAMP_TARGET.
struct Cpu {
  Features features = 0;
  std::array<std::string, std::size(kTargets)> obstacles;  // A target that can run has none.
  Target best = Target::scalar;                            // No target of a higher rank is used.
  std::string limit;  // This says why no vector target runs, and is empty if one does.
  Status status;      // An unknown value of KERNSTAMP_TARGET is an error.
};

struct ContextState {
  Cpu cpu;
  std::shared_ptr<Device> device;  // null on the CPU
  Place place = kHost;
  std::string trace_path;  // empty for no trace

  mutable std::mutex mutex;
  std::vector<const Pack*> packs;
  std::map<std::pair<std::string, bool>, std::shared_ptr<Trace>> traces;

  // A manifest's `device` is compared with this.
  [[nodiscard]] std::string model() const;
  [[nodiscard]] bool runs(Target target) const;
  [[nodiscard]] bool runs(const Kernel& kernel) const;
  // This says why a target does not run.
  [[nodiscard]] std::string obstacle(Target target) const;
  // This refuses a kernel that does not run, and says why.
  [[nodiscard]] Status check(const Kernel& kernel) const;
  [[nodiscard]] std::vector<const Pack*> snapshot() const;
};

struct ContextAccess {
  static Context make(std::shared_ptr<Device> device);
  static ContextState& state(const Context& context) { return *context.state_; }
};

// The pack must outlive the context, or the process if it declares formats. Adding one twice
// changes nothing. One that another version of kernstamp made is `unavailable`, since it would
// outrank kernels that have been mended since.
Status add_pack(const Context& context, const Pack& pack);

struct ProblemAxis {
  const char* axis;
  std::string value;
  const char* spelling = nullptr;  // as TOML, where a manifest needs more than the value
};

// This is a pack of a family's one scalar reference, which serves on the CPU when nothing else
// does. A family that has no reference gives no kernel's name.
class Reference : public Pack {
 public:
  constexpr explicit Reference(const char* of_family, const char* kernel_name = nullptr,
                               const void* entry = nullptr, std::span<const AxisValue> axes = {})
      : Pack{kPackVersion, "reference", of_family, &kernel_, kernel_name != nullptr ? 1U : 0U},
        code_{entry},
        kernel_{kernel_name, Target::scalar, axes.data(), axes.size(), &code_} {}
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference() = default;

 private:
  KernelCode code_;
  Kernel kernel_;
};

// How well a kernel suits a problem.
struct Fit {
  bool serves = false;
  std::ptrdiff_t open = 0;   // the parts of the problem that it has no specialisation for
  std::ptrdiff_t spare = 0;  // its specialisations that the problem has no use for
};

// A problem that is no point on some axes judges the kernels itself.
struct Requirement {
  std::function<Fit(const Kernel&)> fit;
  std::string description;
  // This says what a kernel that does not serve is made for.
  std::function<std::string(const Kernel&)> made_for;
};

// These pick from the family's registered kernels, and its reference.
Result<Selection> choose(const Context& context, const Pack& reference, const Requirement& problem,
                         const Options& options);
Result<Selection> choose(const Context& context, const Pack& reference,
                         std::span<const ProblemAxis> problem, const Options& options);

// Every family plans with this. It chooses, and under KERNSTAMP_TRACE it writes down the problem
// and lets the selection note its calls' sizes.
Result<Selection> select(const Context& context, const Pack& reference,
                         std::span<const ProblemAxis> problem, const Options& options);

}  // namespace kernstamp::detail
