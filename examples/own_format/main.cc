#include <kernstamp/embedding_bag.h>

#include <cstdio>
#include <vector>

#include "mine_kernels.h"

namespace eb = kernstamp::embedding_bag;

int main() {
  const kernstamp::Context cpu;
  kernstamp::packs::register_mine(cpu).throw_if_error();
  const eb::Table i8 = eb::table_named("i8_rowwise").value();

  const std::vector<float> rows = {-127, 1, 2, 3, 254, -4, 6, 8};
  std::vector<std::uint8_t> table(2 * eb::row_bytes(i8, 4).value());
  eb::quantize(i8, 4, rows, table).throw_if_error();

  const eb::Plan plan = eb::plan(cpu, {.table = i8, .dim = 4}).value();
  const std::vector<std::int64_t> indices = {0, 1}, offsets = {0, 2};
  std::vector<float> out(4);
  plan.run({.table = table, .indices = indices, .offsets = offsets, .out = out}).throw_if_error();
  std::printf("%s: %g %g %g %g\n", plan.kernel().c_str(), out[0], out[1], out[2], out[3]);
  return out == std::vector<float>{127, -3, 8, 11} ? 0 : 1;
}
