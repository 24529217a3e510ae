// The CPU's kernels that need no optimiser: rows' gradients, weights' gradients, and a max's
// winners.
#pragma once

#include <cstdint>

#include "templates/training/cpu_sums.h"

namespace kernstamp::training::detail {
namespace {

template <Element kElement>
void store_window(Window gradient, std::int64_t columns, std::uint8_t* out) {
  for_each_vector(0, columns, [&](std::int64_t column, auto... count) {
    const Vector values = gradient.at(column, count...);
    store<kElement>(out, column, kElement == Element::bf16 ? nearest_bf16(values) : values,
                    count...);
  });
}

inline void store_runs(const Sums& call, const Destination& to, const Runs& runs) {
  const std::int64_t bytes = to.element == Element::f32 ? 4 : 2;
  const auto store = to.element == Element::f32   ? store_window<Element::f32>
                     : to.element == Element::f16 ? store_window<Element::f16>
                                                  : store_window<Element::bf16>;
  const auto place_of = [&](std::uint32_t run) {
    return to.data + (to.rows != nullptr ? run : row_of(runs.table, run)) * to.stride;
  };
  RunSums sums(call, runs.table);
  for (std::uint32_t run = runs.begin; run < runs.end; ++run) {
    if (run + kRunsAhead < runs.end) {
      prefetch(place_of(run + kRunsAhead), runs.dim * bytes);
      sums.prefetch_run(run + kRunsAhead, runs.dim);
    }
    if (to.rows != nullptr) to.rows[run] = row_of(runs.table, run);
    for (std::int64_t first = 0; first < runs.dim; first += kWindow) {
      const std::int64_t columns = window_at(first, runs.dim);
      store(sums.sum(run, first, columns), columns, place_of(run) + first * bytes);
    }
  }
}

template <Element kElement>
void widen(const std::uint8_t* row, std::int64_t first, std::int64_t count, float* out) {
  for_each_vector(0, count, [&](std::int64_t column, auto... tail) {
    Floats::store(out + column, load<kElement>(row, first + column, tail...));
  });
}

template <int kBits>
void decode(const std::uint8_t* codes, std::int64_t count, float scale, float bias, float* out) {
  constexpr int kFields = 8 / kBits;
  for (std::int64_t byte = 0; byte < count / kFields; ++byte) {
    for (int field = 0; field < kFields; ++field) {
      const auto code = static_cast<float>(codes[byte] >> field * kBits & ((1 << kBits) - 1));
      out[byte * kFields + field] = bias + code * scale;
    }
  }
}

// Writes a window of a row's values to `out`, which has room for whole vectors.
inline void read_row(const Source& table, std::int64_t row, std::int64_t first, std::int64_t count,
                     float* out) {
  const std::uint8_t* codes = table.codes + row * table.stride;
  const auto& encoding = table.encoding;
  if (encoding.scale == embedding_bag::detail::Real::none) {
    if (table.element == Element::f32) return widen<Element::f32>(codes, first, count, out);
    if (table.element == Element::f16) return widen<Element::f16>(codes, first, count, out);
    return widen<Element::bf16>(codes, first, count, out);
  }
  const embedding_bag::detail::RowReader reader(encoding, codes,
                                                table.pairs + row * table.pair_stride);
  if (!table.is_torch) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = reader.decoded(first + i);
    return;
  }
  const auto read = encoding.bits == 8 ? decode<8> : encoding.bits == 4 ? decode<4> : decode<2>;
  read(codes + first * encoding.bits / 8, count, reader[0].scale, reader[0].bias, out);
}

inline void prefetch_rows(const Source& table, const Staged& entries, std::int64_t columns) {
  for (int i = 0; i < entries.count; ++i) {
    prefetch(table.codes + entries.rows[i] * table.stride, columns * table.encoding.bits / 8);
  }
}

inline void multiply_rows(const Source& table, const Staged& entries, std::int64_t dim,
                          const float* gradient, float* out) {
  alignas(64) float values[kWindow];
  prefetch_rows(table, entries, dim);
  for (int i = 0; i < entries.count; ++i) {
    Vector sum{};
    for (std::int64_t first = 0; first < dim; first += kWindow) {
      read_row(table, entries.rows[i], first, window_at(first, dim), values);
      for_each_vector(0, window_at(first, dim), [&](std::int64_t column, auto... count) {
        sum = Floats::add_product(sum, without_tail(Floats::load(values + column), count...),
                                  load<Element::f32>(gradient, first + column, count...));
      });
    }
    out[entries.positions[i]] = Floats::sum(sum);
  }
}

inline void challenge(const Source& table, const Staged& entries, std::int64_t first,
                      std::int64_t count, float* best, std::int32_t* winners) {
  alignas(64) float values[kWindow];
  prefetch_rows(table, entries, count);
  for (int i = 0; i < entries.count; ++i) {
    const std::int32_t position = entries.positions[i];
    read_row(table, entries.rows[i], first, count, values);
    for (std::int64_t column = 0; column < count; ++column) {
      const float value = values[column], most = best[column];
      const std::int32_t winner = winners[column];
      const bool has_won = wins(value, most, winner);
      best[column] = has_won ? value : most;
      winners[column] = has_won ? position : winner;
    }
  }
}

}  // namespace
}  // namespace kernstamp::training::detail
