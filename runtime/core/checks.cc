#include "kernstamp/detail/checks.h"

namespace kernstamp::detail {

Status unusable(const char* name, const Extent& view, Place place, std::size_t alignment) noexcept {
  if (view.place != place) {
    if (place == kHost) return refuse(name, "it is in GPU memory, but the plan runs on the CPU");
    if (view.place != kHost) return refuse(name, "it belongs to another context");
    return refuse(name, "it is in host memory; copy it to a cuda::Buffer, or use cuda::borrow");
  }
  if (!size_fits(view.size, view.element_bytes)) {
    return too_large(name, view.size, view.element_bytes);
  }
  if (view.data == nullptr) return refuse(name, "it has a length, but its pointer is null");
  return refuse(name, "it is not aligned to {alignment} bytes", alignment);
}

Status Use::refusal(Place place) const noexcept {
  if (!is_usable(view, place, alignment)) return unusable(name, view, place, alignment);
  if (!size_fits(count, view.element_bytes)) return too_large(name, count, view.element_bytes);
  if (written) return too_small(name, count, view.size);
  return refuse(name, "{required} elements are required, but it has {have}", count, view.size);
}

}  // namespace kernstamp::detail
