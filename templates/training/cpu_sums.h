// Sums one row's gradient on the CPU. One thread takes the whole run, in its sorted order.
#pragma once

#include <cstdint>

#include "templates/training/cpu_elements.h"

namespace kernstamp::training::detail {
namespace {

constexpr std::uint32_t kRunsAhead = 8;  // Their rows are prefetched.

KERNSTAMP_INLINE std::uint32_t row_of(const SortedTable& table, std::uint32_t run) {
  return static_cast<std::uint32_t>(table.entries[table.starts[run]] >> 32);
}

// The gradient of some columns is `scale` times these floats.
struct Window {
  const float* values;
  float scale;

  [[nodiscard]] KERNSTAMP_INLINE Vector at(std::int64_t column, auto... count) const {
    return load<Element::f32>(values, column, count...) * scale;
  }
};

class RunSums {
 public:
  RunSums(const Sums& call, const SortedTable& table) : call_(call), table_(table) {}

  KERNSTAMP_INLINE void prefetch_run(std::uint32_t run, std::int64_t dim) const {
    prefetch(term_of(table_.starts[run]).values, 4 * dim);
  }

  // The result lasts until the next call.
  KERNSTAMP_INLINE Window sum(std::uint32_t run, std::int64_t first, std::int64_t columns) {
    const std::uint32_t begin = table_.starts[run], end = table_.starts[run + 1];
    if (end - begin == 1 && call_.winners == nullptr) {
      const Window only = term_of(begin);
      return {only.values + first, only.scale * call_.gradient_scale};
    }
    sum_many(begin, end, first, columns);
    return {sums_, call_.gradient_scale};
  }

 private:
  // Each block is added up by itself, which also slows the growth of a hot row's rounding error.
  static constexpr std::uint32_t kBlock = 128;
  static constexpr std::int64_t kTile = 8;  // vectors in registers

  [[nodiscard]] KERNSTAMP_INLINE Scaled share_of(std::uint32_t entry) const {
    const auto source = static_cast<std::uint32_t>(table_.entries[entry]);
    return call_.batch.scaled != nullptr ? call_.batch.scaled[source] : Scaled{source, 1};
  }
  [[nodiscard]] KERNSTAMP_INLINE const FeatureLayout& feature_of(Scaled share) const {
    return call_.batch.features[share.bag & ((1U << call_.batch.feature_bits) - 1)];
  }
  [[nodiscard]] KERNSTAMP_INLINE std::int64_t place_of(Scaled share, std::int64_t stride) const {
    return (share.bag >> call_.batch.feature_bits) * stride + feature_of(share).column;
  }
  [[nodiscard]] KERNSTAMP_INLINE Window term_of(std::uint32_t entry) const {
    const Scaled share = share_of(entry);
    return {call_.gradient + place_of(share, call_.stride), share.scale};
  }

  template <int kVectors>
  KERNSTAMP_INLINE void add_tile(const Window* terms, std::uint32_t count, std::int64_t column,
                                 bool is_first, auto... tail) {
    Vector sums[kVectors] = {};
    for (const Window* term = terms; term != terms + count; ++term) {
      const Vector scale = Floats::splat(term->scale);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const Vector values = load<Element::f32>(term->values, column + v * kWidth, tail...);
        sums[v] = Floats::add_product(sums[v], values, scale);
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      float* const at = sums_ + column + v * kWidth;
      Floats::store(at, is_first ? sums[v] : Floats::load(at) + sums[v]);
    }
  }

  // An entry of a max counts only in the columns that it won.
  void add_wins(std::uint32_t entry, std::int64_t first, std::int64_t columns) {
    const float* values = term_of(entry).values + first;
    const std::int32_t* winners = call_.winners + place_of(share_of(entry), call_.columns) + first;
    const auto position = static_cast<std::int32_t>(table_.entries[entry]);
    for (std::int64_t i = 0; i < columns; ++i) {
      const float value = values[i];
      sums_[i] += winners[i] == position ? value : 0;
    }
  }

  __attribute__((noinline)) void sum_many(std::uint32_t begin, std::uint32_t end,
                                          std::int64_t first, std::int64_t columns) {
    for (std::uint32_t from = begin; from < end; from += kBlock) {
      const std::uint32_t to = end - from < kBlock ? end : from + kBlock;
      Window terms[kBlock];
      std::uint32_t count = 0;
      for (std::uint32_t entry = from; entry < to; ++entry) {
        if (call_.winners != nullptr && feature_of(share_of(entry)).max) continue;
        terms[count] = term_of(entry);
        terms[count++].values += first;
      }
      std::int64_t column = 0;
      for (; column + kTile * kWidth <= columns; column += kTile * kWidth) {
        add_tile<kTile>(terms, count, column, from == begin);
      }
      for (; column + 2 * kWidth <= columns; column += 2 * kWidth) {
        add_tile<2>(terms, count, column, from == begin);
      }
      for_each_vector(column, columns, [&](std::int64_t at, auto... tail) {
        add_tile<1>(terms, count, at, from == begin, tail...);
      });
      for (std::uint32_t entry = from; count != to - from && entry < to; ++entry) {
        if (feature_of(share_of(entry)).max) add_wins(entry, first, columns);
      }
    }
  }

  const Sums& call_;
  const SortedTable& table_;
  alignas(64) float sums_[kWindow];
};

KERNSTAMP_INLINE std::int64_t window_at(std::int64_t first, std::int64_t dim) {
  return dim - first < kWindow ? dim - first : kWindow;
}

}  // namespace
}  // namespace kernstamp::training::detail
