// What the kernels of training are given. They include this, so its functions have internal
// linkage.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/call.h"
#include "kernstamp/detail/embedding_bag/encoding.h"
#include "kernstamp/detail/training/declaration.h"

namespace kernstamp::training::detail {

using embedding_bag::detail::Element;
using kernstamp::detail::Fault;
using kernstamp::detail::Launch;

// The fields that embedding_bag's Call has too mean what they do there.
struct FeatureLayout {
  std::int64_t rows;
  std::int64_t ids;
  std::int64_t padding;
  const std::int32_t* map;
  std::int64_t bag_size;
  std::int64_t size_before;  // the sum of the bag sizes of earlier features
  std::uint32_t first_key;   // that of its table's first row
  std::int32_t table;
  std::int32_t column;  // its first in the gradient
  std::int32_t dim;
  bool mean;
  bool by_weight;
  bool max;
  bool minus_one;
  bool mapped;
  bool frozen;
};

// A table that an update changes, or that table's gradient.
struct Destination {
  std::uint8_t* data;  // null for a table that is left out
  std::int64_t stride;
  float* state[kMaxStates];
  std::int64_t*
      rows;  // If it is not null, the k-th distinct row goes to rows[k] and row k of `data`.
  std::int64_t capacity;
  std::uint64_t seed;
  std::uint32_t first_key;
  Element element;
};

// A table of any format that is read.
struct Source {
  const std::uint8_t* codes;
  std::int64_t stride;
  const std::uint8_t* pairs;
  std::int64_t pair_stride;
  Element element;  // of a table of floats
  bool is_torch;    // Its codes are plain and unsigned, with a scale and a bias for each row.
  embedding_bag::detail::Encoding encoding;
};

// A kernel that sums the gradient of each row is given this.
struct Sums {
  Sorted batch;
  const float* gradient;
  std::int64_t stride;
  const std::int32_t* winners;
  std::int64_t columns;
  float gradient_scale;
  float constants[kMaxConstants];
};

inline constexpr std::int64_t kWindow = 1024;  // A CPU takes so many columns of a row at a time.

// A run is the entries of one row. Run k has entries[starts[k]] to entries[starts[k + 1] - 1].
struct SortedTable {
  const std::uint64_t* entries;  // Each is its row, above 32 bits of its source.
  const std::uint32_t* starts;
  std::uint32_t runs;
  std::uint32_t first_piece;  // Threads share the entries of all tables in pieces.
};

struct Runs {
  const SortedTable& table;
  std::uint32_t begin;
  std::uint32_t end;
  std::int64_t dim;
};

// This has some entries of one bag, which all name rows.
struct Staged {
  static constexpr int kRoom = 64;

  std::int64_t rows[kRoom];
  std::int32_t positions[kRoom];
  int count;
};

struct CpuEntry {
  const Declaration* declaration;  // null for the kernel that stores the gradient
  void (*sum_runs)(const Sums& call, const Destination& to, const Runs& runs);

  // Only the kernel that stores the gradient has the rest.
  // Sets out[position] to the product of each entry's row and the gradient.
  void (*multiply_rows)(const Source& table, const Staged& entries, std::int64_t dim,
                        const float* gradient, float* out) = nullptr;
  // Lets each entry challenge the best so far, in `count` columns from `first`.
  void (*challenge)(const Source& table, const Staged& entries, std::int64_t first,
                    std::int64_t count, float* best, std::int32_t* winners) = nullptr;
};

// A warp takes a chunk of the sorted entries. It leaves a partial sum for a run that crosses
// either end of it.
struct GpuSums : Sums {
  static constexpr int kLargestChunk = 128;

  const Destination* to;
  std::uint32_t chunk;  // in entries
  std::uint32_t chunks;
  float* partial_sums;  // two slots for each chunk
  std::int64_t slot_floats;
  std::uint32_t* arrivals;  // a zero for each chunk
  // These count the runs that begin before each chunk and table, if some `rows` are wanted.
  const std::uint32_t* chunk_ranks;
  const std::uint32_t* table_ranks;
  bool by_element;  // There is a max, or some row cannot be read four elements at a time.
};

struct GpuEntry {
  const Declaration* declaration;
  int (*sum_runs)(const GpuSums& call, const Launch& launch);  // returns a cudaError_t
};

// This says whether an entry takes a column of a max from the best so far. A NaN keeps it.
KERNSTAMP_HOST_DEVICE static inline bool wins(float value, float best, std::int32_t winner) {
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
  return static_cast<int>(winner < 0) |
         (static_cast<int>(best == best) & static_cast<int>(!(value <= best)));
}

}  // namespace kernstamp::training::detail
