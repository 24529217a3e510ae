// Copies parts of a call's indices or bounds from a GPU, for a trace.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernstamp/detail/embedding_bag/call.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::embedding_bag::detail {

// Returns each part of `array`, in the array's own width, after one wait for the queue. It returns
// no parts if the queue is being captured or the GPU fails. Faults in data stay with the queue.
std::vector<std::vector<std::byte>> read_back(kernstamp::detail::Queue& queue, const void* array,
                                              bool wide, std::span<const Range> parts);

}  // namespace kernstamp::embedding_bag::detail
