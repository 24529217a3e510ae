// Packs one row of floats.
#pragma once

#include <optional>

#include "embedding_bag/quantizer/grid.h"

namespace kernstamp::embedding_bag::detail {

class RowPacker {
 public:
  RowPacker(const Format& format, bool search);

  // `codes` and `pair` are as a RowReader takes them. With null `codes` this only checks the row.
  // It returns false if the format cannot hold the row, which may then be half written.
  bool pack(Floats row, std::uint8_t* codes, std::uint8_t* pair) const;
  // This says why `pack` returned false.
  [[nodiscard]] Status refusal(Floats row, std::size_t number) const;

 private:
  const Format& format_;
  std::optional<Codebook> book_;  // Floats have none.
  bool search_;
};

// This reads a row of f16 or bf16, at any address.
void widen(Table from, const std::uint8_t* row, std::span<float> to);

}  // namespace kernstamp::embedding_bag::detail
