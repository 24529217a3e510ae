// Any number of threads and processes append to the manifest that KERNSTAMP_TRACE names.
#pragma once

#include <string>

namespace kernstamp::detail {

// The path is absolute, so that a later chdir does not move it. It is empty if there is no trace.
std::string trace_path();

// Appends `entry` whole, unless the file holds it already or is no manifest. The first failure in
// a process prints a warning.
void append_to_trace(const std::string& path, const std::string& entry);

}  // namespace kernstamp::detail
