// The manifest that KERNSTAMP_TRACE names, which any number of threads and processes append to.
#pragma once

#include <string>

namespace kernstamp::detail {

// KERNSTAMP_TRACE as an absolute path, so that a later chdir does not move it. Empty if unset.
std::string trace_path();

// Appends `entry` whole, unless the file holds it already or is no manifest. The first failure in
// a process prints a warning.
void append_to_trace(const std::string& path, const std::string& entry);

}  // namespace kernstamp::detail
