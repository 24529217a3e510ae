// Alone in its file, so that a program with a pack of its own need not link the shipped kernels.
#include "kernstamp/detail/registry.h"
#include "kernstamp/msm.h"
#include "shipped_kernels.h"

namespace kernstamp::msm {

Status register_kernels(const Context& context) {
#ifdef KERNSTAMP_NO_SHIPPED_KERNELS
  // This tells planning that the call was made, and that the build has no kernel.
  using kernstamp::detail::kPackVersion;
  static constexpr kernstamp::detail::Pack kEmpty = {kPackVersion, "shipped", "msm", nullptr, 0};
  return add_pack(context, kEmpty);
#else
  return kernstamp::detail::pack_shipped::add_msm(context);
#endif
}

}  // namespace kernstamp::msm
