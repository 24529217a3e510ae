// Takes the bags of a look-up, for its forward pass or its backward pass.
#pragma once

#include <array>
#include <span>

#include "tables.h"

namespace kernstamp::python {

using Tables = std::span<const Table>;
// It holds Python's arguments, in the order in which take_bags names them.
using Bags = std::array<nb::handle, 9>;

// The plan and the result depend on this much of a batch.
struct Batch {
  eb::Index index;
  eb::Output output;
  std::size_t rows;
  // These are 2-D indices that are not pooled, and so keep their shape.
  const Array* grid = nullptr;
  bool has_rescaled_weights = false;
};

// `Args` is eb::Args or eb::GroupArgs.
template <class Args>
Batch take_bags(Call& call, Tables tables, const Bags& bags, nb::handle mask, Args& args);

}  // namespace kernstamp::python
