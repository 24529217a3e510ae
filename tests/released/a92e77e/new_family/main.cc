#include <cstdio>
#include <vector>

#include "own_kernels.h"
#include "row_norm/family.h"

int main() {
  const kernstamp::Context cpu;
  kernstamp::packs::register_own(cpu).throw_if_error();
  const auto plan = kernstamp::family::plan<RowNormFamily>(cpu, {.dim = 64}).value();

  const std::vector<float> in(2 * 64, 3);
  std::vector<float> out(in.size());
  plan.run({.in = in, .out = out}).throw_if_error();
  std::printf("%s gives %g\n", plan.kernel().c_str(), out.back());
  return out.back() == 0.125F ? 0 : 1;
}
