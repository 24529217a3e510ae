#include "embedding_bag/quantizer/rows.h"

#include <algorithm>

#include "embedding_bag/quantizer/coders.h"
#include "embedding_bag/quantizer/search.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::size_t kPiece = 256;  // Columns are coded so many at a time. No block is longer.

using Sixteen = std::int32_t __attribute__((vector_size(64)));

// `code` gives lanes that a `Word` holds. `to` has room for 15 more than the values.
template <class Word, class Code>
[[gnu::always_inline]] inline void narrow(Floats values, const Code& code, std::uint8_t* to) {
  typedef Word Words __attribute__((vector_size(16 * sizeof(Word))));  // GCC needs the typedef.
  const auto sixteen = [&](std::size_t at, const auto& quad) {
    const QuadBits codes[] = {code(quad(at)), code(quad(at + 4)), code(quad(at + 8)),
                              code(quad(at + 12))};
    Sixteen all;
    std::memcpy(&all, codes, sizeof all);
    const Words words = __builtin_convertvector(all, Words);
    std::memcpy(to + at * sizeof(Word), &words, sizeof words);
  };
  const auto whole = [first = values.data()](std::size_t at) { return quad_at(first + at); };
  if (values.size() < 16) {
    return sixteen(0, [&](std::size_t at) {
      return at + 4 <= values.size() ? whole(at) : tail_of(values, at);
    });
  }
  for (std::size_t at = 0; at < values.size(); at += 16) {
    sixteen(std::min(at, values.size() - 16), whole);
  }
}

void pack_bits(const Format& format, const std::uint8_t* __restrict codes, std::size_t count,
               std::uint8_t* __restrict to) {
  if (format.bits == 8) {
    std::memcpy(to, codes, count);
  } else if (format.halves) {
    for (std::size_t i = 0; i < count / 2; ++i) to[i] = codes[i] | codes[count / 2 + i] << 4;
  } else if (format.bits == 4) {
    for (std::size_t i = 0; i < count / 2; ++i) {
      const auto two = word_at<std::uint16_t>(codes + 2 * i);
      to[i] = two | two >> 4;
    }
  } else {
    for (std::size_t i = 0; i < count / 4; ++i) {
      const auto four = word_at<std::uint32_t>(codes + 4 * i);
      const std::uint32_t twos = four | four >> 6;
      to[i] = twos | twos >> 12;
    }
  }
}

void write_block(const Codebook& book, Rounding rounding, Grid grid, Floats block,
                 std::uint8_t* codes, std::uint8_t* pair) {
  const Format& format = book.format;
  book.write(grid, pair + format.pair_in_block);
  codes += format.codes_in_block;
  with_coder(book, rounding, grid, [&](const auto coder) {
    if (format.bits == 8 && block.size() >= 16) return narrow<std::uint8_t>(block, coder, codes);
    alignas(16) std::uint8_t bytes[kPiece];
    for (std::size_t at = 0; at < block.size(); at += kPiece) {
      const Floats piece = block.subspan(at, std::min(kPiece, block.size() - at));
      narrow<std::uint8_t>(piece, coder, bytes);
      pack_bits(format, bytes, piece.size(), codes + at * format.bits / 8);
    }
  });
}

// This is the error that a caller will see, since it reads the bytes back.
double squared_error(const Format& format, Floats block, const std::uint8_t* codes,
                     const std::uint8_t* pair) {
  const RowReader reader(format, codes, pair);
  double sum = 0;
  for (std::size_t column = 0; column < block.size(); ++column) {
    const double error = double{reader.decoded(column)} - block[column];
    sum += error * error;
  }
  return sum;
}

