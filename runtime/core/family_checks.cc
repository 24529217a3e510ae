#include <span>

#include "kernstamp/detail/checks.h"
#include "kernstamp/family/checks.h"

namespace kernstamp::family {

void Checks::add(Used view, std::size_t count, std::size_t alignment) noexcept {
  if (status_.ok()) status_ = check(view, count, alignment);
  if (!status_.ok()) return;
  view.extent.size = count;
  used_[count_++] = view;
}

Status Checks::check(const Used& view, std::size_t count, std::size_t alignment) const noexcept {
  const auto& [name, whole, written] = view;
  if (count_ == kMaxViews) {
    return Status(Code::length_too_large, "a call may have {limit} views", kMaxViews).about(name);
  }
  if (!is_usable(whole, place_, alignment)) return unusable(name, whole, place_, alignment);
  if (whole.size < count) {
    if (written) return detail::too_small(name, count, whole.size);
    return detail::refuse(name, "{required} elements are required, but it has {have}", count,
                          whole.size);
  }
  for (const Used& other : std::span(used_).first(count_)) {
    if ((written || other.written) &&
        overlap(other.extent, {whole.data, count, whole.element_bytes})) {
      return detail::refuse(written ? name : other.name,
                            "it is written, and overlaps another argument");
    }
  }
  return {};
}

}  // namespace kernstamp::family
