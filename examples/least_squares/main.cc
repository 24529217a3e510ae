// Fits a parabola to each of 100,000 noisy tracks, through the normal equations.
#include <kernstamp/solve.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

namespace solve = kernstamp::solve;

constexpr std::size_t kTracks = 100'000;
constexpr int kSamples = 24;

int main() {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> truth(kTracks * 3);
  for (float& coefficient : truth) coefficient = uniform(random);

  // Each sample adds t t' to A and y t to b, where t = (1, time, time squared).
  std::vector<float> a(kTracks * 3 * 3), b(kTracks * 3);
  for (std::size_t track = 1; track < kTracks; ++track) {  // track 0 has no samples
    for (int sample = 0; sample < kSamples; ++sample) {
      const float time = uniform(random);
      const std::array<float, 3> terms = {1, time, time * time};
      float y = 0.01F * uniform(random);
      for (int i = 0; i < 3; ++i) y += truth[track * 3 + i] * terms[i];
      for (int i = 0; i < 3; ++i) {
        b[track * 3 + i] += y * terms[i];
        for (int j = 0; j <= i; ++j) a[(track * 3 + i) * 3 + j] += terms[i] * terms[j];
      }
    }
  }

  std::vector<float> x(kTracks * 3);
  std::vector<std::int32_t> info(kTracks);
  const kernstamp::Context cpu;
  solve::register_kernels(cpu).throw_if_error();
  const solve::Plan plan = solve::plan(cpu, {.method = solve::Method::cholesky, .n = 3}).value();
  plan.run(solve::Solve{.batch = kTracks, .a = a, .b = b, .x = x, .info = info}).throw_if_error();

  std::size_t fitted = 0;
  double squares = 0;
  for (std::size_t track = 0; track < kTracks; ++track) {
    if (info[track] != 0) continue;
    ++fitted;
    for (int i = 0; i < 3; ++i) squares += std::pow(x[track * 3 + i] - truth[track * 3 + i], 2);
  }
  const double error = std::sqrt(squares / 3 / static_cast<double>(fitted));
  std::printf("%s fitted %zu tracks, to %.4f\n", plan.kernel().c_str(), fitted, error);
  return fitted == kTracks - 1 && error < 0.01 ? 0 : 1;
}
