// The quantiser's loops. The runtime chooses each span's scale and bias between the first two.
#pragma once

#include "templates/embedding_bag/quantizer_coders.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::int64_t kStep = 4 * kWidth;  // Their codes make one vector of bytes.
// Codes, and floats of 16 bits, are prefetched so many bytes ahead.
constexpr std::int64_t kCodesAhead = 2048, kHalvesAhead = 4096;

// That may lie past the array's end, where a pointer must not point.
KERNSTAMP_INLINE void prefetch(const void* at, std::int64_t ahead) {
  const std::uintptr_t later = reinterpret_cast<std::uintptr_t>(at) + ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(later));  // NOLINT(*-int-to-ptr)
}

// The last value stands in for those past the end.
KERNSTAMP_INLINE Vector padded(const float* values, std::int64_t at, std::int64_t count) {
  if (at + kWidth <= count) return Floats::load(values + at);
  return Floats::generate([=](int i) { return values[at + i < count ? at + i : count - 1]; });
}

template <int Gap = kWidth / 2>
KERNSTAMP_INLINE Vector least_of_alternate_lanes(Vector value) {
  if constexpr (Gap == 1) {
    return value;
  } else {
    return least_of_alternate_lanes<Gap / 2>(Floats::min(value, Floats::swap<Gap>(value)));
  }
}

// The highs are negated and put between the lows, so that one chain of minima finds both ends.
template <int... kLanes>
KERNSTAMP_INLINE Extremes extremes_of(Vector low, Vector high,
                                      std::integer_sequence<int, kLanes...> /*lanes*/) {
  const Vector first =
      Floats::shuffle<kLanes / 4 * 4 + kLanes % 4 / 2 + kLanes % 2 * kWidth...>(low, -high);
  const Vector last =
      Floats::shuffle<kLanes / 4 * 4 + kLanes % 4 / 2 + kLanes % 2 * kWidth + 2 ...>(low, -high);
  const Vector both = least_of_alternate_lanes(Floats::min(first, last));
  return {both[0], -both[1]};
}

struct Range {
  Vector low, high;
};

// A sum shows NaN and infinity, at one operation a vector.
KERNSTAMP_INLINE Range range_of_step(const float* values, Vector& total) {
  const Vector a = Floats::load(values), b = Floats::load(values + kWidth);
  const Vector c = Floats::load(values + 2 * kWidth), d = Floats::load(values + 3 * kWidth);
  total += (a + b) + (c + d);
  return {Floats::min(Floats::min(a, b), Floats::min(c, d)),
          Floats::max(Floats::max(a, b), Floats::max(c, d))};
}

// Which of two zeros a minimum keeps depends on the vector's width, so the first one is taken.
KERNSTAMP_INLINE Extremes with_first_zero(Extremes found, const float* values, std::int64_t count) {
  if (found.low != 0) return found;
  std::int64_t at = 0;
  while (at + 1 < count && values[at] != 0) ++at;
  return {values[at], found.high == 0 ? values[at] : found.high};
}

void find_extremes(const Spans& spans, Extremes* out) {
  const std::int64_t count = spans.count, columns = spans.columns, apart = spans.stride;
  const float* values = spans.first;
  Vector total{};
  if (columns < kStep) {
    for (std::int64_t span = 0; span < count; ++span, values += apart) {
      float low = values[0], high = values[0], sum = 0;
      for (std::int64_t at = 0; at < columns; ++at) {
        const float x = values[at];
        low = low < x ? low : x, high = high > x ? high : x, sum += x;
      }
      out[span] = with_first_zero({low, high}, values, columns);
      total += sum;
    }
  } else {
    for (std::int64_t span = 0; span < count; ++span, values += apart) {
      auto [low, high] = range_of_step(values + columns - kStep, total);
      for (std::int64_t at = 0; at < columns - kStep; at += kStep) {
        const Range more = range_of_step(values + at, total);
        low = Floats::min(low, more.low), high = Floats::max(high, more.high);
      }
      const Extremes found = extremes_of(low, high, std::make_integer_sequence<int, kWidth>());
      out[span] = with_first_zero(found, values, columns);
    }
  }
  // The sum may also have overflowed, so each value is looked at.
  if (__builtin_isfinite(Floats::sum(total))) return;
  for (std::int64_t span = 0; span < spans.count; ++span) {
    for (std::int64_t at = 0; at < columns; ++at) {
      if (!__builtin_isfinite(spans.first[span * spans.stride + at]))
        out[span].high = __builtin_nanf("");
    }
  }
}

