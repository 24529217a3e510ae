// Applies an optimiser's rule to a row on a GPU.
#pragma once

#include <cstdint>

#include "templates/training/cuda_elements.cuh"

namespace kernstamp::training::detail {
namespace {

template <class Rule>
class UpdateRow {
 public:
  // Fewer blocks leave each lane the registers for its share of the state.
  static constexpr int kResidentBlocks = Rule::kElementStates < 2 ? 6 - Rule::kElementStates : 4;

  // Starts the row's first tile on its way to the cache.
  template <class Team>
  static __device__ __forceinline__ void prepare(const Destination& to, const Team& team,
                                                 std::uint32_t row) {
    // A lane asks for as many elements as it will load, but for adjacent ones.
    const int column = team.first_column * Team::kSlices;
    if (column >= team.dim) return;
    prefetch(to.data + row * to.stride + column * (to.element == Element::f32 ? 4 : 2));
    for (int k = 0; k < Rule::kStates; ++k) {
      prefetch(state_of(to, k, row, team.dim) + (by_row(k) ? 0 : column));
    }
  }

  // Every lane of the warp calls this. `sum(column)` gives its share of a tile of the gradient. A
  // row of several tiles is summed again in each stage, but for its first.
  template <class Team, class Rank, class Sum>
  static __device__ __forceinline__ void finish(const GpuSums& call, const Destination& to,
                                                const Team& team, bool has_row, std::uint32_t row,
                                                const Rank& /*rank*/, const Sum& sum) {
    const int end = has_row ? team.dim : 0;
    float scalars[kMaxStates] = {};
    for (int k = 0; k < Rule::kStates; ++k) {
      if (by_row(k) && has_row) scalars[k] = __ldcg(state_of(to, k, row, 1));
    }
    const auto part_at = [&](int column) { return load_part(to, team, row, column, sum); };
    Part<Team> part = {};
    if (team.first_column < end) part = part_at(team.first_column);

    typename Rule::Row values{};
    values.dim = static_cast<float>(team.dim);
    Rule::begin_row(call.constants, values, scalars);
    add_up<0>(call, team, end, values, part, part_at);
    for (int column = team.first_column; column < end;) {
      update_part(call, to, team, row, column, values, part);
      column += Team::kTile;
      if (column < end) part = part_at(column);
    }

    Rule::end_row(call.constants, values, scalars);
    if constexpr (Rule::kByRow != 0) {
      __syncwarp();  // Every lane has read the old state by now.
      for (int k = 0; k < Rule::kStates; ++k) {
        if (by_row(k) && has_row && team.first_column == 0) *state_of(to, k, row, 1) = scalars[k];
      }
    }
  }

 private:
  template <class Team>
  struct Part {
    typename Team::Floats w, g;
    float state[Team::kSlices][Team::kWidth][kMaxStates];
  };

  static __device__ constexpr bool by_row(int state) { return (Rule::kByRow >> state & 1) != 0; }

  static __device__ float* state_of(const Destination& to, int k, std::uint32_t row, int dim) {
    return to.state[k] + std::uint64_t{row} * static_cast<std::uint32_t>(by_row(k) ? 1 : dim);
  }

  // The row's loads are under way while its gradient is summed.
  template <class Team, class Sum>
  static __device__ __forceinline__ Part<Team> load_part(const Destination& to, const Team& team,
                                                         std::uint32_t row, int column,
                                                         const Sum& sum) {
    Part<Team> part;
    const auto stored = team.load(to.element, to.data + row * to.stride, column);
    for (int k = 0; k < Rule::kStates; ++k) {
      if (by_row(k)) continue;
      const auto state = team.load(Element::f32, state_of(to, k, row, team.dim), column);
      for (int slice = 0; slice < Team::kSlices; ++slice) {
        for (int i = 0; i < Team::kWidth; ++i)
          part.state[slice][i][k] = floats_of(state.at[slice][i]);
      }
    }
    part.g = sum(column);
    part.w = Team::widened(to.element, stored);
    return part;
  }

  template <int kStage, class Team, class PartAt>
  static __device__ __forceinline__ void add_up(const GpuSums& call, const Team& team, int end,
                                                typename Rule::Row& values, const Part<Team>& first,
                                                const PartAt& part_at) {
    if constexpr (kStage < Rule::kSums) {
      float total = 0;
      const auto add = [&](const Part<Team>& part, int column) {
        team.for_each_slice(column, [&](int slice, int /*own*/) {
          for (int i = 0; i < Team::kWidth; ++i) {
            total += Rule::term(Stage<kStage>(), call.constants, values, part.w.at[slice][i],
                                part.g.at[slice][i], part.state[slice][i]);
          }
        });
      };
      if (team.first_column < end) add(first, team.first_column);
#pragma unroll 1
      for (int column = team.first_column + Team::kTile; column < end; column += Team::kTile) {
        add(part_at(column), column);
      }
      Rule::take_sum(Stage<kStage>(), call.constants, values, add_lanes(total, 1, team.lanes()));
      add_up<kStage + 1>(call, team, end, values, first, part_at);
    }
  }

  template <class Team>
  static __device__ __forceinline__ void update_part(const GpuSums& call, const Destination& to,
                                                     const Team& team, std::uint32_t row,
                                                     int column, const typename Rule::Row& values,
                                                     Part<Team>& part) {
    constexpr int kWidth = Team::kWidth;
    team.for_each_slice(column, [&](int slice, int own) {
      float* const w = part.w.at[slice];
      for (int i = 0; i < kWidth; ++i) {
        Rule::update(call.constants, values, w[i], part.g.at[slice][i], part.state[slice][i]);
      }
      // The compiler then knows which elements share a hash.
      const auto noise = [&](int i) { return Noise(to.seed, row).at((own & -kWidth) | i); };
      if (to.element == Element::f16) {
        for (int i = 0; i < kWidth; ++i) w[i] = randomly_to_f16(w[i], noise(i));
      } else if (to.element == Element::bf16) {
        for (int i = 0; i < kWidth; ++i) w[i] = randomly_to_bf16(w[i], noise(i));
      }
      Team::store(to.element, to.data + row * to.stride, own, w);
      for (int k = 0; k < Rule::kStates; ++k) {
        if (by_row(k)) continue;
        float state[kWidth];
        for (int i = 0; i < kWidth; ++i) state[i] = part.state[slice][i][k];
        Team::store(Element::f32, state_of(to, k, row, team.dim), own, state);
      }
    });
  }
};

}  // namespace
}  // namespace kernstamp::training::detail
