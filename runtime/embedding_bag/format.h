// The runtime shares these helpers for table formats.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/embedding_bag.h"
#include "kernstamp/shipped_formats.h"

namespace kernstamp::embedding_bag::detail {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

// A format whose pairs lie apart needs two floats a row, and the others none.
Status check_scale_bias(Table table, std::size_t rows, std::size_t floats) noexcept;

// Both round to nearest, and ties to even.
std::uint16_t to_f16(float value);
std::uint16_t to_bf16(float value);

}  // namespace kernstamp::embedding_bag::detail