template <class Word>
using Words = simd::VectorLanes<Word, sizeof(Vector)>;

// This gives the lower half of each lane of two vectors. GCC 12 would convert them lane by lane.
template <class Half, class Whole, int... kLanes>
KERNSTAMP_INLINE auto narrowed(Whole a, Whole b, std::integer_sequence<int, kLanes...> /*lanes*/) {
  using Halves = typename Words<Half>::V;
  return Words<Half>::template shuffle<2 * kLanes...>(Halves(a), Halves(b));
}
template <class Half, class Whole>
KERNSTAMP_INLINE auto narrowed(Whole a, Whole b) {
  return narrowed<Half>(a, b, std::make_integer_sequence<int, Words<Half>::kWidth>());
}

// Where one instruction rounds and others saturate, torch's codes need no clamp of their own.
template <int CodeBits, class Coder, class Load, class Lanes = simd::Lanes<float>>
KERNSTAMP_INLINE auto bytes_of(const Coder& coder, Load load) {
  using Bytes = Words<std::uint8_t>;
  constexpr std::uint8_t kTop = (1 << CodeBits) - 1;
  if constexpr (__is_same(Coder, IntegerCoder<Rounding::torch>) &&
                requires(Vector x) { Lanes::round_to_bytes(x, x, x, x); }) {
    const auto exact = [&](std::int64_t at) { return (load(at) - coder.bias) * coder.factor; };
    const auto bytes = Bytes::V(
        Lanes::round_to_bytes(exact(0), exact(kWidth), exact(2 * kWidth), exact(3 * kWidth)));
    return CodeBits == 8 ? bytes : Bytes::min(bytes, Bytes::splat(kTop));
  } else {
    const auto first = narrowed<std::uint16_t>(coder(load(0)), coder(load(kWidth)));
    const auto last = narrowed<std::uint16_t>(coder(load(2 * kWidth)), coder(load(3 * kWidth)));
    return narrowed<std::uint8_t>(first, last) & kTop;
  }
}

// This writes the codes of kStep columns, from the low bits up.
template <int CodeBits, class Coder, class Load>
KERNSTAMP_INLINE void write_step(const Coder& coder, Load load, std::uint8_t* out) {
  if constexpr (CodeBits == 16) {
    for (std::int64_t at = 0; at < kStep; at += 2 * kWidth) {
      simd::write(out + 2 * at, narrowed<std::uint16_t>(coder(load(at)), coder(load(at + kWidth))));
    }
  } else {
    auto bytes = bytes_of<CodeBits>(coder, load);
#pragma GCC unroll 2
    for (int bits = CodeBits; bits < 8; bits *= 2) {
      auto twos = Words<std::uint16_t>::V(bytes);
      twos |= twos >> (8 - bits);
      bytes = narrowed<std::uint8_t>(twos, twos);
    }
    __builtin_memcpy(out, &bytes, kStep * CodeBits / 8);
  }
}

