// Under torch's and ggml's rules each step is one f32 operation in their order. A shorter formula,
// such as dividing by the scale, changes some bytes.
#include "embedding_bag/quantizer/grid.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr float kLeastF16 = 0x1p-24F;

// The library's own may come from a parent project that has other floating-point flags.
float lesser(float a, float b) { return a < b ? a : b; }
float greater(float a, float b) { return a > b ? a : b; }

// Most scales are normal f16s, and a short row would wait longer for a call than for its codes.
bool is_normal_f16(float value) { return ::fabsf(value) >= 0x1p-14F && ::fabsf(value) < 0x1p15F; }
template <class Bits>
Bits with_ten_bits(Bits bits) {
  return (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU;
}

[[gnu::always_inline]] inline std::uint32_t bits_of(Real type, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == Real::f16) {
    if (!is_normal_f16(value)) return to_f16(value);
    return ((with_ten_bits(bits) - 0x38000000U) >> 13 & 0x7FFF) | (bits >> 16 & 0x8000);
  }
  if (type == Real::bf16) return to_bf16(value);
  if (type == Real::e8m0) return bits >> 23 != 0 ? (bits >> 23) + 1 : bits >> 22;
  return bits;
}

float real_with(Real type, std::uint32_t bits) {
  return real_at(type, reinterpret_cast<const std::uint8_t*>(&bits));
}

[[gnu::always_inline]] inline float round_to(Real type, float value) {
  if (type == Real::f16 && is_normal_f16(value))
    return float_with(with_ten_bits(std::bit_cast<std::uint32_t>(value)));
  return real_with(type, bits_of(type, value));
}

// `side` is 1 to round up, and -1 to round down.
float round_towards(Real type, float value, float side) {
  const std::uint32_t bits = bits_of(type, value);
  const float nearest = real_with(type, bits);
  if ((value - nearest) * side <= 0) return nearest;
  return real_with(type, value * side > 0 ? bits + 1 : bits - 1);
}

Grid torch_grid(const Format& format, float top, Extremes extremes) {
  const auto [low, high] = extremes;
  // So small a scale has too few bits in f16, or none. It is rounded up, and the codes follow it.
  if (format.scale_first && high > low && (high - low) / top < top * kLeastF16) {
    const float bias = round_to(Real::f16, low);
    const float steps = ::ceilf((high - bias) / top / kLeastF16);
    const float scale = round_to(Real::f16, (steps > 1 ? steps : 1) * kLeastF16);
    return {scale, bias, 1.0F / scale};
  }
  if (format.bits == 8) return {(high - low) / 255.0F, low, 255.0F / (high - low + 1e-8F)};
  // The bias may round up past the maximum, and the scale is then negative.
  const float bias = round_to(Real::f16, low);
  float scale = round_to(Real::f16, (high - bias) / top);
  if (scale == 0) scale = 1;
  return {scale, bias, 1.0F / scale};
}

// This is torch_grid for four spans at once, since short rows spend a third of their time there.
// It returns false unless all four are ordinary: finite, with a scale and a bias well inside f16.
bool four_torch_grids(const Format& format, float top, const Extremes* own, Grid* grids) {
  using Floats = float __attribute__((vector_size(16)));
  using Bits = std::uint32_t __attribute__((vector_size(16)));
  const auto size = [](Floats x) { return Floats(Bits(x) & 0x7FFFFFFFU); };
  const Floats low = {own[0].low, own[1].low, own[2].low, own[3].low};
  const Floats high = {own[0].high, own[1].high, own[2].high, own[3].high};
  auto is_ordinary = (size(low) < 0x1p14F) & (size(high) < 0x1p14F);
  if (format.scale_first) is_ordinary &= high - low > 2 * top * top * kLeastF16;
  Floats scale, bias = low, factor;
  if (format.bits == 8) {
    scale = (high - low) / 255.0F;
    factor = 255.0F / (high - low + 1e-8F);
  } else {
    bias = Floats(with_ten_bits(Bits(low)));
    scale = (high - bias) / top;
    is_ordinary &= ((size(low) >= 0x1p-14F) | (low == 0)) & (scale >= 0x1p-14F);
    scale = Floats(with_ten_bits(Bits(scale)));
    factor = 1.0F / scale;
  }
  for (int i = 0; i < 4; ++i) grids[i] = {scale[i], bias[i], factor[i]};
  const auto [first, last] = std::bit_cast<std::array<std::int64_t, 2>>(is_ordinary);
  return (first & last) == -1;
}

