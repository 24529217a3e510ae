// The loops around a generated `Schedule`, which supplies the unrolled step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "templates/fill/pattern.h"
#include "templates/simd/scalar.h"

namespace kernstamp::fill::detail {
namespace {

using Words = simd::Lanes<std::uint64_t>;

// A vector must hold a whole pattern of 16 bytes, which takes two registers on the scalar target.
struct Vector {
  static constexpr bool kSplit = Words::kWidth == 1;
  Words::V parts[kSplit ? 2 : 1];

  // The i-th 16 bytes are `piece(i)`.
  template <class Piece>
  static KERNSTAMP_INLINE Vector of(Piece piece) {
    const auto word = [&](int i) __attribute__((always_inline)) {
      return i % 2 == 0 ? piece(i / 2).low : piece(i / 2).high;
    };
    Vector made{{Words::generate(word)}};
    if constexpr (kSplit) made.parts[kSplit] = Words::splat(word(1));
    return made;
  }
  static KERNSTAMP_INLINE Vector repeat(Bits bits) {
    return of([=](int /*i*/) { return bits; });
  }

  KERNSTAMP_INLINE void add(Vector other) {
    parts[0] += other.parts[0];
    if constexpr (kSplit) parts[kSplit] += other.parts[kSplit];
  }
  KERNSTAMP_INLINE void store(std::uint8_t* out) const {
    Words::store(out, parts[0]);
    if constexpr (kSplit) Words::store(out + 8, parts[kSplit]);
  }
  // This goes past the cache: a line is not read before it is overwritten, and evicts nothing.
  // The compiler must keep these in order, or an Intel core sends lines to memory half written.
  KERNSTAMP_INLINE void stream(std::uint8_t* out) const {
    if constexpr (kSplit) return store(out);
    Words::stream(out, parts[0]);
    __asm__ volatile("" ::: "memory");
  }
};

// A source yields the vectors of a row in order, from any offset.
struct Repeating {
  Bits pattern;
  Vector vector{};

  KERNSTAMP_INLINE void seek(std::size_t offset) {
    vector = Vector::repeat(rotate(pattern, offset));
  }
  [[nodiscard]] KERNSTAMP_INLINE Vector next() const { return vector; }
};

// No index that is stored overflows its element, so adding whole words serves every width.
template <class Element>
struct Counting {
  std::uint64_t first;
  Vector vector{};