// The last step overlaps the one before.
template <int CodeBits, class Coder>
KERNSTAMP_INLINE void write_span(const Coder& coder, const float* values, std::int64_t columns,
                                 std::uint8_t* out, std::int64_t ahead) {
  if (columns < kStep) [[unlikely]] {
    std::uint8_t bytes[2 * kStep];
    write_step<CodeBits>(coder, [=](std::int64_t i) { return padded(values, i, columns); }, bytes);
    for (std::int64_t i = 0; i < columns * CodeBits / 8; ++i) out[i] = bytes[i];
    return;
  }
  const auto step = [&](const float* from, std::uint8_t* to) __attribute__((always_inline)) {
    for (std::int64_t line = 0; line < 4 * kStep; line += 64) prefetch(from, 4 * ahead + line);
    prefetch(to, kCodesAhead);
    write_step<CodeBits>(coder, [=](std::int64_t i) { return Floats::load(from + i); }, to);
  };
  const float* const last = values + columns - kStep;
  std::uint8_t* const last_out = out + (columns - kStep) * CodeBits / 8;
  for (; values < last; values += kStep, out += kStep * CodeBits / 8) step(values, out);
  step(last, last_out);
}

template <class Coder>
void encode_by(const Codebook& book, const Spans& spans, const Grid* grids, std::uint8_t* out,
               std::int64_t stride) {
  const std::int64_t ahead = spans.ahead;
  const int bits = book.format.bits;
  const bool halves = book.format.halves;
  // A store of bytes may alias anything, so these would be read again after each.
  const std::int64_t count = spans.count, columns = spans.columns, apart = spans.stride;
  const float* values = spans.first;
  Coder coder(book);
  const auto each = [&](auto write) __attribute__((always_inline)) {
    for (std::int64_t span = 0; span < count; ++span, out += stride, values += apart) {
      coder.set(book, grids[span]);
      write();
    }
  };
  if (bits == 8) return each([&] { write_span<8>(coder, values, columns, out, ahead); });
  if (bits == 2) return each([&] { write_span<2>(coder, values, columns, out, ahead); });
  if (!halves) return each([&] { write_span<4>(coder, values, columns, out, ahead); });
  each([&] {
    alignas(Vector) std::uint8_t codes[128];  // No block is longer.
    write_span<8>(coder, values, columns, codes, ahead);
    for (std::int64_t i = 0; i < columns / 2; i += 16) {
      using Nibbles = simd::VectorLanes<std::uint8_t, 16>::V;
      const auto high = simd::read<Nibbles>(codes + columns / 2 + i);
      simd::write(out + i, (simd::read<Nibbles>(codes + i) & 15) | high << 4);
    }
  });
}

void encode(const Codebook& book, Rounding rounding, const Spans& spans, const Grid* grids,
            std::uint8_t* out, std::int64_t stride) {
  const std::int64_t ahead = spans.ahead;
  const Meaning meaning = book.format.meaning;
  const auto write_halves = [&](const auto& coder) {
    for (std::int64_t span = 0; span < spans.count; ++span) {
      write_span<16>(coder, spans.first + span * spans.stride, spans.columns, out + span * stride,
                     ahead);
    }
  };
  if (meaning == Meaning::f16) return write_halves(SmallFloat<5, 10>());
  if (meaning == Meaning::bf16) {
    return write_halves([](Vector x) { return (Bits(x) + 0x7FFF + (Bits(x) >> 16 & 1)) >> 16; });
  }
  const auto by = meaning == Meaning::e4m3        ? encode_by<FloatCoder<4, 3>>
                  : meaning == Meaning::e5m2      ? encode_by<FloatCoder<5, 2>>
                  : meaning == Meaning::listed    ? encode_by<ListCoder>
                  : rounding == Rounding::torch   ? encode_by<IntegerCoder<Rounding::torch>>
                  : rounding == Rounding::nearest ? encode_by<IntegerCoder<Rounding::nearest>>
                  : book.format.flip != 0         ? encode_by<IntegerCoder<Rounding::ggml, true>>
                                                  : encode_by<IntegerCoder<Rounding::ggml>>;
  by(book, spans, grids, out, stride);
}