// The greatest size goes to the codes' top power of two, as in the Microscaling formats. ggml takes
// its logarithm in f32, which rounds up just under a power of two.
float power_scale(const Codebook& book, float size) {
  if (size == 0) return float_with(half_of_e8m0(0));
  constexpr std::uint32_t kNearlyTwo = 0x7FFF00;
  const bool may_round = book.format.rounding == Rounding::ggml &&
                         (std::bit_cast<std::uint32_t>(size) & kNearlyTwo) == kNearlyTwo;
  const int exponent = may_round
                           ? static_cast<int>(::floorf(static_cast<float>(::log2(double{size}))))
                           : ::ilogbf(size);
  const int byte = exponent - ::ilogbf(lesser(book.highest, -book.lowest)) + 128;
  return byte > 255 ? INFINITY : float_with(half_of_e8m0(byte > 0 ? byte : 0));
}

// The first value of the greatest size, with its sign, goes to the code of the greatest size.
float lopsided_scale(const Codebook& book, const float* values, std::int64_t count,
                     Extremes extremes) {
  float extreme = -extremes.low > extremes.high ? extremes.low : extremes.high;
  if (-extremes.low == extremes.high) {
    std::int64_t first = 0;
    while (first + 1 < count && ::fabsf(values[first]) != ::fabsf(extreme)) ++first;
    extreme = values[first];
  }
  return extreme / (-book.lowest > book.highest ? book.lowest : book.highest);
}

// A bias of 16 bits may move by more than the whole range. So it is rounded away from the end with
// the greater code, and the scale grows until that code reaches its end again.
Grid with_stored_bias(const Codebook& book, Grid grid, Extremes extremes) {
  const bool is_top = book.highest >= -book.lowest;
  const float bias = round_towards(book.format.bias, grid.bias, is_top ? -1 : 1);
  if (bias == grid.bias) return grid;
  return {is_top ? (extremes.high - bias) / book.highest : (extremes.low - bias) / book.lowest,
          bias};
}

Grid own_grid(const Codebook& book, const float* values, std::int64_t count, Extremes extremes) {
  const Format& format = book.format;
  const auto [low, high] = extremes;
  const bool is_ggml = format.rounding == Rounding::ggml;
  const float size = greater(::fabsf(low), ::fabsf(high));
  Grid grid{0, 0};
  if (format.scale == Real::e8m0) {
    grid.scale = power_scale(book, size);
  } else if (format.bias != Real::none) {
    grid.scale = (high - low) / (book.highest - book.lowest);
    grid.bias = book.lowest == 0 ? low : low - book.lowest * grid.scale;
  } else if (is_ggml && format.flip == 0 && book.highest != -book.lowest) {
    grid.scale = lopsided_scale(book, values, count, extremes);
  } else {
    grid.scale = size / lesser(book.highest, -book.lowest);
  }
  if (is_ggml) {
    const float factor = 1 / (grid.scale * book.unit);
    return {grid.scale, grid.bias, __builtin_isfinite(factor) ? factor : 0};
  }
  if (!can_store(format, grid)) return grid;
  if (format.bias != Real::none) grid = with_stored_bias(book, grid, extremes);
  // A subnormal scale has too few bits to be rounded down, or the greatest values would be cut off.
  Grid kept = stored(format, grid.scale, grid.bias);
  const float least_normal = format.scale == Real::f16 ? 0x1p-14F : 0x1p-126F;
  const bool has_range = format.bias != Real::none ? high > low : size > 0;
  if (kept.scale < least_normal && has_range && format.scale != Real::e8m0) {
    kept.scale = real_with(format.scale, bits_of(format.scale, kept.scale) + 1);
  }
  return kept;
}

