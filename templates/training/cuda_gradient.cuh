// Stores a row's gradient on a GPU.
#pragma once

#include <cstdint>

#include "templates/training/cuda_elements.cuh"

namespace kernstamp::training::detail {
namespace {

struct StoreRow {
  static constexpr int kResidentBlocks = 6;

  template <class Team>
  static __device__ void prepare(const Destination&, const Team&, std::uint32_t) {}

  // `rank()` counts the table's distinct rows before this one. `sum(column)` gives this lane's
  // share of a tile of the gradient.
  template <class Team, class Rank, class Sum>
  static __device__ __forceinline__ void finish(const GpuSums& /*call*/, const Destination& to,
                                                const Team& team, bool has_row, std::uint32_t row,
                                                const Rank& rank, const Sum& sum) {
    if (!has_row) return;
    const std::uint32_t place = to.rows != nullptr ? rank() : row;
    if (place >= to.capacity) return;  // The kernel that counts the rows has reported it.
    if (to.rows != nullptr && team.first_column == 0) to.rows[place] = row;
    for (int column = team.first_column; column < team.dim; column += Team::kTile) {
      auto gradient = sum(column);
      team.for_each_slice(column, [&](int slice, int own) {
        for (float& value : gradient.at[slice]) {
          if (to.element == Element::bf16) value = nearest_bf16(value);
        }
        Team::store(to.element, to.data + place * to.stride, own, gradient.at[slice]);
      });
    }
  }
};

}  // namespace
}  // namespace kernstamp::training::detail