  KERNSTAMP_INLINE void seek(std::size_t offset) {
    const std::uint64_t index = first + offset / Element::kBytes;
    vector =
        Vector::of([=](int i) { return Element::indices(index + i * (16 / Element::kBytes)); });
  }
  KERNSTAMP_INLINE Vector next() {
    const Vector current = vector;
    vector.add(Vector::repeat(Element::repeat({sizeof(Vector) / Element::kBytes, 0})));
    return current;
  }
};

// The row has at least one vector. Its ends are stored unaligned, and overlap the aligned middle.
template <class Schedule, class Source>
KERNSTAMP_INLINE void write_row(std::uint8_t* row, std::size_t bytes, Source source,
                                [[maybe_unused]] bool streaming) {
  constexpr std::size_t kVector = sizeof(Vector);
  std::uint8_t* const end = row + bytes;
  std::uint8_t* out = row + gap_to(kVector, row);
  if (out != row) {
    source.seek(0);
    source.next().store(row);
  }
  source.seek(out - row);
  std::uint8_t* const steps_end = end - (end - out) % Schedule::kStepBytes;
  if constexpr (Schedule::kStreamBytes != 0) {
    if (streaming) {
      for (; out != steps_end; out += Schedule::kStepBytes) Schedule::stream_step(out, source);
    }
  }
  for (; out != steps_end; out += Schedule::kStepBytes) Schedule::store_step(out, source);
  for (; end - out >= std::ptrdiff_t{kVector}; out += kVector) source.next().store(out);
  if (out != end) {
    source.seek(bytes - kVector);
    source.next().store(end - kVector);
  }
}

// A row shorter than a vector gets the widest piece that fits, once at each end. That piece is
// never narrower than an element, so both copies begin where the pattern does.
template <std::size_t kPiece = 16>
KERNSTAMP_INLINE void write_short_row(std::uint8_t* row, std::size_t bytes, Bits pattern) {
  if constexpr (kPiece == 16 && sizeof(Vector) > 32) {
    for (; bytes > 32; row += 16, bytes -= 16) simd::write(row, pattern);
  }
  if (bytes >= kPiece) {
    __builtin_memcpy(row, &pattern, kPiece);
    __builtin_memcpy(row + bytes - kPiece, &pattern, kPiece);
  } else if constexpr (kPiece > 1) {
    write_short_row<kPiece / 2>(row, bytes, pattern);
  }
}

template <class Schedule>
KERNSTAMP_INLINE bool streams(std::size_t rows, std::size_t row_bytes) {
  if constexpr (Schedule::kStreamBytes == 0) return false;
  return row_bytes >= Schedule::kShortestStreamedRow && rows * row_bytes >= Schedule::kStreamBytes;
}

// Streaming stores are weakly ordered: another thread could see a later flag before them.
template <class Schedule>
KERNSTAMP_INLINE void finish([[maybe_unused]] bool streaming) {
  if constexpr (Schedule::kStreamBytes != 0) {
    if (streaming) Words::fence();
  }
}

#ifdef __x86_64__
// The pattern must repeat after a word. Vectors write both ends, so that whole lines are left.
KERNSTAMP_INLINE void write_string(std::uint8_t* data, std::size_t bytes, Bits pattern) {
  constexpr std::size_t kLine = 64;
  Repeating source{pattern};
  source.seek(0);
  for (std::size_t at = 0; at < kLine; at += sizeof(Vector)) source.next().store(data + at);
  source.seek(bytes - kLine);
  for (std::size_t at = bytes - kLine; at < bytes; at += sizeof(Vector))
    source.next().store(data + at);
  const std::size_t head = gap_to(kLine, data);
  std::uint8_t* out = data + head;
  std::size_t words = (bytes - head) / kLine * (kLine / 8);
  __asm__ volatile("rep stosq"
                   : "+D"(out), "+c"(words)
                   : "a"(rotate(pattern, head).low)
                   : "memory");
}
#endif

template <class Schedule, class Element>
void fill_range(std::uint8_t* data, std::size_t bytes, Bits value, std::size_t /*element_bytes*/,
                [[maybe_unused]] StringStores strings) {
  const Bits pattern = Element::repeat(value);
  if (bytes < sizeof(Vector)) return write_short_row(data, bytes, pattern);
  const bool streaming = streams<Schedule>(1, bytes);
#ifdef __x86_64__
  const std::size_t shortest = strings == StringStores::past_second_level
                                   ? Schedule::kDistantStringBytes
                                   : Schedule::kStringBytes;
  if (bytes >= shortest && pattern.low == pattern.high &&
      (streaming ? strings == StringStores::always : strings != StringStores::never)) {
    return write_string(data, bytes, pattern);
  }
#endif
  write_row<Schedule>(data, bytes, Repeating{pattern}, streaming);
  finish<Schedule>(streaming);
}

template <class Schedule, class Element>
void fill_constant(const ConstantCall& call) {
  const auto [data, element_bytes, bytes, rows, pitch, value] = call;
  const Bits pattern = Element::repeat(value);
  if (bytes < sizeof(Vector)) {
    for (std::size_t r = 0; r < rows; ++r) write_short_row(data + r * pitch, bytes, pattern);
    return;
  }
  const bool streaming = streams<Schedule>(rows, bytes);
  for (std::size_t r = 0; r < rows; ++r) {
    write_row<Schedule>(data + r * pitch, bytes, Repeating{pattern}, streaming);
  }
  finish<Schedule>(streaming);
}

template <class Schedule, class Element>
void fill_sequence(const SequenceCall& call) {
  const auto [data, element_bytes, bytes, first] = call;
  if (bytes < sizeof(Vector)) {
    for (std::size_t i = 0; i < bytes / Element::kBytes; ++i) {
      const Bits index{first + i, 0};
      __builtin_memcpy(data + i * Element::kBytes, &index, Element::kBytes);
    }
    return;
  }
  const bool streaming = streams<Schedule>(1, bytes);
  write_row<Schedule>(data, bytes, Counting<Element>{first}, streaming);
  finish<Schedule>(streaming);
}

template <class Schedule, class Element>
constexpr CpuEntry kEntry = {fill_range<Schedule, Element>, fill_constant<Schedule, Element>,
                             fill_sequence<Schedule, Element>};

}  // namespace
}  // namespace kernstamp::fill::detail
