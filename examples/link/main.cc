#include <kernstamp/embedding_bag.h>

#include <cstdio>
#include <vector>

namespace eb = kernstamp::embedding_bag;

int main() {
  const std::vector<float> table = {1, 2, 10, 20, 100, 200};  // 3 rows of 2 columns
  const std::vector<std::int64_t> indices = {0, 2, 1}, offsets = {0, 2, 3};
  std::vector<float> out(2 * 2);

  const kernstamp::Context cpu;
  eb::register_kernels(cpu).throw_if_error();
  const eb::Plan plan = eb::plan(cpu, {.table = eb::Table::f32, .dim = 2}).value();
  plan.run({.table = table, .indices = indices, .offsets = offsets, .out = out}).throw_if_error();

  std::printf("%g %g, %g %g\n", out[0], out[1], out[2], out[3]);
  std::printf("%s: %s\n", plan.kernel().c_str(), plan.reason().c_str());
  return out == std::vector<float>{101, 202, 10, 20} ? 0 : 1;
}
