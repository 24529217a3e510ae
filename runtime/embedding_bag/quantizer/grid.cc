// Under torch's and ggml's rules each step is one f32 operation in their order. A shorter formula,
// such as dividing by the scale, changes some bytes.
#include "embedding_bag/quantizer/grid.h"

#include <algorithm>
#include <cmath>

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr float kLeastF16 = 0x1p-24F;

std::uint32_t bits_of(Real type, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == Real::f16) return to_f16(value);
  if (type == Real::bf16) return to_bf16(value);
  if (type == Real::e8m0) return bits >> 23 != 0 ? (bits >> 23) + 1 : bits >> 22;
  return bits;
}

float real_with(Real type, std::uint32_t bits) {
  return real_at(type, reinterpret_cast<const std::uint8_t*>(&bits));
}

float round_to(Real type, float value) { return real_with(type, bits_of(type, value)); }

Grid torch_grid(const Format& format, float low, float high) {
  const auto top = static_cast<float>((1U << format.bits) - 1);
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

// The greatest size goes to the codes' top power of two, as in the Microscaling formats. ggml takes
// its logarithm in f32, which rounds up just under a power of two.
float power_scale(const Codebook& book, float size) {
  if (size == 0) return float_with(half_of_e8m0(0));
  int exponent = std::ilogb(size);
  if (book.format.rounding == Rounding::ggml) {
    constexpr std::uint32_t kNearlyTwo = 0x7FFF00;
    const bool may_round = (std::bit_cast<std::uint32_t>(size) & kNearlyTwo) == kNearlyTwo;
    if (may_round) exponent = static_cast<int>(::floorf(static_cast<float>(::log2(size))));
  }
  const int byte = exponent - std::ilogb(std::max(book.highest, -book.lowest)) + 128;
  return byte > 255 ? INFINITY : float_with(half_of_e8m0(std::max(byte, 0)));
}

// The first value of the greatest size, with its sign, goes to the code of the greatest size.
float lopsided_scale(const Codebook& book, Floats block, Extremes extremes) {
  float extreme = -extremes.low > extremes.high ? extremes.low : extremes.high;
  if (-extremes.low == extremes.high) {
    extreme = *std::ranges::find(block, ::fabsf(extreme), ::fabsf);
  }
  return extreme / (-book.lowest > book.highest ? book.lowest : book.highest);
}

}  // namespace

Extremes extremes_of(Floats values) {
  // Two of each keep the pipes full. Only NaN and infinity do not give 0 when multiplied by it.
  const Quad tail = tail_of(values, values.size() - values.size() % 4);
  Quad low[] = {tail, tail}, high[] = {tail, tail};
  auto odd = QuadBits(tail * 0);
  const auto take = [&](int which, std::size_t at) {
    const Quad x = quad_at(values.data() + at);
    low[which] = least(low[which], x);
    high[which] = most(high[which], x);
    odd |= x != x;
  };
  std::size_t at = 0;
  for (; at + 8 <= values.size(); at += 8) take(0, at), take(1, at + 4);
  if (at + 4 <= values.size()) take(0, at);
  const Quad lows = least(low[0], low[1]), highs = most(high[0], high[1]);
  odd |= QuadBits(lows * 0) | QuadBits(highs * 0);
  return {std::min(std::min(lows[0], lows[1]), std::min(lows[2], lows[3])),
          std::max(std::max(highs[0], highs[1]), std::max(highs[2], highs[3])),
          ((odd[0] | odd[1] | odd[2] | odd[3]) & INT32_MAX) == 0};
}

Codebook::Codebook(const Format& of)
    : format(of), unit(of.scale == Real::e8m0 ? 2 : 1), lowest(INFINITY), highest(-INFINITY) {
  for (std::uint32_t code = 0; code < 1U << format.bits; ++code) {
    const float value = value_of_code(format, code) * unit;
    if (!__builtin_isfinite(value)) continue;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
}

Grid Codebook::grid_for(Floats block, Extremes extremes) const {
  const auto [low, high, finite] = extremes;
  if (format.rounding == Rounding::torch) return torch_grid(format, low, high);
  const bool is_ggml = format.rounding == Rounding::ggml;
  const float size = std::max(::fabsf(low), ::fabsf(high));
  Grid grid{0, 0};
  if (format.scale == Real::e8m0) {
    grid.scale = power_scale(*this, size);
  } else if (format.bias != Real::none) {
    grid.scale = (high - low) / (highest - lowest);
    grid.bias = lowest == 0 ? low : low - lowest * grid.scale;
  } else if (is_ggml && format.flip == 0 && highest != -lowest) {
    grid.scale = lopsided_scale(*this, block, extremes);
  } else {
    grid.scale = size / std::min(highest, -lowest);
  }
  if (is_ggml) {
    grid.factor = __builtin_isfinite(1 / grid.scale) ? 1 / grid.scale : 0;
    return grid;
  }
  // A subnormal scale has too few bits to be rounded down, or the greatest values would be cut off.
  Grid kept = stored(grid.scale, grid.bias);
  const float least_normal = format.scale == Real::f16 ? 0x1p-14F : 0x1p-126F;
  const bool has_range = format.bias != Real::none ? high > low : size > 0;
  if (kept.scale < least_normal && has_range && format.scale != Real::e8m0) {
    kept.scale = real_with(format.scale, bits_of(format.scale, kept.scale) + 1);
  }
  return kept;
}

Grid Codebook::stored(double scale, double bias) const {
  return {round_to(format.scale, static_cast<float>(scale)),
          format.bias == Real::none ? 0 : round_to(format.bias, static_cast<float>(bias))};
}

bool Codebook::holds(Grid grid) const {
  // Every type holds these, and rounding would take a short row as long as its codes do.
  if (::fabsf(grid.scale) < 0x1p15F && ::fabsf(grid.bias) < 0x1p15F) return true;
  const Grid kept = stored(grid.scale, grid.bias);
  return __builtin_isfinite(grid.scale) && __builtin_isfinite(kept.scale) &&
         __builtin_isfinite(kept.bias);
}

void Codebook::write(Grid grid, std::uint8_t* pair) const {
  for (const auto& [type, value] :
       {std::pair(format.scale, grid.scale), {format.bias, grid.bias}}) {
    const std::uint32_t bits = bits_of(type, value);
    for (int byte = 0; byte < size_of(type); ++byte) *pair++ = bits >> 8 * byte;
  }
}

}  // namespace kernstamp::embedding_bag::detail
