// Stores a row's gradient on a GPU.
#pragma once

#include <cstdint>

#include "templates/training/cuda_elements.cuh"

namespace kernstamp::training::detail {
namespace {

struct StoreRow {
  static constexpr int kResidentBlocks = 8;

  template <int kWidth>
  static __device__ void prepare(const Destination&, const Team<kWidth>&, std::uint32_t) {}

  // `rank()` counts the table's distinct rows before this one, and `sum(column)` gives a slice.
  template <int kWidth, class Rank, class Sum>
  static __device__ __forceinline__ void finish(const GpuSums& /*call*/, const Destination& to,
                                                const Team<kWidth>& team, bool has_row,
                                                std::uint32_t row, const Rank& rank,
                                                const Sum& sum) {
    if (!has_row) return;
    const std::uint32_t place = to.rows != nullptr ? rank() : row;
    if (place >= to.capacity) return;  // The kernel that counts the rows has reported it.
    if (to.rows != nullptr && team.column == 0) to.rows[place] = row;
    for (int column = team.column; column < team.dim; column += team.kTile) {
      Slice<kWidth> gradient = sum(column);
      if (to.element == Element::bf16) {
        for (float& value : gradient.at) value = nearest_bf16(value);
      }
      store(to.element, to.data + place * to.stride, column, gradient);
    }
  }
};

}  // namespace
}  // namespace kernstamp::training::detail
