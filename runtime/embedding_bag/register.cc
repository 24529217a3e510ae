// Alone in its file, so that a program with a pack of its own need not link the shipped kernels.
#include "embedding_bag/reference.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/embedding_bag.h"
#include "shipped_kernels.h"

namespace kernstamp::embedding_bag {

Status register_kernels(const Context& context) {
  KERNSTAMP_TRY(kernstamp::detail::add_pack(context, detail::kReference));
#ifndef KERNSTAMP_NO_SHIPPED_KERNELS
  KERNSTAMP_TRY(kernstamp::detail::pack_shipped::add_embedding_bag(context));
#endif
  return {};
}

}  // namespace kernstamp::embedding_bag
