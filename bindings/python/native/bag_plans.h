// Caches the plans of look-ups in one table.
#pragma once

#include <string>
#include <tuple>

#include "device.h"
#include "tables.h"

namespace kernstamp::python {

inline eb::Plan plan_for(const Context& context, const eb::Problem& problem,
                         const std::string& kernel, const Sizes& sizes) {
  const auto key = std::tuple(place_of(context), problem.dim, problem.table, problem.index,
                              problem.mode, problem.output, kernel);
  return cached<eb::Plan>(key, sizes, [&](const Sizes& typical) {
    eb::register_kernels(context).throw_if_error();
    return *eb::plan(context, problem, {.kernel = kernel, .typical = typical});
  });
}

}  // namespace kernstamp::python
