// The reference works one word at a time, and shares no arithmetic with the generated kernels.
#include "lwe/reference.h"

#include <array>
#include <cstdint>
#include <iterator>

#include "kernstamp/context.h"
#include "kernstamp/detail/lwe/call.h"

namespace kernstamp::lwe::detail {
namespace {

using Wide = __int128_t;

// Returns word i of an item's input, where word n is the body.
template <class Word>
Word input_word(const Call& call, std::int64_t item, std::int64_t i) {
  const std::int64_t n = call.shape.input_dimension;
  const auto* in = static_cast<const Word*>(call.in);
  if (call.list_bodies == nullptr) return in[row_at(call.in_index, item) * (n + 1) + i];
  const std::int64_t member = call.list_first + item;
  if (i == n) return static_cast<const Word*>(call.list_bodies)[member];
  const Word* mask = in + member / n * n;
  const std::int64_t rotation = member % n;
  return i >= rotation ? mask[i - rotation] : Word{0} - mask[n + i - rotation];
}

Wide modulo(Wide value, Wide modulus) { return (value % modulus + modulus) % modulus; }

// The digits come least significant first, and modulo 2^64.
std::array<std::uint64_t, 64> digits_of(std::uint64_t word, const Shape& shape) {
  const int dropped = 8 * shape.input_bytes - shape.base_log * shape.levels;
  const Wide base = Wide{1} << shape.base_log;
  const Wide range = Wide{1} << (shape.base_log * shape.levels);
  const bool rounds_up = (word >> (dropped - 1)) % 2 == 1;
  Wide state = modulo(Wide{word >> dropped} + (rounds_up ? 1 : 0), range);
  if (state > range / 2 || (state == range / 2 && rounds_up)) state -= range;

  std::array<std::uint64_t, 64> digits{};
  for (int level = 0; level < shape.levels; ++level) {
    const Wide remainder = modulo(state, base);
    const Wide quotient = (state - remainder) / base;
    const bool carries =
        remainder > base / 2 || (remainder == base / 2 && modulo(quotient, base) >= base / 2);
    digits[level] = static_cast<std::uint64_t>(carries ? remainder - base : remainder);
    state = carries ? quotient + 1 : quotient;
  }
  return digits;
}

template <class Word>
void expand_words(const Call& call) {
  const std::int64_t columns = call.shape.input_dimension + 1;
  for (std::int64_t item = call.first; item < call.first + call.count; ++item) {
    Word* out = static_cast<Word*>(call.out) + item * columns;
    for (std::int64_t i = 0; i < columns; ++i) {
      out[i] = (call.add ? out[i] : 0) + input_word<Word>(call, item, i);
    }
  }
}

template <class In, class Out>
void keyswitch_words(const Call& call, Columns own) {
  const Shape shape = call.shape;
  const std::int64_t columns = shape.output_dimension + 1;
  const std::int64_t end = own.first + own.count;
  for (std::int64_t item = call.first; item < call.first + call.count; ++item) {
    if (is_interrupted(call)) return;
    Out* out = static_cast<Out*>(call.out) + row_at(call.out_index, item) * columns;
    for (std::int64_t k = own.first; k < end && !call.add; ++k) out[k] = 0;
    const std::uint64_t body = input_word<In>(call, item, shape.input_dimension);
    const std::uint64_t rounded = sizeof(In) > sizeof(Out) ? (body >> 32) + (body >> 31) % 2 : body;
    if (end == columns) out[columns - 1] += static_cast<Out>(rounded);

    const auto* row = static_cast<const Out*>(call.key);
    for (std::int64_t i = 0; i < shape.input_dimension; ++i) {
      const auto digits = digits_of(input_word<In>(call, item, i), shape);
      for (int level = 0; level < shape.levels; ++level, row += columns) {
        const auto digit = static_cast<Out>(digits[level]);
        for (std::int64_t k = own.first; k < end; ++k) out[k] -= digit * row[k];
      }
    }
  }
}

void expand(const Call& call) {
  if (call.shape.input_bytes == 4) return expand_words<std::uint32_t>(call);
  expand_words<std::uint64_t>(call);
}

void keyswitch(const Call& call, Columns own) {
  if (call.shape.input_bytes == 4) return keyswitch_words<std::uint32_t, std::uint32_t>(call, own);
  if (call.shape.output_bytes == 4) return keyswitch_words<std::uint64_t, std::uint32_t>(call, own);
  keyswitch_words<std::uint64_t, std::uint64_t>(call, own);
}

constexpr CpuEntry kEntry = {expand, keyswitch};
constexpr kernstamp::detail::AxisValue kAxes[] = {
    {"words", "any"}, {"base_log", "any"}, {"levels", "any"}};

}  // namespace

constexpr kernstamp::detail::Reference kReference("lwe", "lwe.reference.scalar", &kEntry, kAxes);

}  // namespace kernstamp::lwe::detail
