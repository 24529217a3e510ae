// A coder gives the codes of floats on one grid. `nearest` gives the value of the code that lies
// nearest to a number, for a search that has divided by the scale itself.
#pragma once

#include <cmath>

#include "embedding_bag/quantizer/grid.h"

namespace kernstamp::embedding_bag::detail {

// A scale of 0 stands for a block of one value, whose code may be any.
inline Quad divisor_of(Grid grid) { return splat(grid.scale != 0 ? grid.scale : INFINITY); }

// torch rounds ties to even. ggml rounds them away from 0 for signed codes, and up for the others.
template <Rounding How, bool Signed = false>
class IntegerCoder {
 public:
  IntegerCoder(const Codebook& book, Grid grid)
      : bias_(splat(grid.bias)),
        factor_(How == Rounding::nearest ? divisor_of(grid) * book.unit
                                         : splat(grid.factor / book.unit)),
        lowest_(splat(book.lowest / book.unit)),
        highest_(splat(book.highest / book.unit)),
        zero_(splat(book.format.flip != 0 ? 0.0F : static_cast<float>(book.format.offset))),
        mask_((1 << book.format.bits) - 1) {}

  QuadBits operator()(Quad x) const {
    const Quad exact = How == Rounding::nearest ? (x - bias_) / factor_ : (x - bias_) * factor_;
    const Quad value = clamped(exact, lowest_, highest_);
    if constexpr (How == Rounding::torch) return QuadBits(value + kWhole) & 0xFF;
    if constexpr (How == Rounding::nearest) {
      return (QuadBits(value + kWhole) + truncated(zero_)) & mask_;
    }
    // With a whole half, the float just under one half would round up.
    if constexpr (Signed)
      return truncated(value + with_sign_of(value, splat(0x1.fffffep-2F))) & mask_;
    return truncated(value + (zero_ + 0.5F));
  }

  [[nodiscard]] Quad nearest(Quad exact) const {
    return clamped(exact, lowest_, highest_) + kWhole - kWhole;
  }

 private:
  static constexpr float kWhole = 0x1.8p23F;  // The last place of a sum with it is worth 1.

  Quad bias_, factor_, lowest_, highest_, zero_;
  std::int32_t mask_;
};

template <int Exponent, int Fraction>
class FloatCoder {
  using Code = SmallFloat<Exponent, Fraction>;

 public:
  FloatCoder(const Codebook& book, Grid grid)
      : bias_(splat(grid.bias)),
        scale_(divisor_of(grid) * book.unit),
        highest_(splat(book.highest / book.unit)) {}

  QuadBits operator()(Quad x) const {
    return Code::bits_of(clamped((x - bias_) / scale_, -highest_, highest_));
  }

  [[nodiscard]] Quad nearest(Quad exact) const {
    return with_sign_of(exact, Code::rounded(least(size_of(exact), highest_)));
  }

 private:
  Quad bias_, scale_, highest_;
};

// Of two values that are as near, the first in the list wins.
class ListCoder {
 public:
  ListCoder(const Codebook& book, Grid grid)
      : values_(book.format.values, std::size_t{1} << book.format.bits), bias_(splat(grid.bias)) {
    for (std::size_t code = 0; code < values_.size(); ++code) {
      scaled_[code] = splat(values_[code] * book.unit * grid.scale);
    }
  }

  QuadBits operator()(Quad x) const {
    const Quad own = x - bias_;
    Quad error = splat(INFINITY);
    QuadBits best{};
    for (std::size_t code = 0; code < values_.size(); ++code) {
      const Quad distance = size_of(scaled_[code] - own);
      best = distance < error ? QuadBits{} + static_cast<int>(code) : best;
      error = least(distance, error);
    }
    return best;
  }

  [[nodiscard]] Quad nearest(Quad exact) const {
    Quad error = splat(INFINITY), best{};
    for (const float value : values_) {
      const Quad distance = size_of(value - exact);
      best = distance < error ? splat(value) : best;
      error = least(distance, error);
    }
    return best;
  }

 private:
  Floats values_;
  Quad bias_;
  Quad scaled_[16];
};

// Calls `use` with the coder of the format that rounds so.
template <class Use>
auto with_coder(const Codebook& book, Rounding rounding, Grid grid, const Use& use) {
  const Meaning meaning = book.format.meaning;
  if (meaning == Meaning::e4m3) return use(FloatCoder<4, 3>(book, grid));
  if (meaning == Meaning::e5m2) return use(FloatCoder<5, 2>(book, grid));
  if (meaning == Meaning::listed) return use(ListCoder(book, grid));
  if (rounding == Rounding::torch) return use(IntegerCoder<Rounding::torch>(book, grid));
  if (rounding == Rounding::nearest) return use(IntegerCoder<Rounding::nearest>(book, grid));
  if (book.format.flip != 0) return use(IntegerCoder<Rounding::ggml, true>(book, grid));
  return use(IntegerCoder<Rounding::ggml>(book, grid));
}

}  // namespace kernstamp::embedding_bag::detail
