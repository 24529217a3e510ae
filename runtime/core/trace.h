// A family uses these if its entries say more than its axes and a call's sizes.
#pragma once

#include <string>

#include "kernstamp/plan.h"

namespace kernstamp::detail {

bool is_traced(const Context& context) noexcept;

// Writes the plan's own entry, and gives the selection its trace. `problem` is whole lines of TOML.
// The context must be traced.
void start_trace(Selection& selection, const char* family, const std::string& problem);

// A survey reads a call's data, so only the first call in a class of sizes gets one.
class Survey {
 public:
  // Returns the lines that this call's entry has in place of `problem`.
  [[nodiscard]] virtual std::string amended(const std::string& problem) const = 0;

 protected:
  ~Survey() = default;
};

void note_sizes(Trace& trace, const Sizes& sizes, const Survey* survey) noexcept;

}  // namespace kernstamp::detail
