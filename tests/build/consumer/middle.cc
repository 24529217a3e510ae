#include <kernstamp/embedding_bag.h>

#include <iostream>

#include "mine_kernels.h"

int report() {
  const kernstamp::Context cpu;
  if (!kernstamp::embedding_bag::register_kernels(cpu).ok()) return 1;
  if (const kernstamp::Status status = kernstamp::packs::register_mine(cpu); !status.ok()) {
    std::cerr << status.message() << '\n';
    return 1;
  }
  for (const kernstamp::KernelInfo& kernel : cpu.kernels()) {
    std::cout << kernel.pack << ' ' << kernel.name << '\n';
  }
  std::cout << kernstamp::embedding_bag::plan(cpu, {.dim = 8})->reason() << '\n'
            << kernstamp::cuda::open().status().message() << '\n';
  return 0;
}
