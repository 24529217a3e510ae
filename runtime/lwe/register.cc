// Alone in its file, so that a program with a pack of its own need not link the shipped kernels.
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/lwe.h"
#include "lwe/reference.h"
#include "shipped_kernels.h"

namespace kernstamp::lwe {

Status register_kernels(const Context& context) {
  KERNSTAMP_TRY(kernstamp::detail::add_pack(context, detail::kReference));
#ifndef KERNSTAMP_NO_SHIPPED_KERNELS
  KERNSTAMP_TRY(kernstamp::detail::pack_shipped::add_lwe(context));
#endif
  return {};
}

}  // namespace kernstamp::lwe
