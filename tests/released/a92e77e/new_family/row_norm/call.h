// What a kernel is given. Plain data only: a function here would be compiled for AVX2.
#pragma once

#include <cstddef>

struct RowNormCall {
  const float* in;
  float* out;
  std::size_t rows, dim;
};
