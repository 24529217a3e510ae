// The tables and indices of the embedding-bag benchmarks, and the check of their results.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernstamp/embedding_bag.h"

namespace kernstamp::bench {

namespace eb = embedding_bag;
using Indices = std::vector<std::int64_t>;

inline constexpr std::int64_t kGpuRows = 10'000'000;
// Tables repeat this many random rows. It is prime, so a truncated index still reads a wrong row.
inline constexpr std::int64_t kPatternRows = 16'381;

struct Cell {
  eb::Table table;
  std::int64_t dim;
  std::int64_t rows;
  std::int64_t bags;
  bool zipf = false;
  std::int64_t bag_size = 40;
  eb::Mode mode = eb::Mode::sum;
  bool normalize = false;
};

inline std::mt19937_64& generator() {
  static std::mt19937_64 random(std::random_device{}());
  return random;
}

// Zipf has exponent 1.05, over rows in shuffled order.
inline Indices draw_indices(const Cell& cell) {
  Indices indices(cell.bags * cell.bag_size);
  // A call for each index probes the stack, and on Zen 2 that slows the kernel that is timed next.
  std::mt19937_64& random = generator();
  if (!cell.zipf) {
    std::uniform_int_distribution<std::int64_t> row(0, cell.rows - 1);
    std::generate(indices.begin(), indices.end(), [&] { return row(random); });
    return indices;
  }
  static std::discrete_distribution<std::int64_t> rank(kGpuRows, 0.5, kGpuRows + 0.5,
                                                       [](double k) { return std::pow(k, -1.05); });
  static const Indices row_of_rank = [] {
    Indices rows(kGpuRows);
    std::iota(rows.begin(), rows.end(), 0);
    std::shuffle(rows.begin(), rows.end(), generator());
    return rows;
  }();
  std::generate(indices.begin(), indices.end(), [&] { return row_of_rank[rank(random)]; });
  return indices;
}

inline Indices offsets_of(const Cell& cell) {
  Indices offsets(cell.bags + 1);
  for (std::int64_t bag = 0; bag <= cell.bags; ++bag) offsets[bag] = bag * cell.bag_size;
  return offsets;
}

// The rows that a table repeats, and the check of a result against the scalar reference.
class Pattern {
 public:
  explicit Pattern(const Cell& cell)
      : bytes_(kPatternRows * eb::row_bytes(cell.table, cell.dim).value()) {
    std::vector<float> rows(kPatternRows * cell.dim);
    std::normal_distribution<float> normal;
    std::generate(rows.begin(), rows.end(), [&] { return normal(generator()); });
    eb::quantize(cell.table, cell.dim, rows, bytes_).throw_if_error();
  }

  // Calls `copy(piece, offset)` until a table of `size` bytes is full.
  template <class Copy>
  void repeat(std::size_t size, const Copy& copy) const {
    for (std::size_t at = 0; at < size; at += bytes_.size()) {
      copy(View<const std::uint8_t>(bytes_).slice(0, size - at), at);
    }
  }

  // Checks some 300 bags, the first and the last among them.
  void verify(const Cell& cell, const Indices& indices, const std::vector<float>& out,
              float rounding = 0) const {
    const eb::Plan reference =
        eb::plan(Context(), {.table = cell.table, .dim = cell.dim, .mode = cell.mode}).value();
    std::vector<float> expected(cell.dim);
    for (std::int64_t i = 0; i <= 300; ++i) {
      const std::int64_t bag = (cell.bags - 1) * i / 300;
      Indices rows(indices.begin() + bag * cell.bag_size,
                   indices.begin() + (bag + 1) * cell.bag_size);
      for (std::int64_t& row : rows) row %= kPatternRows;
      reference
          .run({.table = bytes_,
                .indices = rows,
                .out = expected,
                .bag_size = cell.bag_size,
                .normalize = cell.normalize})
          .throw_if_error();
      const auto close = [=](float a, float b) {
        return std::fabs(a - b) < 1e-3F + rounding * std::fabs(a);
      };
      if (!std::equal(expected.begin(), expected.end(), out.begin() + bag * cell.dim, close)) {
        throw std::runtime_error("wrong result in bag " + std::to_string(bag));
      }
    }
  }

 private:
  std::vector<std::uint8_t> bytes_;
};

inline std::size_t table_bytes(const Cell& cell) {
  return cell.rows * eb::row_bytes(cell.table, cell.dim).value();
}

}  // namespace kernstamp::bench
