// Alone in its file, so that a program with a pack of its own need not link the shipped kernels.
#include "kernstamp/msm.h"
#include "shipped_kernels.h"

namespace kernstamp::msm {

Status register_kernels([[maybe_unused]] const Context& context) {
#ifdef KERNSTAMP_NO_SHIPPED_KERNELS
  return {};
#else
  return kernstamp::detail::pack_shipped::add_msm(context);
#endif
}

}  // namespace kernstamp::msm
