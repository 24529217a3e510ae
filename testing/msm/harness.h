// Checks sums of points whose discrete logarithms are known: the answer is one multiple of G.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "kernstamp/detail/testing/rig.h"
#include "kernstamp/msm.h"
#include "testing/msm/reference.h"

namespace kernstamp::msm::detail {

using Numbers = std::vector<Number>;

struct Sample {
  Bytes points;  // big-endian
  Numbers logs;

  void append(const Sample& other, std::size_t times = 1);
};

struct SumSetup {
  int window_bits = 0;
  int threads = 1;
  std::size_t max_workspace_bytes = Problem{}.max_workspace_bytes;
  std::size_t precompute_bytes = 0;
  ScalarForm form = ScalarForm::little_endian;
  std::size_t first = 0;
  std::size_t batch = 1;
  bool scalars_on_host = false;
  bool own_workspace = false;                    // of exactly the size that the plan reports
  std::function<Plan(const Plan&)> adjust = {};  // sets what a Problem cannot
};

class Harness {
 public:
  // The curve is registered with the rig's context.
  Harness(kernstamp::detail::Rig& rig, std::string curve, Options options = {});

  [[nodiscard]] const ReferenceCurve& reference() const { return reference_; }
  [[nodiscard]] const Number& r() const { return reference_.order().value(); }

  Numbers random(std::size_t count, int bits = 256);
  [[nodiscard]] Sample sample(const Number& start, const Number& step, std::size_t count) const;
  Sample random_sample(std::size_t count);
  // Each point is drawn from -2G to 2G, so that their sums often meet too.
  Sample colliding_sample(std::size_t count);
  [[nodiscard]] Bytes encode(const Numbers& scalars,
                             ScalarForm form = ScalarForm::little_endian) const;
  // Returns a big-endian point for each vector.
  [[nodiscard]] Bytes expected(const Sample& sample, const Numbers& scalars,
                               const SumSetup& setup = {}) const;

  [[nodiscard]] Result<Plan> plan(const SumSetup& setup = {}) const;
  [[nodiscard]] Result<Bases> load(const Plan& plan, const Points& points,
                                   std::size_t precompute_bytes = 0) const;
  [[nodiscard]] Bases load(const Plan& plan, const Sample& sample,
                           std::size_t precompute_bytes = 0) const;
  Status run(const Plan& plan, const Bases& bases, const Args& args) const;
  // The kernels compute what expected() does. Throws Error.
  [[nodiscard]] Bytes sum(const Sample& sample, const Numbers& scalars,
                          const SumSetup& setup = {}) const;
  [[nodiscard]] testing::AssertionResult agrees(const Sample& sample, const Numbers& scalars,
                                                const SumSetup& setup = {}) const;
  // Returns the least cap that this call accepts, which makes its chunks short.
  [[nodiscard]] std::size_t least_cap(const Sample& sample, const Numbers& scalars,
                                      SumSetup setup) const;

 private:
  kernstamp::detail::Rig& rig_;
  std::string curve_;
  Options options_;
  ReferenceCurve reference_;
  std::mt19937_64 random_{1};
};

}  // namespace kernstamp::msm::detail
