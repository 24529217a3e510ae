#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "blend/family.h"

kernstamp::Status BlendFamily::setup(const Problem& problem, State& state) {
  if (problem.seed == 13) return {kernstamp::Code::unavailable, "13 is unlucky"};
  if (problem.seed == 14) throw std::runtime_error("it threw");
  if (problem.seed == 15) std::puts("set up"), std::fflush(stdout);
  state.offsets.reserve(problem.dim);
  for (std::size_t k = 0; k < problem.dim; ++k) state.offsets.push_back(static_cast<float>(k % 8));
  state.padded = problem.dim + 3;
  return {};
}

template <class T>
static void mirror_as(const BlendCall& call) {
  const auto* x = static_cast<const T*>(call.x);
  for (std::size_t row = 0; row < call.batch * call.rows; ++row) {
    call.totals[row] = 0;
    for (std::size_t k = 0; k < call.dim; ++k) {
      const std::size_t at = row * call.dim + k;
      if (!std::isfinite(x[at])) call.faults.not_finite(at, row);
      static_cast<T*>(call.y)[at] =
          call.alpha * x[at + call.dim - 1 - 2 * k] + call.offsets[k] + call.shift;
      call.totals[row] += x[at];
    }
  }
}

void BlendFamily::mirror(const Call& call) {
  (std::string_view(call.type) == "f32" ? mirror_as<float> : mirror_as<double>)(call);
}

void BlendFamily::count_up(const Call& call) {
  for (std::size_t i = 0; i < 2 * call.count; ++i) call.words[i] = call.seed - 2 * i;
}

void BlendFamily::halve(const Call& call) {
  for (std::size_t i = 2 * call.count; i-- > 0;) {
    if (call.words[i] % 2 != 0) call.faults.odd(i, call.words[i]);
    call.words[i] /= 2;
  }
}