bool pack_block(const Codebook& book, bool search, Floats block, std::uint8_t* codes,
                std::uint8_t* pair) {
  const Extremes extremes = extremes_of(block);
  if (!extremes.finite) return false;
  const Grid usual = book.grid_for(block, extremes);
  if (!book.holds(usual)) return false;
  if (codes == nullptr) return true;
  write_block(book, book.format.rounding, usual, block, codes, pair);
  if (!search) return true;

  const double to_beat = squared_error(book.format, block, codes, pair);
  const Grid found = to_beat > 0 ? search_grid(book, block, extremes, usual) : Grid{NAN, NAN};
  if (!book.holds(found)) return true;
  write_block(book, Rounding::nearest, found, block, codes, pair);
  if (!(squared_error(book.format, block, codes, pair) < to_beat)) {
    write_block(book, book.format.rounding, usual, block, codes, pair);
  }
  return true;
}

// Every size from this on rounds to infinity.
float overflow_of(Meaning meaning) {
  return meaning == Meaning::f16 ? 65520.0F : meaning == Meaning::bf16 ? 0x1.ffp127F : INFINITY;
}

template <class Code>
void pack_halves(Floats row, const Code& code, std::uint8_t* to) {
  if (row.size() >= 16) return narrow<std::uint16_t>(row, code, to);
  std::uint8_t bytes[32];
  narrow<std::uint16_t>(row, code, bytes);
  std::memcpy(to, bytes, 2 * row.size());
}

bool pack_floats(Meaning meaning, Floats row, std::uint8_t* to) {
  const auto [low, high, finite] = extremes_of(row);
  if (!finite || std::max(high, -low) >= overflow_of(meaning)) return false;
  if (to == nullptr) return true;
  if (meaning == Meaning::f32) {
    std::memcpy(to, row.data(), row.size_bytes());
  } else if (meaning == Meaning::f16) {
    pack_halves(row, [](Quad x) { return SmallFloat<5, 10>::bits_of(x); }, to);
  } else {
    pack_halves(
        row, [](Quad x) { return (QuadBits(x) + 0x7FFF + (QuadBits(x) >> 16 & 1)) >> 16; }, to);
  }
  return true;
}

}  // namespace

RowPacker::RowPacker(const Format& format, bool search) : format_(format), search_(search) {
  if (format.scale != Real::none) book_.emplace(format);
}

bool RowPacker::pack(Floats row, std::uint8_t* codes, std::uint8_t* pair) const {
  if (!book_) return pack_floats(format_.meaning, row, codes);
  if (format_.block == 0) return pack_block(*book_, search_, row, codes, pair);
  for (std::size_t at = 0; at < row.size(); at += format_.block) {
    if (!pack_block(*book_, search_, row.subspan(at, format_.block), codes, codes)) return false;
    if (codes != nullptr) codes += format_.block_bytes;
  }
  return true;
}

Status RowPacker::refusal(Floats row, std::size_t number) const {
  Status why(Code::invalid_argument, "the scale or bias of row {row} is too large for it", number);
  const float overflow = overflow_of(format_.meaning);
  const auto bad = std::ranges::find_if_not(row, [&](float x) { return ::fabsf(x) < overflow; });
  if (bad != row.end()) {
    why = Status(Code::invalid_argument,
                 __builtin_isfinite(*bad) ? "row {row}, column {column} is too large for it"
                                          : "row {row}, column {column} is NaN or infinite",
                 number, bad - row.begin());
  }
  return std::move(why).about(format_.name).blame("rows");
}

void widen(Table from, const std::uint8_t* row, std::span<float> to) {
  const auto half_at = [&](std::size_t i) { return word_at<std::uint16_t>(row + 2 * i); };
  if (from == Table::bf16) {
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = float_with(std::uint32_t{half_at(i)} << 16);
    return;
  }
  // This has no branch, so that it becomes vector code. A subnormal gets a leading 1 to lose again.
  for (std::size_t i = 0; i < to.size(); ++i) {
    const std::uint32_t half = half_at(i), size = (half & 0x7FFF) << 13;
    const std::uint32_t tiny = (half & 0x7C00) == 0 ? 0x38800000 : 0;
    const std::uint32_t odd = (half & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    const float value =
        float_with((size + 0x38000000 + (tiny & 0x800000)) | odd) - float_with(tiny);
    to[i] = float_with(std::bit_cast<std::uint32_t>(value) | (half & 0x8000) << 16);
  }
}

}  // namespace kernstamp::embedding_bag::detail
