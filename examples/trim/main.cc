// A mixed workload at sizes that kernstamp does not ship. Prints a line for each stage: its name,
// its kernel, a checksum, and the seconds of a call.
#include <kernstamp/embedding_bag.h>
#include <kernstamp/fill.h>
#include <kernstamp/solve.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#ifndef STOCK
#include "seen_kernels.h"
#endif

namespace {

namespace ks = kernstamp;
namespace eb = ks::embedding_bag;

constexpr std::size_t kCalls = 101;

std::vector<float> random_floats(std::size_t count) {
  std::minstd_rand random(1);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(0, 1)(random);
  return values;
}

template <class Call>
void report(const char* name, const std::string& kernel, const std::vector<float>& out, Call call) {
  std::vector<double> seconds;
  for (std::size_t turn = 0; turn < kCalls; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    call(turn).throw_if_error();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  const double checksum = std::accumulate(out.begin(), out.end(), 0.0);
  std::printf("%s %s %.9g %.4g\n", name, kernel.c_str(), checksum, seconds[kCalls / 2]);
}

void look_up(const ks::Context& cpu, const char* name, eb::Problem problem, ks::Sizes sizes) {
  const auto [bags, rows, length] = sizes;
  const auto dim = static_cast<std::size_t>(problem.dim);
  std::vector<std::uint8_t> table(rows * eb::row_bytes(problem.table, problem.dim).value());
  const std::vector<float> values = random_floats(rows * dim);
  eb::quantize(problem.table, problem.dim, values, table).throw_if_error();
  std::minstd_rand random(2);
  std::vector<std::int64_t> indices(kCalls * bags * length);
  for (std::int64_t& index : indices) index = static_cast<std::int64_t>(random() % rows);
  std::vector<float> out(bags * dim);

  const eb::Plan plan = eb::plan(cpu, problem, {.typical = sizes}).value();
  report(name, plan.kernel(), out, [&, entries = bags * length](std::size_t turn) {
    return plan.run({.table = table,
                     .indices = ks::View(indices).slice(turn * entries, entries),
                     .out = out,
                     .bag_size = static_cast<std::int64_t>(sizes.length)});
  });
}

void solve(const ks::Context& cpu, std::size_t n, std::size_t batch) {
  std::vector<float> a = random_floats(batch * n * n);
  for (std::size_t row = 0; row < batch * n; ++row) a[row * n + row % n] += static_cast<float>(n);
  const std::vector<float> b = random_floats(batch * n);
  std::vector<float> x(b.size());
  std::vector<std::int32_t> info(batch);
  const ks::solve::Problem problem = {.method = ks::solve::Method::cholesky, .n = std::int64_t(n)};
  const ks::solve::Plan plan = ks::solve::plan(cpu, problem).value();
  report("poses", plan.kernel(), x, [&](std::size_t) {
    return plan.run(ks::solve::Solve{.batch = batch, .a = a, .b = b, .x = x, .info = info});
  });
}

void reset(const ks::Context& cpu, std::size_t count) {
  std::vector<float> scores(count);
  const auto plan = ks::fill::plan<float>(cpu).value();
  report("scores", plan.kernel(), scores, [&](std::size_t) { return plan.run({scores, -1}); });
}

}  // namespace

int main() {
  const ks::Context cpu;
#ifdef STOCK
  eb::register_kernels(cpu).throw_if_error();
  ks::fill::register_kernels(cpu).throw_if_error();
  ks::solve::register_kernels(cpu).throw_if_error();
#else
  ks::packs::register_seen(cpu).throw_if_error();
#endif
  look_up(cpu, "tags", {eb::Table::f32, 24}, {.batch = 1024, .rows = 1000, .length = 8});
  look_up(cpu, "words", {eb::Table::f32, 200}, {.batch = 256, .rows = 3000, .length = 40});
  look_up(cpu, "items", {eb::Table::u8_rowwise, 40},
          {.batch = 512, .rows = 2'000'000, .length = 20});
  solve(cpu, 9, 1024);
  reset(cpu, 1 << 18);
}
