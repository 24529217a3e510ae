// What the plans of all families share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "kernstamp/context.h"

namespace kernstamp {

// How large a call is; 0 where that is not known. docs/tuning.md says what each family counts.
struct Sizes {
  std::uint64_t batch = 0;
  std::uint64_t rows = 0;
  std::uint64_t length = 0;
};

struct Options {
  // Use the kernel of this name, or fail.
  std::string kernel = {};
  // Fail where planning would fall back to an any-size kernel or the reference.
  bool require_specialised = false;
  // Picks among kernels that were tuned for different sizes. Calls of any size still run.
  Sizes typical = {};
};

enum class Choice : std::uint8_t { forced, specialised, any_size, reference, vendor };

namespace detail {

class Trace;
void note_sizes(Trace& trace, const Sizes& sizes) noexcept;

struct Selection {
  Context context;    // keeps the device open for as long as the plan lives
  const void* entry;  // the family's own table of functions
  std::string kernel;
  Target target;
  Choice choice;
  std::string reason;
  Trace* trace = nullptr;  // the context's, under KERNSTAMP_TRACE

  template <class Entry>
  [[nodiscard]] const Entry& entry_as() const noexcept {
    return *static_cast<const Entry*>(entry);
  }

  // For every call whose arguments pass. `sizes()` is not even computed unless there is a trace.
  template <class GetSizes>
  void note(const GetSizes& sizes) const noexcept {
    if (trace != nullptr) [[unlikely]]
      note_sizes(*trace, sizes());
  }
};

// Plans are immutable, cheap to copy, and may be shared between threads.
class PlanBase {
 public:
  // Moving copies, so that no plan is ever empty.
  PlanBase(const PlanBase&) = default;
  PlanBase& operator=(const PlanBase&) = default;

  [[nodiscard]] const std::string& kernel() const noexcept { return selection_->kernel; }
  [[nodiscard]] Target target() const noexcept { return selection_->target; }
  [[nodiscard]] Choice choice() const noexcept { return selection_->choice; }
  // Why this kernel was chosen, as a sentence.
  [[nodiscard]] const std::string& reason() const noexcept { return selection_->reason; }

 protected:
  explicit PlanBase(Selection selection)
      : selection_(std::make_shared<const Selection>(std::move(selection))) {}
  ~PlanBase() = default;

  [[nodiscard]] const Selection& selection() const noexcept { return *selection_; }

 private:
  std::shared_ptr<const Selection> selection_;
};

}  // namespace detail
}  // namespace kernstamp
