// Alone in its file, so that a program with a pack of its own need not link the shipped kernels.
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/solve.h"
#include "shipped_kernels.h"
#include "solve/reference.h"

namespace kernstamp::solve {

Status register_kernels(const Context& context) {
  KERNSTAMP_TRY(kernstamp::detail::add_pack(context, detail::kReference));
#ifndef KERNSTAMP_NO_SHIPPED_KERNELS
  KERNSTAMP_TRY(kernstamp::detail::pack_shipped::add_solve(context));
#endif
  return {};
}

}  // namespace kernstamp::solve
