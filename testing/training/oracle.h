// The oracle differentiates bags in float64, and shares no code with the kernels.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernstamp/training.h"

namespace kernstamp::training::tester {

using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;
using Winners = std::vector<std::int32_t>;

// Arithmetic in float32 lands within `error` of `value`. An infinite error admits anything.
struct Bounded {
  double value = 0;
  double error = 0;
};
using Row = std::vector<Bounded>;

// These are the ways to give a call its bags. `implied` leaves them to the features.
enum class Bounds : std::uint8_t { offsets, lengths, no_last_offset, bag_size, implied };

struct Inputs {
  Integers indices = {};
  Integers lengths = {};
  Floats weights = {};
  bool positional = false;
  std::vector<std::uint8_t> mask = {};
  bool skip_bad = false;
  Bounds bounds = Bounds::offsets;
  bool narrow = false;  // The integers have 32 bits.
};

// Tables and gradients have no gaps here. The problem must outlive this, with its maps on the host.
class Oracle {
 public:
  Oracle(const Problem& problem, const Inputs& inputs);

  [[nodiscard]] std::size_t samples() const { return samples_; }
  [[nodiscard]] std::size_t columns() const { return columns_; }

  [[nodiscard]] Winners winners(const std::vector<Floats>& tables) const;
  // Gives the gradient of each row that is named. A sum of small integers has no error.
  [[nodiscard]] std::map<std::int64_t, Row> row_gradients(std::size_t table, const Floats& gradient,
                                                          const Winners& winners,
                                                          double scale) const;
  // The tables' elements must be from -1 to 1.
  [[nodiscard]] Row weights_gradient(const std::vector<Floats>& tables,
                                     const Floats& gradient) const;

 private:
  struct Entry {
    std::int32_t position;
    std::int64_t row;  // It is -1 for a pruned one.
    double weight;
  };
  struct Bag {
    std::size_t table;
    Mode mode;
    std::size_t dim;
    std::size_t place;  // of its first column in the gradient
    double divisor;
    std::vector<Entry> entries;  // These leave out the skipped ones.
  };

  const Problem& problem_;
  std::size_t entries_;
  std::size_t samples_;
  std::size_t columns_ = 0;
  std::vector<Bag> bags_;
};

struct Value {
  Row items;              // One item stands for all of a row's.
  bool per_call = false;  // It depends on no row, so kernels get it from float64.
};
using Variables = std::map<std::string, Value, std::less<>>;

const char* assignments_of(const Context& context, const Optimizer& optimizer);
Value row_of(const Floats& all, std::int64_t row, std::size_t dim);

// Runs an optimiser's assignments on one row. The bounds follow the rule's own operations, so they
// are wide only where the rule itself is ill-conditioned.
void evaluate(std::string_view assignments, std::size_t dim, Variables& variables);

}  // namespace kernstamp::training::tester
