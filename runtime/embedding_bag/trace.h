// Notes one table's calls in a trace, with the skew of their indices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernstamp/detail/embedding_bag/call.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::embedding_bag::detail {

// On the CPU, these `bags` of `table` have these `entries`, which must lie in `batch`'s indices.
void note_bags(kernstamp::detail::Trace& trace, const Call& table, const Call& batch,
               std::int64_t bags, Range entries) noexcept;

// On a GPU, the first call in a class of sizes waits for the queue. This is in trace_gpu.cc, which
// a program with no such calls does not link.
void note_bags(kernstamp::detail::Trace& trace, const Call& call,
               kernstamp::detail::Queue& queue) noexcept;

// Spells a number in TOML, whatever the locale.
std::string from_hundredths(std::uint64_t hundredths);

// The line is empty if the skew is not known.
std::string skew_line(std::optional<int> skew);

}  // namespace kernstamp::embedding_bag::detail
