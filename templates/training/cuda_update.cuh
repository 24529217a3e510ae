// Applies an optimiser's rule to a row on a GPU.
#pragma once

#include <cstdint>

#include "templates/training/cuda_elements.cuh"

namespace kernstamp::training::detail {
namespace {

template <class Rule>
class UpdateRow {
 public:
  static constexpr int kResidentBlocks = 8;

  // Starts the row's first tile on its way to the cache.
  template <int kWidth>
  static __device__ __forceinline__ void prepare(const Destination& to, const Team<kWidth>& team,
                                                 std::uint32_t row) {
    if (team.column >= team.dim) return;
    prefetch(to.data + row * to.stride + team.column * (to.element == Element::f32 ? 4 : 2));
    for (int k = 0; k < Rule::kStates; ++k) {
      prefetch(state_of(to, k, row, team.dim) + (by_row(k) ? 0 : team.column));
    }
  }

  // Every lane of the warp calls this. `sum(column)` gives a slice of the gradient. A row of
  // several tiles is summed again in each stage, but for its first.
  template <int kWidth, class Rank, class Sum>
  static __device__ __forceinline__ void finish(const GpuSums& call, const Destination& to,
                                                const Team<kWidth>& team, bool has_row,
                                                std::uint32_t row, const Rank& /*rank*/,
                                                const Sum& sum) {
    const int dim = has_row ? team.dim : 0;
    float scalars[kMaxStates] = {};
    for (int k = 0; k < Rule::kStates; ++k) {
      if (by_row(k) && has_row) scalars[k] = __ldcg(state_of(to, k, row, dim));
    }
    const auto part_at = [&](int column) { return load_part<kWidth>(to, row, dim, column, sum); };
    Part<kWidth> part = {};
    if (team.column < dim) part = part_at(team.column);

    typename Rule::Row values{};
    values.dim = static_cast<float>(team.dim);
    Rule::begin_row(call.constants, values, scalars);
    add_up<0>(call, team, dim, values, part, part_at);
    for (int column = team.column; column < dim;) {
      update_part(call, to, row, dim, column, values, part);
      if ((column += team.kTile) < dim) part = part_at(column);
    }

    if constexpr (Rule::kByRow != 0) {
      Rule::end_row(call.constants, values, scalars);
      __syncwarp();  // Every lane has read the old state by now.
      for (int k = 0; k < Rule::kStates; ++k) {
        if (by_row(k) && has_row && team.column == 0) *state_of(to, k, row, dim) = scalars[k];
      }
    }
  }

 private:
  template <int kWidth>
  struct Part {
    Slice<kWidth> w, g;
    float state[kWidth][kMaxStates];
  };

  static __device__ constexpr bool by_row(int state) { return (Rule::kByRow >> state & 1) != 0; }

  static __device__ float* state_of(const Destination& to, int k, std::uint32_t row, int dim) {
    return to.state[k] + std::uint64_t{row} * static_cast<std::uint32_t>(by_row(k) ? 1 : dim);
  }

  // The row's loads are under way while its gradient is summed.
  template <int kWidth, class Sum>
  static __device__ __forceinline__ Part<kWidth> load_part(const Destination& to, std::uint32_t row,
                                                           int dim, int column, const Sum& sum) {
    Part<kWidth> part;
    const auto stored = Stored<kWidth>::load(to.element, to.data + row * to.stride, column);
    for (int k = 0; k < Rule::kStates; ++k) {
      if (by_row(k)) continue;
      const auto state = Stored<kWidth>::load(Element::f32, state_of(to, k, row, dim), column);
      for (int i = 0; i < kWidth; ++i) part.state[i][k] = floats_of(state.words[i]);
    }
    part.g = sum(column);
    part.w = stored.widened(to.element);
    return part;
  }

  template <int kStage, int kWidth, class PartAt>
  static __device__ __forceinline__ void add_up(const GpuSums& call, const Team<kWidth>& team,
                                                int dim, typename Rule::Row& values,
                                                const Part<kWidth>& first, const PartAt& part_at) {
    if constexpr (kStage < Rule::kSums) {
      float total = 0;
      const auto add = [&](const Part<kWidth>& part) {
        for (int i = 0; i < kWidth; ++i) {
          total += Rule::term(Stage<kStage>(), call.constants, values, part.w.at[i], part.g.at[i],
                              part.state[i]);
        }
      };
      if (team.column < dim) add(first);
      for (int column = team.column + team.kTile; column < dim; column += team.kTile) {
        add(part_at(column));
      }
      Rule::take_sum(Stage<kStage>(), call.constants, values, add_lanes(total, 1, team.lanes()));
      add_up<kStage + 1>(call, team, dim, values, first, part_at);
    }
  }

  template <int kWidth>
  static __device__ __forceinline__ void update_part(const GpuSums& call, const Destination& to,
                                                     std::uint32_t row, int dim, int column,
                                                     const typename Rule::Row& values,
                                                     Part<kWidth>& part) {
    float* const w = part.w.at;
    for (int i = 0; i < kWidth; ++i) {
      Rule::update(call.constants, values, w[i], part.g.at[i], part.state[i]);
    }
    if (to.element == Element::f16) {
      const Noise noise(to.seed, row);
      for (int i = 0; i < kWidth; ++i) w[i] = randomly_to_f16(w[i], noise.at(column + i));
    } else if (to.element == Element::bf16) {
      const Noise noise(to.seed, row);
      for (int i = 0; i < kWidth; ++i) w[i] = randomly_to_bf16(w[i], noise.at(column + i));
    }
    store(to.element, to.data + row * to.stride, column, part.w);
    for (int k = 0; k < Rule::kStates; ++k) {
      if (by_row(k)) continue;
      Slice<kWidth> state;
      for (int i = 0; i < kWidth; ++i) state.at[i] = part.state[i][k];
      store(Element::f32, state_of(to, k, row, dim), column, state);
    }
  }
};

}  // namespace
}  // namespace kernstamp::training::detail
