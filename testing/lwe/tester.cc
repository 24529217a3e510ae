// Holds one kernel to the scalar reference, word for word.
#include <algorithm>
#include <string>
#include <utility>

#include "kernstamp/family/tester.h"
#include "testing/lwe/harness.h"

namespace kernstamp::lwe::testing {
namespace {

namespace core = kernstamp::detail;
using Guard = Harness::Guard;

// An open axis is tried at each count of byte planes, at widths that fill planes, and at limits.
constexpr std::pair<int, int> kDecompositions[] = {{1, 1},  {1, 31}, {7, 2},  {8, 3},  {9, 3},
                                                   {10, 2}, {15, 2}, {16, 2}, {24, 1}, {31, 1},
                                                   {32, 1}, {37, 1}, {56, 1}, {63, 1}, {1, 63}};

std::vector<Problem> problems_of(const core::Trial& trial) {
  const std::string& words = trial.axis("words");
  const auto fixed = [&](const char* axis, int otherwise) {
    return trial.axis(axis) == "any" ? otherwise : std::stoi(trial.axis(axis));
  };
  std::vector<Problem> problems;
  for (const auto& [base_log, levels] : kDecompositions) {
    const Problem made{.base_log = fixed("base_log", base_log),
                       .levels = fixed("levels", levels),
                       .input_bits = words == "u32" ? 32 : 64,
                       .output_bits = words == "u64" ? 64 : 32};
    const bool legal =
        made.base_log * made.levels <= std::min(made.input_bits - 1, made.output_bits);
    const bool known = std::ranges::any_of(problems, [&](const Problem& other) {
      return other.base_log == made.base_log && other.levels == made.levels;
    });
    if (legal && !known) problems.push_back(made);
  }
  return problems;
}

class Tester {
 public:
  Tester(const core::Trial& trial, const Problem& problem)
      : trial_(trial), problem_(problem), draws_(problem.base_log * 64 + problem.levels) {}

  void lists() {
    for (const auto& [dimension, count] : {std::pair{1, 3}, {4, 11}, {64, 64}, {2048, 3}}) {
      auto [kernel, reference] = harnesses(dimension, problem_.levels == 0 ? 0 : 1);
      const Values list = draws_.words(list_words(dimension, count), problem_.input_bits);
      EXPECT_TRUE(same_words(kernel.expand(list, count), reference.expand(list, count)));
      EXPECT_TRUE(same_words(kernel.expand(list, 1, 2), reference.expand(list, 1, 2)));
      if (problem_.levels == 0) rerandomize(dimension, 0, count);
    }
  }

  void keyswitches() {
    const auto few = static_cast<std::size_t>(trial_.size("few"));
    const auto tile = static_cast<std::size_t>(trial_.size("tile"));
    // This is deep enough for several panels or a full pipeline, at any count of levels.
    const std::size_t deep = 270 / problem_.levels + 1;
    keyswitch(1, 1, 1, false);
    keyswitch(deep, 74, std::max<std::size_t>(few, 1), false);
    keyswitch(deep, 34, few + 1, true);
    keyswitch(3, 7, std::max(few + 1, trial_.kernel.target == Target::cuda ? tile + 1 : 267),
              false);
    rerandomize(4, 5, few + 6);
    rerandomize(32, 16, 2);
    extremes(deep, few + 1);
  }

 private:
  // Calls take turns in which end of their arrays is guarded.
  std::pair<Harness, Harness> harnesses(std::size_t from, std::size_t to, Values key = {}) {
    problem_.input_dimension = from;
    problem_.output_dimension = to;
    if (key.empty()) key = draws_.words(key_words(problem_), problem_.output_bits);
    guard_ = guard_ == Guard::after ? Guard::before : Guard::after;
    trial_.rig.clear();
    cpu_.clear();
    return {Harness(trial_.rig, problem_, key, {trial_.kernel.name}, guard_),
            Harness(cpu_, problem_, key, {"lwe.reference.scalar"})};
  }

