// The record of a table format. The generator prints one for each shipped or declared format.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/embedding_bag/encoding.h"

namespace kernstamp::embedding_bag::detail {

// The quantiser rounds to the nearest code, or takes each step as another library does.
enum class Rounding : std::uint8_t { nearest, ggml, torch };

struct Format : Encoding {
  const char* name;
  const char* served_by;   // the format that its kernels are named for
  std::size_t pair_bytes;  // of a scale and a bias; 0 where there are none
  bool fused;              // whether a row has one pair, and that is in the row
  bool scale_first;        // whether that comes before the codes
  Rounding rounding;
  const char* declaration;  // A manifest's format has its record here, as TOML.

  [[nodiscard]] bool has_pairs_apart() const { return pair_bytes != 0 && !fused && block == 0; }
  // A dim is a multiple of the first, and so many columns take the second.
  [[nodiscard]] std::size_t unit_columns() const {
    return block != 0 ? block : bits < 8 ? 8 / bits : 1;
  }
  [[nodiscard]] std::size_t unit_bytes() const { return code_bytes(unit_columns()); }
  // This counts the pairs of blocks too.
  [[nodiscard]] std::size_t code_bytes(std::size_t dim) const {
    return block != 0 ? dim / block * block_bytes : dim * bits / 8;
  }
  [[nodiscard]] std::size_t row_bytes(std::size_t dim) const {
    return code_bytes(dim) + (fused ? pair_bytes : 0);
  }
  // These say where a Call's codes and pair begin in a row. For blocks, both are its start.
  [[nodiscard]] std::size_t codes_at() const { return scale_first ? pair_bytes : 0; }
  [[nodiscard]] std::size_t pair_at(std::size_t dim) const {
    return scale_first || block != 0 ? 0 : code_bytes(dim);
  }
};

}  // namespace kernstamp::embedding_bag::detail
