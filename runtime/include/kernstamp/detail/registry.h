// Registration and kernel choice, for families and generated packs.
#pragma once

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

// All that the core knows of an accelerator.
class Device {
 public:
  virtual ~Device() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  // Its kind, which is the same on any machine.
  [[nodiscard]] virtual std::string model() const { return name(); }
  // Makes a kernel ready to launch, so that `run` never has to.
  virtual Status load(const Kernel& kernel) = 0;
};

// What the CPU offers, after KERNSTAMP_TARGET.
struct Cpu {
  Target best = Target::scalar;
  std::string limit;  // why `best` is no better; empty when nothing holds it back
  Status status;      // an unknown value of KERNSTAMP_TARGET
};

struct ContextState {
  Cpu cpu;
  std::shared_ptr<Device> device;  // null on the CPU
  Place place = kHost;
  std::string trace_path;  // empty for no trace

  mutable std::mutex mutex;
  std::vector<const Pack*> packs;
  std::map<std::pair<std::string, bool>, std::shared_ptr<Trace>> traces;

  // What a manifest's `device` is compared with.
  [[nodiscard]] std::string model() const;
  [[nodiscard]] bool runs(Target target) const;
  [[nodiscard]] std::vector<const Pack*> snapshot() const;
};

struct ContextAccess {
  static Context make(std::shared_ptr<Device> device);
  static ContextState& state(const Context& context) { return *context.state_; }
};

// The pack must outlive the context. Adding one twice changes nothing. One that another version of
// kernstamp made is `unavailable`, since it would outrank kernels that have been mended since.
Status add_pack(const Context& context, const Pack& pack);

struct ProblemAxis {
  const char* axis;
  std::string value;
};

// Picks from the family's registered kernels. `reference` is a pack of the family's one scalar
// reference, which serves on the CPU when nothing else does.
Result<Selection> choose(const Context& context, const Pack& reference,
                         std::span<const ProblemAxis> problem, const Options& options);

// Under KERNSTAMP_TRACE, writes down the problem, and lets the selection note its calls' sizes.
void start_trace(Selection& selection, const char* family, std::span<const ProblemAxis> problem);

}  // namespace kernstamp::detail
