// The harness draws inputs for LWE tests, and makes calls that run alike on the CPU and on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernstamp/detail/testing/rig.h"
#include "kernstamp/lwe.h"

namespace kernstamp::lwe::testing {

// These hold words of either width. 32-bit ones are in the low halves.
using Values = std::vector<std::uint64_t>;
using Positions = std::optional<std::vector<std::int64_t>>;

// The generator is splitmix64.
class Draws {
 public:
  explicit Draws(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next();
  Values words(std::size_t count, int bits = 64);
  // Returns a word like `word` that is likely to sit on a tie of the problem's rounding or digits.
  std::uint64_t near_tie(std::uint64_t word, const Problem& problem);

 private:
  std::uint64_t state_;
};

std::size_t key_words(const Problem& problem);
std::size_t list_words(std::size_t dimension, std::size_t count);

// A harness holds a plan and its key. Calls return their output's words, or throw Error.
class Harness {
 public:
  using Guard = kernstamp::detail::Rig::Guard;

  // With Guard::before, the key is prepared on the CPU too, and indices have 32 bits.
  Harness(kernstamp::detail::Rig& rig, const Problem& problem, const Values& key = {},
          const Options& options = {}, Guard guard = Guard::after);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] KeyView key() const { return prepared_ ? KeyView(*prepared_) : KeyView(plain_); }

  Values expand(const Values& list, std::size_t count, std::optional<std::size_t> first = {});
  Values keyswitch(const Values& in, const Values& out, const Positions& in_index = {},
                   const Positions& out_index = {});
  Values rerandomize(const Values& ciphertexts, const Values& zeros,
                     std::optional<std::size_t> first = {});

 private:
  kernstamp::detail::Extent place(const Values& values, int bits);
  std::optional<IndexView> place(const Positions& positions);
  [[nodiscard]] Values fetch(const kernstamp::detail::Extent& words) const;

  kernstamp::detail::Rig& rig_;
  Problem problem_;
  Guard guard_;
  Plan plan_;
  ConstWords plain_;
  std::optional<Key> prepared_;
};

// Names the first word that differs.
::testing::AssertionResult same_words(const Values& got, const Values& expected);

}  // namespace kernstamp::lwe::testing
