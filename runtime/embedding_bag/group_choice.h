// Picks a GPU group's kernel, and a body of it for each table.
#pragma once

#include <span>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/group_call.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"

namespace kernstamp::embedding_bag::detail {

// Returns null if the kernel lacks the table's format.
const GroupBody* body_for(const GroupEntry& entry, const Call& table);

Result<kernstamp::detail::Selection> choose_group_kernel(const Context& context,
                                                         std::span<const Call> tables,
                                                         const Options& options);

// This has any-size bodies for every format.
extern const kernstamp::detail::KernelCode kAnyGroupCode;

}  // namespace kernstamp::embedding_bag::detail
