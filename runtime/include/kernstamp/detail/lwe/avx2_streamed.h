// The keyswitch of a few ciphertexts, which is bound by reading the key: its rows pass once, in
// order and unpacked, while the outputs stay in cache.
#pragma once

#include <cstdint>

#include "kernstamp/detail/lwe/avx2_blocked.h"

namespace kernstamp::lwe::detail::avx2 {
namespace {

// Subtracts kRows rows, each times its digit. Meanwhile it fetches the rows at `ahead`.
template <class Product, int kRows, class Word = typename Product::Word>
void subtract_rows(const Word* key, const Word* ahead, int columns,
                   const typename Product::Digit* digits, Word* out) {
  Vector factors[kRows];
  for (int row = 0; row < kRows; ++row) factors[row] = Product::broadcast(digits + row);
  int column = 0;
  for (; column + Product::kWords <= columns; column += Product::kWords) {
    for (int at = 0; at < kRows * Product::kWords; at += 64 / sizeof(Word)) {
      __builtin_prefetch(ahead + column * kRows + at, 0, 2);
    }
    Pair sums = {};
    for (int row = 0; row < kRows; ++row) {
      const Pair words = Product::pack(key + row * columns + column, nullptr);
      sums = {Product::add_first(sums.first, words.first, factors[row]),
              Product::add_second(sums.second, words.second, factors[row])};
    }
    Product::subtract(out + column, sums);
  }
  for (; column < columns; ++column) {
    for (int row = 0; row < kRows; ++row) {
      out[column] -= key[row * columns + column] * static_cast<Word>(digits[row]);
    }
  }
}

// For at most Schedule::kFew ciphertexts.
template <class Schedule, class Product>
[[gnu::noinline]] void run_streamed(const Call& call,
                                    Decompose<typename Product::Digit> decompose) {
  using Word = typename Product::Word;
  constexpr int kDepth = 256;
  constexpr int kRows = 4;
  const int dimension = static_cast<int>(call.shape.input_dimension);
  const int columns = static_cast<int>(call.shape.output_dimension) + 1;
  const int levels = call.shape.levels;
  const auto* key = static_cast<const Word*>(call.key);
  const Word* const end = key + std::int64_t{dimension} * levels * columns;

  typename Product::Digit digits[Schedule::kFew][kDepth];
  for (int word = 0; word < dimension; word += kDepth / levels) {
    const int words = least(kDepth / levels, dimension - word);
    for (int c = 0; c < call.count; ++c) decompose(call, call.first + c, word, words, digits[c]);
    for (int row = 0; row < words * levels;) {
      const int rows = row + kRows <= words * levels ? kRows : 1;
      const Word* next = key + rows * columns;
      const Word* ahead = end - next >= rows * columns ? next : key;
      const auto subtract = rows == 1 ? subtract_rows<Product, 1> : subtract_rows<Product, kRows>;
      for (int c = 0; c < call.count; ++c) {
        Word* out = static_cast<Word*>(call.out) + row_at(call.out_index, call.first + c) * columns;
        subtract(key, ahead, columns, digits[c] + row, out);
      }
      key = next;
      row += rows;
    }
  }
}

}  // namespace
}  // namespace kernstamp::lwe::detail::avx2
