#pragma once

#include <cstddef>

struct FlawedCall {
  const int* in;
  int* out;
  std::size_t count;
};
