// The host checks and reorders the pattern of a sparse matrix. These functions throw Error.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kernstamp::cusolver::detail {

struct Csr {
  std::vector<std::int32_t> row_offsets;
  std::vector<std::int32_t> columns;

  [[nodiscard]] int n() const { return static_cast<int>(row_offsets.size()) - 1; }
};

// A source says where an entry's value is among those that were given.
struct Source {
  std::int32_t position;
  bool mirrored;  // The entry is then the conjugate.
};

// There is at least one offset, and no array is longer than 32 bits can count.
void check_structure(const Csr& csr);

// Returns the position of an entry, or -1.
std::int32_t find_entry(const Csr& csr, std::int32_t row, std::int32_t column);

// Row and column i of the result are order[i] of `csr`. With `mirror`, the upper triangle of `csr`
// is replaced by the mirror image of the lower.
Csr reorder(const Csr& csr, std::span<const std::int32_t> order, bool mirror,
            std::vector<Source>& sources);

}  // namespace kernstamp::cusolver::detail
