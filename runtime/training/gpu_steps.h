// The CUDA kernels that do not depend on the optimiser. Each function returns a cudaError_t.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/sort.h"
#include "kernstamp/detail/training/bags.h"

namespace kernstamp::training::detail {

using kernstamp::detail::KernelCode;
using kernstamp::detail::Pairs;

struct Zeros {
  std::uint32_t* first;
  std::size_t count;
};

// Copies whole 8-byte words from the host, in the parameters of launches. So the host's copy may go
// at once, and a graph can hold them. The first launch also clears `zeros`.
int deliver(const void* host, std::size_t bytes, void* to, Zeros zeros, const Launch& launch);

// A small batch is sorted in fewer passes and launches than CUB takes. Each pass needs the count of
// every digit in every tile, which the step before it adds up as it writes. A count has 16 bits.
struct SmallSort {
  static constexpr std::uint32_t kMostEntries = 1 << 18;
  static constexpr int kDigitBits = 9;
  static constexpr std::uint32_t kDigits = 1 << kDigitBits;
  static constexpr std::uint32_t kTile = 1024;

  static constexpr int passes(int bits) { return (bits + kDigitBits - 1) / kDigitBits; }
  static constexpr std::size_t words_in_a_pass(std::size_t entries) {
    return (entries + kTile - 1) / kTile * kDigits / 2;
  }
};

// `counts` has those of the first pass, and zeros for the others. Each pair of
// arrays is one allocation. It may swap `pairs` with `spare`.
int sort_small(Pairs& pairs, Pairs& spare, std::uint32_t entries, int bits, std::uint32_t* counts,
               const Launch& launch);

struct KeysCall : BagsCall {
  Pairs pairs;
  std::uint32_t no_row;
  Scaled* scaled;         // null if every entry's scale is 1
  float* divisors;        // for each bag; null unless some mean must count its entries
  std::uint32_t* counts;  // null unless a small sort follows
  std::uint32_t* faulty;
};

// Checks the bags, and gives each entry its key and its source.
int make_keys(const KeysCall& call, const Launch& launch);

struct RanksCall {
  Sorted batch;
  std::uint32_t chunk;
  std::uint32_t chunks;
  std::uint32_t tables;
  const Destination* to;
  std::uint32_t* chunk_ranks;  // one more than there are chunks
  std::uint32_t* table_ranks;
  std::int64_t* counts;  // It may be null.
};

// A fault of this kind has the table, its distinct rows, and the room for them.
inline constexpr std::int64_t kTooManyRows = -1;

// Counts the distinct rows before each chunk and each table.
int rank_rows(const RanksCall& call, const Launch& launch);

int read_rows(const RowsCall& call, const Launch& launch);

// Writes zeros over `rows` rows of `bytes` bytes, which is an even number.
int clear_rows(std::uint8_t* first, std::int64_t rows, std::int64_t bytes, std::int64_t stride,
               const Launch& launch);

// Planning loads the kernels through these.
extern const KernelCode kSortingCode;
extern const KernelCode kGradientsCode;

}  // namespace kernstamp::training::detail
