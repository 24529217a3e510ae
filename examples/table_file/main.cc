#include <kernstamp/table_file.h>

#include <cstdio>
#include <vector>

namespace eb = kernstamp::embedding_bag;

int main() {
  const std::vector<std::int64_t> indices = {0, 1, 0, 2}, offsets = {0, 2, 4};

  const kernstamp::Context cpu;
  eb::register_kernels(cpu).throw_if_error();
  const eb::TableFile file = eb::TableFile::open("tables.safetensors").value();
  const eb::GroupPlan group = eb::plan_group(cpu, {.features = file.view()}).value();
  std::vector<float> out(group.columns());
  group.run({.indices = indices, .offsets = offsets, .out = out}).throw_if_error();

  for (const float value : out) std::printf("%g ", value);
}
