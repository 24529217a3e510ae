// Trains four rows of one column with FTRL, until three bags of them add up to their targets.
#include <kernstamp/embedding_bag.h>
#include <kernstamp/training.h>

#include <cstdio>
#include <vector>

#include "ftrl_kernels.h"

namespace eb = kernstamp::embedding_bag;
namespace tr = kernstamp::training;

int main() {
  const kernstamp::Context cpu;
  eb::register_kernels(cpu).throw_if_error();
  tr::register_kernels(cpu).throw_if_error();
  kernstamp::packs::register_ftrl(cpu).throw_if_error();
  const eb::Plan forward = eb::plan(cpu, {.dim = 1}).value();
  const tr::Plan backward =
      tr::plan(cpu, {.tables = {{.rows = 4, .dim = 1}}, .features = {{.table = 0}}}).value();
  const tr::Optimizer ftrl = tr::plan_optimizer(cpu, "ftrl").value();

  const std::vector<std::int64_t> indices = {0, 1, 1, 2, 2, 3}, offsets = {0, 2, 4, 6};
  const std::vector<float> targets = {1, 3, 2};
  std::vector<std::byte> memory(backward.batch_bytes(indices.size(), targets.size()).value());
  const tr::Batch batch = backward.sort({.indices = indices, .offsets = offsets}, memory).value();

  std::vector<float> table(4), z(4), n(4), errors(3);
  tr::Update update = {.tables = {{.rows = kernstamp::View<float>(table), .state = {z, n}}},
                       .hyperparameters = {{"lr", 1}, {"l1", 0.1}}};
  float loss = 0;
  for (; update.step <= 100; ++update.step) {
    forward.run({.table = table, .indices = indices, .offsets = offsets, .out = errors})
        .throw_if_error();
    loss = 0;
    for (std::size_t bag = 0; bag < errors.size(); ++bag) {
      errors[bag] -= targets[bag];  // This is the gradient of half the squared error.
      loss += errors[bag] * errors[bag] / 2;
    }
    ftrl.run(batch, {.values = errors}, update).throw_if_error();
  }
  std::printf("%s: the loss fell from 7 to %.4f\n", ftrl.kernel().c_str(), loss);
  return loss < 1e-4F ? 0 : 1;
}
