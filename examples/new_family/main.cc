#include <cstdio>
#include <vector>

#include "own_kernels.h"
#include "row_norm/family.h"

int main() {
  const kernstamp::Context cpu;
  kernstamp::packs::register_own(cpu).throw_if_error();
  const auto plan = kernstamp::family::plan<RowNormFamily>(cpu, {.dim = 64}).value();

  const std::vector<float> x(2 * 64, 3);
  std::vector<float> y(x.size());
  plan.run({.x = x, .y = y}).throw_if_error();
  std::printf("%s gives %g\n", plan.kernel().c_str(), y.back());
  return y.back() == 0.125F ? 0 : 1;
}