// Every target sums the same 16 columns side by side, so that all of them find the same grid.
template <class Coder>
Moments measure_by(const Codebook& book, const float* values, std::int64_t count, float bias,
                   float factor) {
  constexpr std::int64_t kSide = 16, kParts = kSide / kWidth;
  constexpr std::int64_t kSummed = 1024;  // Floats add up so many terms before doubles take over.
  static_assert(kParts * kWidth == kSide);
  const Coder coder(book);
  const float middle = book.format.bias != Real::none ? (book.lowest + book.highest) / 2 : 0;
  const Vector lanes = Floats::generate([](int i) { return static_cast<float>(i); });
  double totals[5] = {};
  for (std::int64_t first = 0; first < count; first += kSummed) {
    const std::int64_t end = first + kSummed < count ? first + kSummed : count;
    Vector sums[kParts][5];
    for (std::int64_t part = 0; part < kParts; ++part) {
      Vector qs{}, rs{}, qq{}, qr{}, rr{};
      const auto add = [&](Vector x, Bits present) __attribute__((always_inline)) {
        const Vector exact = (x - bias) * factor, value = coder.nearest(exact);
        const auto q = Vector(Bits(value - middle) & present);
        const auto r = Vector(Bits(exact - value) & present);
        qs += q, rs += r, qq += q * q, qr += q * r, rr += r * r;
      };
      std::int64_t at = first + part * kWidth;
      for (; at + kWidth <= end; at += kSide) add(Floats::load(values + at), ~Bits{});
      if (at < end) add(padded(values, at, end), lanes < static_cast<float>(end - at));
      Vector* const own = sums[part];
      own[0] = qs, own[1] = rs, own[2] = qq, own[3] = qr, own[4] = rr;
    }
    for (int i = 0; i < 5; ++i) {
      for (std::int64_t gap = kParts / 2; gap > 0; gap /= 2) {
        for (std::int64_t part = 0; part < gap; ++part) sums[part][i] += sums[part + gap][i];
      }
      totals[i] += Floats::sum(sums[0][i]);
    }
  }
  return {totals[0], totals[1], totals[2], totals[3], totals[4]};
}

Moments measure(const Codebook& book, const float* values, std::int64_t count, float bias,
                float factor) {
  const Meaning meaning = book.format.meaning;
  const auto by = meaning == Meaning::e4m3     ? measure_by<FloatCoder<4, 3>>
                  : meaning == Meaning::e5m2   ? measure_by<FloatCoder<5, 2>>
                  : meaning == Meaning::listed ? measure_by<ListCoder>
                                               : measure_by<IntegerCoder<Rounding::nearest>>;
  return by(book, values, count, bias, factor);
}

template <class Lanes = simd::Lanes<float>>
void widen(Meaning from, const std::uint8_t* __restrict halves, std::int64_t count,
           float* __restrict out) {
  const auto half_at = [&](std::int64_t i) { return simd::read<std::uint16_t>(halves + 2 * i); };
  std::int64_t at = 0;
  if (from == Meaning::bf16) {
    for (; at < count; ++at) out[at] = float_with(std::uint32_t{half_at(at)} << 16);
  } else if constexpr (Lanes::kWidth > 1) {
    constexpr std::int64_t kLine = 32;
    const auto convert = [&](std::int64_t i) __attribute__((always_inline)) {
      Lanes::store(out + i, Lanes::load_f16(halves + 2 * i));
    };
    for (; at + kLine <= count; at += kLine) {
      prefetch(halves + 2 * at, kHalvesAhead);
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < kLine; i += Lanes::kWidth) convert(at + i);
    }
    for (; at + Lanes::kWidth <= count; at += Lanes::kWidth) convert(at);
  }
  for (; at < count; ++at) out[at] = from_f16(half_at(at));
}

constexpr Quantizer kQuantizer = {kStep, find_extremes, encode, measure, widen<>};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
