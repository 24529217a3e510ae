// Calls on several threads of the CPU.
#include <numeric>
#include <utility>

#include "embedding_bag/threads.h"
#include "lwe/cpu.h"
#include "lwe/fixture.h"
#include "lwe/validate.h"

namespace kernstamp::lwe::testing {
namespace {

class Threads : public OnTarget {
 protected:
  void SetUp() override {
    if (!embedding_bag::detail::kHasThreads) GTEST_SKIP() << "this build has no OpenMP";
    OnTarget::SetUp();
  }

  // `run` is given a copy of `before`, and a number of threads.
  template <class Word, class Run>
  static void expect_same_words(const std::vector<Word>& before, const Run& run) {
    std::vector<Word> alone = before;
    KERNSTAMP_ASSERT_OK(run(alone, 1));
    EXPECT_FALSE(alone == before);
    for (const int threads : {2, 3, 7}) {
      std::vector<Word> together = before;
      KERNSTAMP_ASSERT_OK(run(together, threads));
      EXPECT_TRUE(together == alone) << "on " << threads << " threads";
    }
  }

  template <class Word>
  std::vector<Word> words(std::size_t count) {
    const Values drawn = draws_.words(count);
    return {drawn.begin(), drawn.end()};
  }

  template <class Out>
  void keyswitch(const Problem& problem, std::size_t count) {
    SCOPED_TRACE(count);
    const Plan own = plan(rig().context(), problem).value();
    const auto key = words<Out>(key_words(problem));
    const Values in = draws_.words(count * (problem.input_dimension + 1));
    std::vector<std::int32_t> backwards(count);
    std::iota(backwards.rbegin(), backwards.rend(), 1);
    const auto before = words<Out>((count + 1) * (problem.output_dimension + 1));
    expect_same_words(before, [&](std::vector<Out>& out, int threads) {
      return own.run(Keyswitch{in, key, out, {}, backwards}, threads);
    });
  }

  Draws draws_{9};
};

TEST_P(Threads, AKeyswitchGivesTheSameWords) {
  keyswitch<std::uint64_t>({512, 400, 4, 4}, 1);
  keyswitch<std::uint64_t>({32, 300, 4, 4}, 41);
  keyswitch<std::uint64_t>({32, 20, 4, 4}, 301);
  keyswitch<std::uint64_t>({40, 4000, 24, 1}, 4);  // The outputs do not fit on the threads' stacks.
  keyswitch<std::uint32_t>({128, 400, 4, 4, 64, 32}, 4);
  keyswitch<std::uint32_t>({32, 300, 4, 4, 64, 32}, 41);
}

TEST_P(Threads, RerandomisingGivesTheSameWords) {
  for (const auto& [problem, count] :
       {std::pair{Problem{512, 512, 24, 1}, 3}, {{64, 300, 24, 1}, 70}, {{512}, 2100}}) {
    const Plan own = plan(rig().context(), problem).value();
    const Values key = draws_.words(key_words(problem));
    const Values zeros = draws_.words(list_words(problem.input_dimension, count + 5));
    const std::size_t dimension =
        problem.levels != 0 ? problem.output_dimension : problem.input_dimension;
    expect_same_words(draws_.words(count * (dimension + 1)), [&](Values& out, int threads) {
      return own.run(Rerandomize{out, zeros, key, 5}, threads);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Threads, ::testing::Values(Target::scalar, Target::avx2, Target::avx512),
                         OnTarget::name);

TEST(Cpu, ANumberOfThreadsOutOfRangeIsRefused) {
  const Plan own = plan(Context(), {1}).value();
  const Values list = {1, 2};
  Values out(2);
  for (const int threads : {0, -1, kMaxThreads + 1}) {
    EXPECT_TRUE(core::is(own.run(Expand{list, out}, threads), Code::invalid_argument, "threads: "));
  }
  EXPECT_EQ(out, Values(2));
}

TEST(Cpu, ThreadsShareColumnsUntilEachWouldHaveABlockOfCiphertexts) {
  const auto groups_and_ranges = [](const Problem& problem, std::int64_t count, int threads) {
    detail::Call call{};
    call.shape = detail::shape_of(problem);
    call.key = &problem;
    call.count = count;
    const detail::Split split = detail::split_of(call, threads);
    return std::pair(split.groups, split.ranges);
  };
  const Problem usual = parameters("default_2_2").value();
  EXPECT_EQ(groups_and_ranges(usual, 1, 2), std::pair(1, 2));
  EXPECT_EQ(groups_and_ranges(usual, 1, 64), std::pair(1, 7));
  EXPECT_EQ(groups_and_ranges(usual, 256, 8), std::pair(2, 4));
  EXPECT_EQ(groups_and_ranges(usual, 511, 2), std::pair(1, 2));
  EXPECT_EQ(groups_and_ranges(usual, 512, 2), std::pair(2, 1));
  EXPECT_EQ(groups_and_ranges({16, 300, 4, 4}, 2, 8), std::pair(1, 1));
}

}  // namespace
}  // namespace kernstamp::lwe::testing
