// The plain data that the public header and the kernels of training both need.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kernstamp::training {

inline constexpr std::size_t kMaxStates = 4;

struct Hyperparameter {
  const char* name;
  double default_value;
};

struct State {
  const char* name;
  bool by_row;  // It has one float for each row, and not one for each element.
};

namespace detail {

struct Access;
struct Layout;
struct FeatureLayout;
struct SortedTable;

inline constexpr std::size_t kMaxHyperparameters = 16;
inline constexpr std::size_t kMaxConstants = 24;

// What the generator prints of an optimiser, beside its kernel.
struct Declaration {
  const Hyperparameter* hyperparameters;
  std::size_t hyperparameter_count;
  const State* state;
  std::size_t state_count;
  // Computes the values that depend on no row. Returns null, or the assertion that fails.
  const char* (*prepare)(const double* hyperparameters, double step, float* constants);
  const char* assignments;  // The tester evaluates these lines by itself.
};

// An entry's share of its bag's gradient.
struct Scaled {
  std::uint32_t bag;
  float scale;
};

// These point into a batch's memory. A bag is named by its sample, above `feature_bits` bits of
// its feature. An entry's `source` is that name, or its position in `scaled` if there is one.
struct Sorted {
  const void* memory;
  std::size_t memory_bytes;
  std::uint32_t entries;
  std::uint32_t samples;
  int feature_bits;
  const FeatureLayout* features;
  const Scaled* scaled;

  const SortedTable* tables;  // The CPU sorts each table apart.

  // A GPU sorts by a key that numbers the rows of all tables. Skipped entries have `no_row`.
  const std::uint32_t* keys;
  const std::uint32_t* sources;
  std::uint32_t no_row;
  const std::uint32_t* faulty;  // It is not 0 if the sort has found a fault.
};

}  // namespace detail
}  // namespace kernstamp::training
