// The timer reports in lines, so that whoever watches knows which kernel crashed or hangs:
//
//   setup                     no candidate is running
//   reference SECONDS         what the longest call of the reference took
//   begin KERNEL
//   wrong KERNEL WHY
//   time KERNEL SECONDS       of one call, in one round
//   error WHY, or done        the last line
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>

namespace kernstamp::detail {

// Kernels may print too, so our lines are marked.
inline void say(std::string line) {
  std::ranges::replace(line, '\n', ' ');
  std::printf("\n@ %s\n", line.c_str());
  std::fflush(stdout);
}

inline std::string scientific(double number) {
  char text[32];
  std::snprintf(text, sizeof text, "%e", number);
  return text;
}

}  // namespace kernstamp::detail
