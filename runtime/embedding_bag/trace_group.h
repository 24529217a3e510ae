// On a GPU a group has one kernel, so a trace has one entry for all its tables.
#pragma once

#include <span>

#include "embedding_bag/group.h"

namespace kernstamp::embedding_bag::detail {

// Writes the plan's entry and gives the selection its trace, if its context is traced.
void start_group_trace(kernstamp::detail::Selection& selection, std::span<const Member> members);

// The first call in a class of batches waits for the queue, at most twice. `batch` must be as
// validation left it.
void note_group(kernstamp::detail::Trace& trace, std::span<const Member> members, const Call& batch,
                kernstamp::detail::Queue& queue) noexcept;

}  // namespace kernstamp::embedding_bag::detail
