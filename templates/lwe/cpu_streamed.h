// Reading the key bounds the keyswitch of a few ciphertexts. So its rows pass once, unpacked, while
// the outputs stay in cache.
#pragma once

#include <cstddef>
#include <cstdint>

#include "templates/lwe/cpu_blocked.h"

namespace kernstamp::lwe::detail::cpu {
namespace {

// This many rows are read side by side. They lie far apart and each is followed by its neighbour,
// so the processor prefetches eight long streams, which is quicker than one.
inline constexpr int kStreams = 8;

template <class Product, class Word = typename Product::Word>
void subtract_rows(const Word* const* rows, const typename Product::Digit* digits, int columns,
                   Word* out) {
  using Lanes = typename simd::VectorLanes<Word, 32>::V;
  constexpr int kLanes = sizeof(Lanes) / sizeof(Word);
  constexpr bool kIsWide = sizeof(Vector) > sizeof(Lanes);
  // 32-bit words only wait for the key, and narrower loads bring that sooner.
  constexpr bool kUsesPairs = !kIsWide || sizeof(Word) == 8;
  Vector factors[kStreams];
  for (int s = 0; s < kStreams; ++s) factors[s] = Product::broadcast(digits + s);
  int column = 0;
  for (; kUsesPairs && column + Product::kWords <= columns; column += Product::kWords) {
    Pair sums = {};
#pragma GCC unroll 8
    for (int s = 0; s < kStreams; ++s) {
      const Pair words = Product::pack(rows[s] + column, nullptr);
      sums = {Product::add_first(sums.first, words.first, factors[s]),
              Product::add_second(sums.second, words.second, factors[s])};
    }
    Product::subtract(out + column, sums);
  }
  // Narrower vectors take most of the columns that wide Pairs leave.
  for (; kIsWide && column + kLanes <= columns; column += kLanes) {
    auto rest = simd::read<Lanes>(out + column);
    for (int s = 0; s < kStreams; ++s) {
      rest -= simd::read<Lanes>(rows[s] + column) * static_cast<Word>(digits[s]);
    }
    __builtin_memcpy(out + column, &rest, sizeof rest);
  }
  for (; column < columns; ++column) {
    Word sum = 0;
    for (int s = 0; s < kStreams; ++s) sum += rows[s][column] * static_cast<Word>(digits[s]);
    out[column] -= sum;
  }
}

// Threads that share an output would fight over the cache lines where their columns meet. So each
// keeps its columns on its own stack until the end, if they fit.
template <class Word, int kMost>
class Outputs {
 public:
  Outputs(const Call& call, Columns columns) : count_(call.count), width_(columns.count) {
    const std::int64_t stride = call.shape.output_dimension + 1;
    is_copied_ = width_ < stride && count_ * width_ <= kRoom;
    for (int c = 0; c < count_; ++c) {
      const std::int64_t row = row_at(call.out_index, call.first + c);
      outs_[c] = static_cast<Word*>(call.out) + row * stride + columns.first;
      if (is_copied_) __builtin_memcpy(of(c), outs_[c], width_ * sizeof(Word));
    }
  }

  Word* of(int c) { return is_copied_ ? copies_ + c * width_ : outs_[c]; }

  void write_back() {
    for (int c = 0; c < count_ && is_copied_; ++c) {
      __builtin_memcpy(outs_[c], of(c), width_ * sizeof(Word));
    }
  }

 private:
  static constexpr int kRoom = std::size_t{48} * 1024 / sizeof(Word);

  alignas(64) Word copies_[kRoom];
  Word* outs_[kMost];
  std::int64_t count_;
  std::int64_t width_;
  bool is_copied_;
};

// The call has at most Schedule::kFew ciphertexts.
template <class Schedule, class Product>
[[gnu::noinline]] void run_streamed(const Call& call, Columns columns,
                                    Decompose<typename Product::Digit> decompose) {
  using Word = typename Product::Word;
  using Digit = typename Product::Digit;
  constexpr int kDepth = 256;
  const int dimension = static_cast<int>(call.shape.input_dimension);
  const int stride = static_cast<int>(call.shape.output_dimension) + 1;
  const int levels = call.shape.levels;

  Outputs<Word, Schedule::kFew> outputs(call, columns);
  Digit digits[Schedule::kFew][kDepth];
  int needed[kDepth];  // the rows that have a digit other than 0
  for (int word = 0; word < dimension && !is_interrupted(call); word += kDepth / levels) {
    const int words = least(kDepth / levels, dimension - word);
    for (int c = 0; c < call.count; ++c) decompose(call, call.first + c, word, words, digits[c]);
    int count = 0;
    for (int row = 0; row < words * levels; ++row) {
      Digit any = 0;
      for (int c = 0; c < call.count; ++c) any |= digits[c][row];
      needed[count] = row;
      count += any != 0 ? 1 : 0;
    }

    const Word* key = static_cast<const Word*>(call.key) + std::int64_t{word} * levels * stride;
    const int length = (count + kStreams - 1) / kStreams;
    for (int at = 0; at < length; ++at) {
      for (int c = 0; c < call.count; ++c) {
        const Word* rows[kStreams];
        Digit factors[kStreams];
        for (int s = 0; s < kStreams; ++s) {
          const bool exists = s * length + at < count;
          const int row = needed[exists ? s * length + at : at];
          rows[s] = key + row * stride + columns.first;
          factors[s] = exists ? digits[c][row] : 0;
        }
        subtract_rows<Product>(rows, factors, columns.count, outputs.of(c));
      }
    }
  }
  outputs.write_back();
}

}  // namespace
}  // namespace kernstamp::lwe::detail::cpu
