// A batch's keyswitch is a blocked matrix product. The plain key is read once for each block of
// ciphertexts, and packed as it is read into a panel that stays in the first-level cache.
#pragma once

#include <cstdint>

#include "kernstamp/detail/lwe/call.h"

namespace kernstamp::lwe::detail::cpu {
namespace {

template <class T>
KERNSTAMP_INLINE T least(T a, T b) {
  return a < b ? a : b;
}

// Writes the digits of an item's mask words [first, first + count), in the order of the key's rows.
template <class Digit>
using Decompose = void (*)(const Call& call, std::int64_t item, int first, int count, Digit* to);

template <class Schedule, class Product>
class Blocked {
  using Word = typename Product::Word;
  using Digit = typename Product::Digit;

  static constexpr int kTile = Schedule::kTile;
  static constexpr int kSteps = Schedule::kSteps;
  static constexpr int kStrips = Schedule::kStrips;
  static constexpr int kDepth = kSteps * Product::kRows;
  static constexpr int kWidth = kStrips * Product::kWords;
  static constexpr int kBlock = Schedule::template kBlock<sizeof(Digit) * Product::kRows>;

 public:
  // Subtracts the products from the outputs. It is not inlined, so only one such frame is in use.
  [[gnu::noinline]] static void run(const Call& call, Columns columns, Decompose<Digit> decompose) {
    Blocked work(call, columns);
    const std::int64_t blocks = (call.count + kBlock - 1) / kBlock;
    const std::int64_t share = (call.count + blocks - 1) / blocks;
    for (std::int64_t done = 0; done < call.count && !is_interrupted(call); done += share) {
      work.run_block(call.first + done, static_cast<int>(least(share, call.count - done)),
                     decompose);
    }
  }

 private:
  Blocked(const Call& call, Columns columns)
      : call_(call),
        columns_(columns),
        stride_(static_cast<int>(call.shape.output_dimension) + 1) {}

  [[nodiscard]] int end_column() const { return columns_.first + columns_.count; }

  void run_block(std::int64_t first, int count, Decompose<Digit> decompose) {
    const int dimension = static_cast<int>(call_.shape.input_dimension);
    const int levels = call_.shape.levels;
    for (int c = 0; c < count; ++c) {
      outs_[c] = static_cast<Word*>(call_.out) + row_at(call_.out_index, first + c) * stride_;
    }
    for (int c = count; c % kTile != 0; ++c) __builtin_memset(digits_[c], 0, sizeof digits_[c]);
    for (int word = 0; word < dimension && !is_interrupted(call_); word += kDepth / levels) {
      const int words = least(kDepth / levels, dimension - word);
      const int rows = words * levels;
      for (int c = 0; c < count; ++c) {
        decompose(call_, first + c, word, words, digits_[c]);
        if (rows % Product::kRows != 0) digits_[c][rows] = 0;
      }
      const Word* key = static_cast<const Word*>(call_.key) + std::int64_t{word} * levels * stride_;
      for (int column = columns_.first; column < end_column(); column += kWidth) {
        run_panel(key + column, rows, column, count);
      }
    }
  }

  void run_panel(const Word* key, int rows, int column, int count) {
    const int width = least(kWidth, end_column() - column);
    const int steps = (rows + Product::kRows - 1) / Product::kRows;
    pack(key, rows, width);
    // The next panel's rows are far apart, so they are fetched a few with each tile.
    const int ahead = least(kWidth, end_column() - column - width);
    const int rows_a_tile = rows * kTile / count + 1;
    for (int c = 0, fetched = 0; c < count; c += kTile) {
      const int tile = least(kTile, count - c);
      for (const int end = least(rows, fetched + rows_a_tile); fetched < end; ++fetched) {
        prefetch(key + std::int64_t{fetched} * stride_ + width, ahead);
      }
      for (int i = c + tile; i < least(count, c + 2 * kTile); ++i)
        prefetch(outs_[i] + column, width);
      for (int at = 0; at < width; at += Product::kWords) {
        Pair sums[kTile];
        Schedule::template multiply<Product, kDepth>(digits_[c], panel_[at / Product::kWords],
                                                     steps, sums);
        for (int i = 0; i < tile; ++i) subtract(outs_[c + i] + column + at, sums[i], width - at);
      }
    }
  }

  KERNSTAMP_INLINE static void prefetch(const Word* words, int count) {
    constexpr int kLine = 64 / sizeof(Word);
    for (int at = 0; at < count; at += kLine) __builtin_prefetch(words + at, 0, 2);
    __builtin_prefetch(words + count - 1, 0, 2);
  }

  // A last row without a partner is paired with itself, and the partner's digit is 0.
  void pack(const Word* key, int rows, int width) {
    Word edge[2][kWidth] = {};
    for (int row = 0; row < rows; row += Product::kRows) {
      const Word* upper = key + std::int64_t{row} * stride_;
      const Word* lower = row + 1 < rows ? upper + stride_ : upper;
      if (width < kWidth) {
        upper = static_cast<Word*>(__builtin_memcpy(edge[0], upper, width * sizeof(Word)));
        lower = static_cast<Word*>(__builtin_memcpy(edge[1], lower, width * sizeof(Word)));
      }
      for (int strip = 0; strip < kStrips; ++strip) {
        const int at = strip * Product::kWords;
        panel_[strip][row / Product::kRows] = Product::pack(upper + at, lower + at);
      }
    }
  }

  KERNSTAMP_INLINE static void subtract(Word* out, const Pair& sums, int room) {
    if (room >= Product::kWords) return Product::subtract(out, sums);
    Word edge[Product::kWords] = {};
    Product::subtract(edge, sums);
    for (int i = 0; i < room; ++i) out[i] += edge[i];
  }

  alignas(64) Pair panel_[kStrips][kSteps];
  Digit digits_[kBlock][kDepth];
  Word* outs_[kBlock];
  const Call& call_;
  Columns columns_;
  int stride_;
};

}  // namespace
}  // namespace kernstamp::lwe::detail::cpu
