// What the bytes of a row mean, in any format, and the plain scalar code that reads them. It is for
// the host and the device. Kernels include this, so every function here has internal linkage.
#pragma once

#include <cstdint>

#include "kernstamp/detail/fault.h"

namespace kernstamp::embedding_bag::detail {

// This is the type of a scale or a bias. An e8m0 is a byte e that stands for 2^(e - 127).
enum class Real : std::uint8_t { none, f32, f16, bf16, e8m0 };

enum class Meaning : std::uint8_t { f32, f16, bf16, integer, e4m3, e5m2, listed };

// A column is worth its code's value, times a scale, plus a bias. Those two are its pair.
struct Encoding {
  Meaning meaning;
  std::uint8_t bits;  // of one column
  Real scale;
  Real bias;
  // An integer code is worth (code ^ flip) - offset.
  std::uint8_t flip;
  std::uint8_t offset;
  // The next five are 0 where a whole row has one pair.
  std::uint8_t block;  // So many columns share a pair.
  std::uint8_t block_bytes;
  std::uint8_t codes_in_block;
  std::uint8_t pair_in_block;
  bool halves;       // Low nibbles hold the first half of a block, and high ones the second.
  float values[16];  // of listed codes
};

namespace {  // NOLINT(misc-anonymous-namespace-in-header)

KERNSTAMP_HOST_DEVICE inline float float_with(std::uint32_t bits) {
  float value = 0;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// The address need not be aligned.
template <class Word>
KERNSTAMP_HOST_DEVICE inline Word word_at(const std::uint8_t* at) {
  Word word = 0;
  __builtin_memcpy(&word, at, sizeof word);
  return word;
}

KERNSTAMP_HOST_DEVICE inline float from_f16(std::uint32_t bits) {
  const std::uint32_t rest = bits & 0x7FFFU;
  const float size = rest < 0x0400
                         ? static_cast<float>(rest) * 0x1p-24F
                         : float_with((rest << 13) + (rest >= 0x7C00 ? 0x70000000U : 0x38000000U));
  return (bits & 0x8000U) != 0 ? -size : size;
}

KERNSTAMP_HOST_DEVICE constexpr int size_of(Real type) {
  return type == Real::none ? 0 : type == Real::f32 ? 4 : type == Real::e8m0 ? 1 : 2;
}

// A float cannot hold the greatest e8m0. So this gives half of one, and codes count double.
KERNSTAMP_HOST_DEVICE constexpr std::uint32_t half_of_e8m0(std::uint32_t byte) {
  return byte < 2 ? 0x00200000U << byte : (byte - 1) << 23;
}

// Adding the -0 of Real::none changes no value.
KERNSTAMP_HOST_DEVICE inline float real_at(Real type, const std::uint8_t* at) {
  if (type == Real::none) return -0.0F;
  if (type == Real::f32) return float_with(word_at<std::uint32_t>(at));
  if (type == Real::e8m0) return float_with(half_of_e8m0(*at));
  const std::uint32_t half = word_at<std::uint16_t>(at);
  return type == Real::f16 ? from_f16(half) : float_with(half << 16);
}

KERNSTAMP_HOST_DEVICE inline float value_of_code(const Encoding& encoding, std::uint32_t code) {
  if (encoding.meaning == Meaning::integer) {
    return static_cast<float>(static_cast<int>(code ^ encoding.flip) - encoding.offset);
  }
  if (encoding.meaning == Meaning::listed) return encoding.values[code];
  if (encoding.meaning == Meaning::e5m2) return from_f16(code << 8);
  const std::uint32_t rest = code & 0x7F;
  return from_f16((code & 0x80) << 8 | (rest == 0x7F ? 0x7E00 : rest << 7)) * 256;
}

// A column is worth stored * scale + bias.
struct Column {
  float stored;
  float scale;
  float bias;
};

// This reads one row. `codes` and `pair` are where a Call says that they begin.
class RowReader {
 public:
  KERNSTAMP_HOST_DEVICE RowReader(const Encoding& encoding, const std::uint8_t* codes,
                                  const std::uint8_t* pair)
      : encoding_(encoding), codes_(codes) {
    if (encoding.scale != Real::none && encoding.block == 0) read_pair(pair, shared_);
  }

  [[nodiscard]] KERNSTAMP_HOST_DEVICE Column operator[](std::uint32_t column) const {
    const Encoding& own = encoding_;
    Column found = shared_;
    if (own.scale == Real::none) {
      const Real type = own.bits == 32                ? Real::f32
                        : own.meaning == Meaning::f16 ? Real::f16
                                                      : Real::bf16;
      found.stored = real_at(type, codes_ + column * own.bits / 8);
      return found;
    }
    const std::uint8_t* codes = codes_;
    if (own.block != 0) {
      const std::uint8_t* block = codes + column / own.block * own.block_bytes;
      read_pair(block + own.pair_in_block, found);
      codes = block + own.codes_in_block;
      column %= own.block;
      if (own.halves) column = 2 * column % own.block + 2 * column / own.block;
    }
    const std::uint32_t bit = column * own.bits;
    found.stored = value_of_code(own, codes[bit / 8] >> bit % 8 & ((1U << own.bits) - 1));
    if (own.scale == Real::e8m0) found.stored *= 2;
    return found;
  }

  [[nodiscard]] KERNSTAMP_HOST_DEVICE float decoded(std::uint32_t column) const {
    const auto [stored, scale, bias] = (*this)[column];
    if (encoding_.scale == Real::none) return stored;
    return encoding_.bias == Real::none ? stored * scale : __builtin_fmaf(stored, scale, bias);
  }

 private:
  KERNSTAMP_HOST_DEVICE void read_pair(const std::uint8_t* at, Column& to) const {
    to.scale = real_at(encoding_.scale, at);
    to.bias = real_at(encoding_.bias, at + size_of(encoding_.scale));
  }

  const Encoding& encoding_;
  const std::uint8_t* codes_;
  Column shared_ = {0, 1, -0.0F};
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
