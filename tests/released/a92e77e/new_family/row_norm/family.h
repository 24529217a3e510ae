#pragma once

#include <kernstamp/family.h>

#include <cmath>

#include "row_norm/call.h"

// Scales each row to length 1. Zeros stay zeros. Kernels sum the squares in f32.
struct RowNormFamily {
  static constexpr const char* kName = "row_norm";
  using Call = RowNormCall;
  struct Problem {
    std::size_t dim = 0;
  };
  struct Args {
    kernstamp::View<const float> in;
    kernstamp::View<float> out;
  };

  static kernstamp::Result<kernstamp::family::Axes> axes(const Problem& problem) {
    if (problem.dim == 0) return kernstamp::Status(kernstamp::Code::invalid_argument, "dim is 0");
    return kernstamp::family::Axes{{"dim", problem.dim}};
  }

  static Call prepare(const Problem& problem, const Args& args, kernstamp::family::Checks& checks) {
    const std::size_t size = args.in.size(), dim = problem.dim;
    checks.require(size % dim == 0, "in: {have} floats are not whole rows of {dim}", size, dim);
    return {checks.input("in", args.in, size), checks.output("out", args.out, size), size / dim,
            dim};
  }

  static kernstamp::Sizes sizes(const Call& call) { return {.batch = call.rows}; }

  static void reference(const Call& call) {
    for (std::size_t first = 0; first < call.rows * call.dim; first += call.dim) {
      double length = 0;
      for (std::size_t i = first; i < first + call.dim; ++i)
        length = std::hypot(length, call.in[i]);
      for (std::size_t i = first; i < first + call.dim; ++i) {
        call.out[i] = length == 0 ? 0 : static_cast<float>(call.in[i] / length);
      }
    }
  }
};
