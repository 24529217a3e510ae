// Draws rows by a Zipf law, whose likeliest rows are scattered over the table.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>

namespace kernstamp::embedding_bag::workload {

// It draws from the continuous law, and rejects what the discrete one does not have. So it needs no
// table of odds, however many rows there are.
class Zipf {
 public:
  // There are from 1 to 2^32 rows. A skew of 0 is uniform.
  Zipf(std::uint64_t rows, double skew)
      : rows_(rows),
        skew_(skew),
        areas_(area(1.5) - 1, area(static_cast<double>(rows) + 0.5)),
        always_kept_(2 - where(area(2.5) - std::pow(2, -skew))),
        step_(rows * 618'034 / 1'000'000) {
    while (std::gcd(step_, rows) != 1) ++step_;
  }

  std::uint64_t operator()(std::mt19937_64& random) {
    if (skew_ == 0) return random() % rows_;
    while (true) {
      const double drawn = areas_(random);
      const double x = where(drawn);
      const double rank = std::clamp(std::floor(x + 0.5), 1.0, static_cast<double>(rows_));
      if (rank - x <= always_kept_ || drawn >= area(rank + 0.5) - std::pow(rank, -skew_)) {
        return static_cast<std::uint64_t>(rank) * step_ % rows_;
      }
    }
  }

 private:
  // This is the area under the law from 1 to x, and where() is its inverse.
  [[nodiscard]] double area(double x) const {
    return skew_ == 1 ? std::log(x) : std::expm1((1 - skew_) * std::log(x)) / (1 - skew_);
  }
  [[nodiscard]] double where(double area) const {
    if (skew_ == 1) return std::exp(area);
    return std::exp(std::log1p(std::max((1 - skew_) * area, -1.0)) / (1 - skew_));
  }

  std::uint64_t rows_;
  double skew_;
  std::uniform_real_distribution<double> areas_;
  double always_kept_;
  std::uint64_t step_;  // It shares no factor with the rows, so each rank has a row of its own.
};

}  // namespace kernstamp::embedding_bag::workload