  Values inputs(std::size_t count) {
    Values words = draws_.words(count, problem_.input_bits);
    for (std::uint64_t& word : words) {
      if (problem_.levels != 0 && draws_.next() % 2 == 0) word = draws_.near_tie(word, problem_);
    }
    return words;
  }

  void keyswitch(std::size_t from, std::size_t to, std::size_t count, bool indexed) {
    auto [kernel, reference] = harnesses(from, to);
    const Values in = inputs(count * (from + 1));
    const Values out = draws_.words((indexed ? 2 : 1) * count * (to + 1), problem_.output_bits);
    std::vector<std::int64_t> sources;
    std::vector<std::int64_t> targets;
    for (std::size_t c = 0; c < count; ++c) {
      sources.push_back(static_cast<std::int64_t>(draws_.next() % count));
      targets.push_back(static_cast<std::int64_t>(2 * (count - c) - 1));
    }
    const Positions in_index = indexed ? Positions(sources) : std::nullopt;
    const Positions out_index = indexed ? Positions(targets) : std::nullopt;
    EXPECT_TRUE(same_words(kernel.keyswitch(in, out, in_index, out_index),
                           reference.keyswitch(in, out, in_index, out_index)))
        << "keyswitch of " << count << " from " << from << " to " << to;
  }

  void rerandomize(std::size_t from, std::size_t to, std::size_t count) {
    if (problem_.output_bits != 64) return;
    auto [kernel, reference] = harnesses(from, to);
    const Values zeros = inputs(list_words(from, count));
    const Values before = draws_.words(count * ((to != 0 ? to : from) + 1));
    EXPECT_TRUE(same_words(kernel.rerandomize(before, zeros), reference.rerandomize(before, zeros)))
        << "re-randomisation of " << count << " from " << from << " to " << to;
  }

  // Each column of the key and each ciphertext repeats one word, so that sums grow all the way.
  void extremes(std::size_t from, std::size_t count) {
    const Values columns = {UINT64_MAX, 0x7FFF7FFF7FFF7FFF, 0x7FFF7FFF7FFF8000, 0x8080808080808080};
    Values key(from * problem_.levels * columns.size());
    for (std::size_t i = 0; i < key.size(); ++i) key[i] = columns[i % columns.size()];
    auto [kernel, reference] = harnesses(from, columns.size() - 1, key);
    const int dropped = problem_.input_bits - problem_.base_log * problem_.levels;
    std::uint64_t halves = 0;  // B/2 at every level
    for (int level = 1; level <= problem_.levels; ++level) {
      halves |= std::uint64_t{1} << (dropped + level * problem_.base_log - 1);
    }
    const std::uint64_t unit = std::uint64_t{1} << dropped;
    const Values masks = {halves, halves - 1, halves - unit, 0 - unit};
    Values in(count * (from + 1));
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = masks[i / (from + 1) % masks.size()];
    const Values out(count * columns.size());
    EXPECT_TRUE(same_words(kernel.keyswitch(in, out), reference.keyswitch(in, out))) << "extremes";
  }

  const core::Trial& trial_;
  Problem problem_;
  Draws draws_;
  core::Rig cpu_{Context()};
  Guard guard_ = Guard::after;
};

void test_kernel(const core::Trial& trial) {
  const std::vector<Problem> problems = problems_of(trial);
  ASSERT_FALSE(problems.empty());
  Tester(trial, problems.front()).lists();
  for (const Problem& problem : problems) {
    SCOPED_TRACE(std::to_string(problem.levels) + " levels of " + std::to_string(problem.base_log));
    if (problem.levels != 0) Tester(trial, problem).keyswitches();
  }
}

}  // namespace
}  // namespace kernstamp::lwe::testing

KERNSTAMP_TESTER(lwe, kernstamp::lwe::testing::test_kernel)
