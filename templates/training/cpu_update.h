// Applies an optimiser's rule to each row of some runs, on the CPU.
#pragma once

#include <cstdint>

#include "templates/training/cpu_sums.h"

namespace kernstamp::training::detail {
namespace {

template <class Rule, Element kElement>
class RowUpdate {
 public:
  KERNSTAMP_INLINE RowUpdate(const Destination& to, std::uint32_t row, std::int64_t dim)
      : values_(to.data + row * to.stride), noise_(to.seed, row), dim_(dim) {
    for (int k = 0; k < Rule::kStates; ++k) state_[k] = to.state[k] + row * (by_row(k) ? 1 : dim);
  }

  KERNSTAMP_INLINE void prefetch_all() const {
    prefetch(values_, dim_ * kBytes<kElement>);
    for (int k = 0; k < Rule::kStates; ++k) prefetch(state_[k], by_row(k) ? 1 : 4 * dim_);
  }

  // `sum(first, columns)` gives a window of the gradient. A wide row is summed again in each stage.
  template <class Sum>
  KERNSTAMP_INLINE void apply(const float* constants, const Sum& sum) const {
    float scalars[kMaxStates] = {};
    for (int k = 0; k < Rule::kStates; ++k) scalars[k] = by_row(k) ? *state_[k] : 0;
    typename Rule::Row row{};
    row.dim = static_cast<float>(dim_);
    Rule::begin_row(constants, row, scalars);

    Window gradient{};
    const auto for_each_part = [&](bool is_first, const auto& body) __attribute__((always_inline)) {
      for (std::int64_t first = 0; first < dim_; first += kWindow) {
        if (is_first || dim_ > kWindow) gradient = sum(first, window_at(first, dim_));
        for_each_vector(0, window_at(first, dim_),
                        [&](std::int64_t at, auto... count) __attribute__((always_inline)) {
                          Part part;
                          load_part(part, first + at, count...);
                          body(part, gradient.at(at, count...), first + at, count...);
                        });
      }
    };
    add_up<0>(constants, row, for_each_part);
    for_each_part(Rule::kSums == 0,
                  [&](Part& part, Vector g, auto... place) __attribute__((always_inline)) {
                    Rule::update(constants, row, part.w, g, part.state);
                    store_part(part, place...);
                  });

    Rule::end_row(constants, row, scalars);
    for (int k = 0; k < Rule::kStates; ++k) {
      if (by_row(k)) *state_[k] = scalars[k];
    }
  }

 private:
  struct Part {
    Vector w;
    Vector state[kMaxStates];
  };

  static constexpr bool by_row(int state) { return (Rule::kByRow >> state & 1) != 0; }

  template <int kStage, class ForEachPart>
  KERNSTAMP_INLINE void add_up(const float* constants, typename Rule::Row& row,
                               const ForEachPart& for_each_part) const {
    if constexpr (kStage < Rule::kSums) {
      Vector total{};
      for_each_part(kStage == 0, [&](Part& part, Vector g, std::int64_t,
                                     auto... count) __attribute__((always_inline)) {
        const Vector term = Rule::term(Stage<kStage>(), constants, row, part.w, g, part.state);
        total += without_tail(term, count...);
      });
      Rule::take_sum(Stage<kStage>(), constants, row, Floats::sum(total));
      add_up<kStage + 1>(constants, row, for_each_part);
    }
  }

  KERNSTAMP_INLINE void load_part(Part& part, std::int64_t column, auto... count) const {
    part.w = load<kElement>(values_, column, count...);
    for (int k = 0; k < Rule::kStates; ++k) {
      if (!by_row(k)) part.state[k] = load<Element::f32>(state_[k], column, count...);
    }
  }

  KERNSTAMP_INLINE void store_part(const Part& part, std::int64_t column, auto... count) const {
    Vector w = part.w;
    if constexpr (kElement != Element::f32) {
      const Bits noise = noise_.at(static_cast<std::uint32_t>(column));
      w = kElement == Element::f16 ? randomly_to_f16(w, noise) : randomly_to_bf16(w, noise);
    }
    store<kElement>(values_, column, w, count...);
    for (int k = 0; k < Rule::kStates; ++k) {
      if (!by_row(k)) store<Element::f32>(state_[k], column, part.state[k], count...);
    }
  }

  std::uint8_t* values_;
  float* state_[kMaxStates];
  Noise noise_;
  std::int64_t dim_;
};

template <class Rule, Element kElement>
void update_rows(const Sums& call, const Destination to, const Runs runs) {
  using Update = RowUpdate<Rule, kElement>;
  RunSums sums(call, runs.table);
  // No store to a row can change this copy, so the constants stay in registers.
  float constants[kMaxConstants];
  __builtin_memcpy(constants, call.constants, sizeof constants);
  std::uint32_t ahead = runs.begin;
  for (std::uint32_t run = runs.begin; run < runs.end; ++run) {
    for (; ahead < runs.end && ahead <= run + kRunsAhead; ++ahead) {
      Update(to, row_of(runs.table, ahead), runs.dim).prefetch_all();
      sums.prefetch_run(ahead, runs.dim);
    }
    Update(to, row_of(runs.table, run), runs.dim)
        .apply(constants,
               [&](std::int64_t first, std::int64_t columns)
                   __attribute__((always_inline)) { return sums.sum(run, first, columns); });
  }
}

template <class Rule>
void update_runs(const Sums& call, const Destination& to, const Runs& runs) {
  if (to.element == Element::f32) return update_rows<Rule, Element::f32>(call, to, runs);
  if (to.element == Element::f16) return update_rows<Rule, Element::f16>(call, to, runs);
  update_rows<Rule, Element::bf16>(call, to, runs);
}

}  // namespace
}  // namespace kernstamp::training::detail
