// Commits to a polynomial as KZG does: the sum of its coefficients times G, tau G, tau^2 G, ...
#include <kernstamp/msm.h>

#include <array>
#include <cstdio>
#include <vector>

namespace msm = kernstamp::msm;

using Scalar = std::array<std::uint64_t, 4>;  // lowest word first
using Point = std::array<std::uint8_t, 64>;

int main() {
  const kernstamp::Context cpu;
  msm::register_kernels(cpu).throw_if_error();
  const msm::Plan plan = msm::plan(cpu, {.curve = "bn254"}).value();

  Point g = {};  // (1, 2)
  g[31] = 1;
  g[63] = 2;
  const msm::Bases only_g = plan.load({.data = g, .encoding = msm::Encoding::big_endian}).value();
  const auto times_g = [&](std::uint64_t factor) {
    const Scalar scalar = {factor};
    Point product;
    plan.run(only_g, {.scalars = scalar, .out = product}).throw_if_error();
    return product;
  };
  // A toy setup, with tau = 10. A real one comes from a ceremony, and no one knows its tau.
  const std::vector<Point> setup = {times_g(1), times_g(10), times_g(100), times_g(1000)};

  const msm::Bases bases = plan.load({.data = setup}).value();  // checks each point
  const std::vector<Scalar> coefficients = {{7}, {0}, {3}};     // 7 + 3 x^2
  Point commitment;
  plan.run(bases, {.scalars = coefficients, .out = commitment}).throw_if_error();

  const bool right = commitment == times_g(307);
  std::printf("%s: the commitment is %sf(tau) G\n", plan.kernel().c_str(), right ? "" : "not ");
  return right ? 0 : 1;
}
