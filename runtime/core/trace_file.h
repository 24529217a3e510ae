// The manifest that KERNSTAMP_TRACE names, which any number of threads and processes append to.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace kernstamp::detail {

// KERNSTAMP_TRACE as an absolute path, so that a later chdir does not move it. Empty if unset.
std::string trace_path();

// Appends `entry` whole, unless `has_it` says that the file's text holds it already. The first
// failure in a process prints a warning.
void append_to_trace(const std::string& path, const std::string& entry,
                     const std::function<bool(std::string_view text)>& has_it);

}  // namespace kernstamp::detail
