#pragma once

#include <cstddef>

struct FlawedCall {
  const int* in;
  int* out;
  std::size_t count;
  int operation;  // 0 scales, 1 negates the first output in place, and 2 adds to every output
};
