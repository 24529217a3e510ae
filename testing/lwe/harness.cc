#include "testing/lwe/harness.h"

#include <algorithm>
#include <array>

#include "kernstamp/detail/lwe/access.h"

namespace kernstamp::lwe::testing {
namespace {

namespace core = kernstamp::detail;
using detail::Access;

std::uint64_t ones(int bits) { return bits == 64 ? UINT64_MAX : (std::uint64_t{1} << bits) - 1; }

ConstWords input(const core::Extent& words) { return Access::words<ConstWords>(words); }
Words output(const core::Extent& words) { return Access::words<Words>(words); }

}  // namespace

std::uint64_t Draws::next() {
  std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

Values Draws::words(std::size_t count, int bits) {
  Values values(count);
  for (std::uint64_t& value : values) value = next() & ones(bits);
  return values;
}

std::uint64_t Draws::near_tie(std::uint64_t word, const Problem& problem) {
  const std::uint64_t choices = next();
  const int dropped = problem.input_bits - problem.base_log * problem.levels;
  const std::uint64_t half = std::uint64_t{1} << (dropped - 1);
  const std::uint64_t middle = std::uint64_t{1} << (problem.input_bits - 1);
  const std::uint64_t kind = choices >> 61;
  if (kind < 4)
    return std::array{middle, middle - half, 2 * middle - half, middle + half - 1}[kind];

  const std::array<std::uint64_t, 4> lows = {0, half, half - 1, word & ones(dropped)};
  std::uint64_t made = lows[kind - 4];
  const std::uint64_t most = ones(problem.base_log);
  for (int level = 0; level < problem.levels; ++level) {
    const int at = dropped + level * problem.base_log;
    const std::array fields = {word >> at & most, most / 2 + 1, most / 2, most};
    made |= fields[choices >> (2 * level % 64) & 3] << at;
  }
  return made;
}

std::size_t key_words(const Problem& problem) {
  return problem.input_dimension * problem.levels * (problem.output_dimension + 1);
}

std::size_t list_words(std::size_t dimension, std::size_t count) {
  return (count + dimension - 1) / dimension * dimension + count;
}

Harness::Harness(core::Rig& rig, const Problem& problem, const Values& key, const Options& options,
                 Guard guard)
    : rig_(rig),
      problem_(problem),
      guard_(guard),
      plan_(lwe::plan(rig.context(), problem, options).value()) {
  if (key.empty()) return;
  plain_ = input(place(key, problem.output_bits));
  if (rig.stream() != nullptr) {
    prepared_ = plan_.prepare(plain_, *rig.stream()).value();
  } else if (guard == Guard::before) {
    prepared_ = plan_.prepare(plain_).value();
  }
}

Values Harness::expand(const Values& list, std::size_t count, std::optional<std::size_t> first) {
  const int bits = problem_.input_bits;
  const core::Extent out = place(Values(count * (problem_.input_dimension + 1), 7), bits);
  rig_.run(plan_, Expand{input(place(list, bits)), output(out), first}).throw_if_error();
  return fetch(out);
}

Values Harness::keyswitch(const Values& in, const Values& out, const Positions& in_index,
                          const Positions& out_index) {
  const core::Extent placed = place(out, problem_.output_bits);
  const Keyswitch work{input(place(in, problem_.input_bits)), key(), output(placed),
                       place(in_index), place(out_index)};
  rig_.run(plan_, work).throw_if_error();
  return fetch(placed);
}

Values Harness::rerandomize(const Values& ciphertexts, const Values& zeros,
                            std::optional<std::size_t> first) {
  const core::Extent placed = place(ciphertexts, 64);
  rig_.run(plan_, Rerandomize{output(placed), input(place(zeros, 64)), key(), first})
      .throw_if_error();
  return fetch(placed);
}

core::Extent Harness::place(const Values& values, int bits) {
  if (bits == 64) return core::extent(rig_.place(values, guard_));
  return core::extent(rig_.place(std::vector<std::uint32_t>(values.begin(), values.end()), guard_));
}

std::optional<IndexView> Harness::place(const Positions& positions) {
  if (!positions) return {};
  if (guard_ == Guard::after) return rig_.place(*positions);
  return rig_.place(std::vector<std::int32_t>(positions->begin(), positions->end()), guard_);
}

Values Harness::fetch(const core::Extent& words) const {
  const auto as = [&](auto word) {
    return rig_.fetch(core::ViewAccess::make(static_cast<const decltype(word)*>(words.data),
                                             words.size, words.place));
  };
  if (words.element_bytes == 8) return as(std::uint64_t{});
  const std::vector<std::uint32_t> narrow = as(std::uint32_t{});
  return {narrow.begin(), narrow.end()};
}

::testing::AssertionResult same_words(const Values& got, const Values& expected) {
  if (got.size() != expected.size()) {
    return ::testing::AssertionFailure() << got.size() << " words, and not " << expected.size();
  }
  const auto [mine, theirs] = std::mismatch(got.begin(), got.end(), expected.begin());
  if (mine == got.end()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "word " << mine - got.begin() << " is " << *mine << ", and not " << *theirs;
}

}  // namespace kernstamp::lwe::testing