// Near the greatest float, a finite scale may still take a code to infinity.
bool decodes_finitely(const Codebook& book, Grid grid) {
  const Grid kept = stored(book.format, grid.scale, grid.bias);
  return __builtin_isfinite(::fmaf(book.lowest, kept.scale, kept.bias)) &&
         __builtin_isfinite(::fmaf(book.highest, kept.scale, kept.bias));
}

void write_reals(Real type, const Grid* grids, float Grid::* which, std::int64_t count,
                 std::uint8_t* out, std::int64_t stride) {
  const auto each = [&](Real known) __attribute__((always_inline)) {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint32_t bits = bits_of(known, grids[i].*which);
      std::memcpy(out + i * stride, &bits, size_of(known));
    }
  };
  if (type == Real::f32) each(Real::f32);
  if (type == Real::f16) each(Real::f16);
  if (type == Real::bf16) each(Real::bf16);
  if (type == Real::e8m0) each(Real::e8m0);
}

}  // namespace

Codebook codebook_of(const Format& format) {
  Codebook book{format, format.scale == Real::e8m0 ? 2.0F : 1.0F, INFINITY, -INFINITY};
  for (std::uint32_t code = 0; format.bits <= 8 && code < 1U << format.bits; ++code) {
    const float value = value_of_code(format, code) * book.unit;
    if (!__builtin_isfinite(value)) continue;
    book.lowest = lesser(book.lowest, value);
    book.highest = greater(book.highest, value);
  }
  return book;
}

std::int64_t choose_grids(const Codebook& book, const Spans& spans, const Extremes* extremes,
                          Grid* grids) {
  const Format& format = book.format;
  const bool is_torch = format.rounding == Rounding::torch && format.scale != Real::none;
  for (std::int64_t span = 0; span < spans.count; ++span) {
    while (is_torch && span + 4 <= spans.count &&
           four_torch_grids(format, book.highest, extremes + span, grids + span)) {
      span += 4;
    }
    if (span == spans.count) break;
    const Extremes own = extremes[span];
    if (__builtin_isnan(own.high)) return span;
    if (format.scale == Real::none) {
      if (greater(own.high, -own.low) >= overflow_of(format)) return span;
      continue;
    }
    const Grid grid = is_torch
                          ? torch_grid(format, book.highest, own)
                          : own_grid(book, spans.first + span * spans.stride, spans.columns, own);
    const bool is_small = ::fabsf(grid.scale) < 0x1p15F && ::fabsf(grid.bias) < 0x1p15F;
    if (!is_small && !(can_store(format, grid) && decodes_finitely(book, grid))) return span;
    grids[span] = grid;
  }
  return spans.count;
}

Grid stored(const Format& format, double scale, double bias) {
  return {round_to(format.scale, static_cast<float>(scale)),
          format.bias == Real::none ? 0 : round_to(format.bias, static_cast<float>(bias))};
}

bool can_store(const Format& format, Grid grid) {
  const Grid kept = stored(format, grid.scale, grid.bias);
  return __builtin_isfinite(grid.scale) && __builtin_isfinite(kept.scale) &&
         __builtin_isfinite(kept.bias);
}

void write_pairs(const Format& format, const Grid* grids, std::int64_t count, std::uint8_t* pairs,
                 std::int64_t stride) {
  if (format.scale == Real::f32 && format.bias == Real::f32) {
    for (std::int64_t i = 0; i < count; ++i) std::memcpy(pairs + i * stride, grids + i, 8);
    return;
  }
  write_reals(format.scale, grids, &Grid::scale, count, pairs, stride);
  write_reals(format.bias, grids, &Grid::bias, count, pairs + size_of(format.scale), stride);
}

float overflow_of(const Format& format) {
  return format.meaning == Meaning::f16    ? 65520.0F
         : format.meaning == Meaning::bf16 ? 0x1.ffp127F
                                           : INFINITY;
}

}  // namespace kernstamp::embedding_bag::detail
