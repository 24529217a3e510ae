// One call of each family on the CPU, for the tests of what surrounds a call.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kernstamp/solve.h"

namespace kernstamp::calls {

// It has its plan and its arrays, and returns the bytes of its result. It throws if the run fails.
using Call = std::function<std::vector<std::uint8_t>()>;

// Every element of the table is `value`, and an index of 1 is padding.
Call bags(std::size_t count, int threads, float value = 0.1F, std::int64_t dim = 16);
Call systems(const solve::Problem& problem, std::size_t batch, std::size_t rhs = 1);
// With `in_place` it re-randomises.
Call keyswitch(std::size_t count, std::size_t dimension, bool in_place = false, int threads = 1);
Call sum(std::size_t terms, int threads);
// It finds winners, sorts, stores two tables' gradients, and updates those.
Call training_step(std::size_t samples, int threads, std::int64_t dim = 16);

}  // namespace kernstamp::calls
