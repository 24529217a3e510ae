// The loops around a generated scalar or AVX2 `Schedule`, which supplies the vector and the
// unrolled step. Everything here has internal linkage and calls no library function.
#pragma once

#include <cstddef>
#include <cstdint>

#include "templates/fill/pattern.h"

#define KERNSTAMP_FILL_INLINE inline __attribute__((always_inline))

namespace kernstamp::fill::detail {
namespace {

// Streaming stores pay only where they cover whole cache lines, and many of them.
constexpr std::size_t kShortestStreamedRow = 4096;

// A source yields the vectors of a row in turn, from any offset.
template <class Schedule>
struct Repeating {
  Bits pattern;
  typename Schedule::Vector vector{};

  KERNSTAMP_FILL_INLINE void seek(std::size_t offset) {
    const Bits turned = rotate(pattern, offset);
    vector = Schedule::join(turned, turned);
  }
  KERNSTAMP_FILL_INLINE typename Schedule::Vector next() { return vector; }
};

// No index that is stored overflows its element, so adding whole words serves every width.
template <class Schedule, class Element>
struct Counting {
  std::uint64_t first;
  typename Schedule::Vector vector{};

  KERNSTAMP_FILL_INLINE void seek(std::size_t offset) {
    const std::uint64_t index = first + offset / Element::kBytes;
    vector =
        Schedule::join(Element::indices(index), Element::indices(index + 16 / Element::kBytes));
  }
  KERNSTAMP_FILL_INLINE typename Schedule::Vector next() {
    const Bits stride = Element::repeat({sizeof(vector) / Element::kBytes, 0});
    const typename Schedule::Vector current = vector;
    vector = Schedule::add(vector, Schedule::join(stride, stride));
    return current;
  }
};

// At least one vector. The two ends are stored unaligned, and overlap the aligned middle.
template <class Schedule, class Source>
KERNSTAMP_FILL_INLINE void write_row(std::uint8_t* row, std::size_t bytes, Source source,
                                     [[maybe_unused]] bool streaming) {
  constexpr std::size_t kVector = sizeof(typename Schedule::Vector);
  std::uint8_t* const end = row + bytes;
  std::uint8_t* out = row + gap_to(kVector, row);
  if (out != row) {
    source.seek(0);
    Schedule::store(row, source.next());
  }
  source.seek(out - row);
  std::uint8_t* const steps_end = end - (end - out) % Schedule::kStepBytes;
  if constexpr (Schedule::kStreamBytes != 0) {
    if (streaming) {
      for (; out != steps_end; out += Schedule::kStepBytes) Schedule::stream_step(out, source);
    }
  }
  for (; out != steps_end; out += Schedule::kStepBytes) Schedule::step(out, source);
  for (; end - out >= std::ptrdiff_t{kVector}; out += kVector) Schedule::store(out, source.next());
  if (out != end) {
    source.seek(bytes - kVector);
    Schedule::store(end - kVector, source.next());
  }
}

// Under 2 * kPiece bytes: the widest piece that fits, once at each end. That piece is never
// narrower than an element, so both copies begin where the pattern does.
template <std::size_t kPiece>
KERNSTAMP_FILL_INLINE void write_short_row(std::uint8_t* row, std::size_t bytes, Bits pattern) {
  if (bytes >= kPiece) {
    __builtin_memcpy(row, &pattern, kPiece);
    __builtin_memcpy(row + bytes - kPiece, &pattern, kPiece);
  } else if constexpr (kPiece > 1) {
    write_short_row<kPiece / 2>(row, bytes, pattern);
  }
}

template <class Schedule>
KERNSTAMP_FILL_INLINE bool streams(std::size_t rows, std::size_t row_bytes) {
  if constexpr (Schedule::kStreamBytes == 0) return false;
  return row_bytes >= kShortestStreamedRow && rows * row_bytes >= Schedule::kStreamBytes;
}

// Streaming stores are weakly ordered: another thread could see a later flag before them.
template <class Schedule>
KERNSTAMP_FILL_INLINE void finish([[maybe_unused]] bool streaming) {
  if constexpr (Schedule::kStreamBytes != 0) {
    if (streaming) Schedule::fence();
  }
}

template <class Schedule, class Element>
void fill_range(std::uint8_t* data, std::size_t bytes, Bits value, std::size_t /*element_bytes*/) {
  const Bits pattern = Element::repeat(value);
  if (bytes < sizeof(typename Schedule::Vector)) return write_short_row<16>(data, bytes, pattern);
  const bool streaming = streams<Schedule>(1, bytes);
  write_row<Schedule>(data, bytes, Repeating<Schedule>{pattern}, streaming);
  finish<Schedule>(streaming);
}

template <class Schedule, class Element>
void fill_constant(const ConstantCall& call) {
  const auto [data, element_bytes, bytes, rows, pitch, value] = call;
  const Bits pattern = Element::repeat(value);
  if (bytes < sizeof(typename Schedule::Vector)) {
    for (std::size_t r = 0; r < rows; ++r) write_short_row<16>(data + r * pitch, bytes, pattern);
    return;
  }
  const bool streaming = streams<Schedule>(rows, bytes);
  for (std::size_t r = 0; r < rows; ++r) {
    write_row<Schedule>(data + r * pitch, bytes, Repeating<Schedule>{pattern}, streaming);
  }
  finish<Schedule>(streaming);
}

template <class Schedule, class Element>
void fill_sequence(const SequenceCall& call) {
  const auto [data, element_bytes, bytes, first] = call;
  if (bytes < sizeof(typename Schedule::Vector)) {
    for (std::size_t i = 0; i < bytes / Element::kBytes; ++i) {
      const Bits index{first + i, 0};
      __builtin_memcpy(data + i * Element::kBytes, &index, Element::kBytes);
    }
    return;
  }
  const bool streaming = streams<Schedule>(1, bytes);
  write_row<Schedule>(data, bytes, Counting<Schedule, Element>{first}, streaming);
  finish<Schedule>(streaming);
}

template <class Schedule, class Element>
constexpr CpuEntry kEntry = {fill_range<Schedule, Element>, fill_constant<Schedule, Element>,
                             fill_sequence<Schedule, Element>};

}  // namespace
}  // namespace kernstamp::fill::detail
