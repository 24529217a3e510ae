// Alone in its file, so that a program with a pack of its own need not link the shipped kernels.
#include "fill/reference.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/fill.h"
#include "shipped_kernels.h"

namespace kernstamp::fill {

Status register_kernels(const Context& context) {
  KERNSTAMP_TRY(kernstamp::detail::add_pack(context, detail::kReference));
#ifndef KERNSTAMP_NO_SHIPPED_KERNELS
  KERNSTAMP_TRY(kernstamp::detail::pack_shipped::add_fill(context));
#endif
  return {};
}

}  // namespace kernstamp::fill
