// Reading a call's ciphertexts and cutting their words into digits, for AVX2 and CUDA kernels.
//
// A `Set` is a generated struct: the word types In and Out, a signed State that holds
// base_log * levels + 1 bits, and kBaseLog and kLevels, which are 0 where the call decides.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernstamp/detail/lwe/call.h"

namespace kernstamp::lwe::detail {
namespace {

template <class Set>
KERNSTAMP_HOST_DEVICE int base_log_of(const Shape& shape) {
  return Set::kBaseLog != 0 ? Set::kBaseLog : shape.base_log;
}

template <class Set>
KERNSTAMP_HOST_DEVICE int levels_of(const Shape& shape) {
  return Set::kLevels != 0 ? Set::kLevels : shape.levels;
}

// A compact list's ciphertext is its bin's mask in a negacyclic rotation, and is never stored.
template <class Word>
struct Input {
  const Word* mask;
  const Word* body;
  int dimension;
  int rotation;

  KERNSTAMP_HOST_DEVICE Word operator[](int i) const {
    const bool wraps = i < rotation;
    const Word word = mask[i - rotation + (wraps ? dimension : 0)];
    return wraps ? 0 - word : word;
  }
};

template <class Word>
KERNSTAMP_HOST_DEVICE Input<Word> input_of(const Call& call, std::int64_t item) {
  const std::int64_t n = call.shape.input_dimension;
  const auto* words = static_cast<const Word*>(call.in);
  if (call.list_bodies == nullptr) {
    const Word* row = words + row_at(call.in_index, item) * (n + 1);
    return {row, row + n, static_cast<int>(n), 0};
  }
  const std::int64_t member = call.list_first + item;
  const std::int64_t rotation = member & (n - 1);
  return {words + (member - rotation), static_cast<const Word*>(call.list_bodies) + member,
          static_cast<int>(n), static_cast<int>(rotation)};
}

template <class Word>
KERNSTAMP_HOST_DEVICE Word* output_of(const Call& call, std::int64_t item) {
  const std::int64_t row = row_at(call.out_index, item);
  return static_cast<Word*>(call.out) + row * (call.shape.output_dimension + 1);
}

// Returns an input's body, rounded to the output's width.
template <class Set>
KERNSTAMP_HOST_DEVICE typename Set::Out body_of(const Call& call, std::int64_t item) {
  const auto body = *input_of<typename Set::In>(call, item).body;
  if constexpr (sizeof(body) == sizeof(typename Set::Out)) {
    return body;
  } else {
    return static_cast<std::uint32_t>((body + 0x80000000U) >> 32);
  }
}

// Yields a word's digits, least significant first. Ties go as in tfhe-rs, so -x need not mirror x.
template <class Set>
class Digits {
 public:
  using State = typename Set::State;

  Digits() = default;
  KERNSTAMP_HOST_DEVICE Digits(typename Set::In word, const Shape& shape) {
    const int kept = base_log_of<Set>(shape) * levels_of<Set>(shape);
    const auto top = static_cast<Bits>(word >> (8 * sizeof(word) - 1 - kept));
    const Bits rounding = top & 1;
    const Bits whole = Bits{1} << kept;
    const Bits value = ((top >> 1) + rounding) & (whole - 1);
    rest_ = static_cast<State>(value + rounding > whole / 2 ? value - whole : value);
  }

  KERNSTAMP_HOST_DEVICE State next(const Shape& shape) {
    const int base_log = base_log_of<Set>(shape);
    const Bits base = Bits{1} << base_log;
    const Bits low = static_cast<Bits>(rest_) & (base - 1);
    rest_ >>= base_log;
    const Bits breaks_tie = static_cast<Bits>(rest_) >> (base_log - 1) & 1;
    const Bits carry = low + breaks_tie > base / 2;
    rest_ += static_cast<State>(carry);
    return static_cast<State>(low - (carry << base_log));
  }

 private:
  using Bits = std::make_unsigned_t<State>;
  State rest_;
};

}  // namespace
}  // namespace kernstamp::lwe::detail
