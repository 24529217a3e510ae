// What the plans of all families share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "kernstamp/context.h"

namespace kernstamp {

struct Options {
  // Use the kernel of this name, or fail.
  std::string kernel = {};
  // Fail where planning would fall back to an any-size kernel or the reference.
  bool require_specialised = false;
};

enum class Choice : std::uint8_t { forced, specialised, any_size, reference, vendor };

namespace detail {

struct Selection {
  Context context;    // keeps the device open for as long as the plan lives
  const void* entry;  // the family's own table of functions
  std::string kernel;
  Target target;
  Choice choice;
  std::string reason;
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
