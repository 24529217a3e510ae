// Calls on several threads, in a process that does other things too.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>
#include <thread>

#include "embedding_bag/threads.h"
#include "kernstamp/lwe.h"
#include "process/calls.h"

namespace kernstamp {
namespace {

class InAProcess : public testing::Test {
 protected:
  void SetUp() override {
    if (!embedding_bag::detail::kHasThreads) GTEST_SKIP() << "this build has no OpenMP";
  }

  static std::set<std::string> threads() {
    std::set<std::string> ids;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      ids.insert(task.path().filename());
    }
    return ids;
  }
};

TEST_F(InAProcess, AForkedChildGetsTheSameBits) {
  for (const calls::Call& call :
       {calls::bags(300, 2), calls::sum(600, 2), calls::training_step(300, 2),
        calls::keyswitch(64, 64, false, 2)}) {
    const std::vector<std::uint8_t> expected = call();
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // a hang must end
      _exit(call() == expected ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

TEST_F(InAProcess, ASmallCallEndsNoThreadOfALargerOne) {
  std::jthread([] {  // OpenMP keeps a team for each caller, so this one starts with none
    const calls::Call large = calls::bags(2000, 8);
    large();
    const std::set<std::string> before = threads();
    for (const calls::Call& small : {calls::bags(60, 8), calls::sum(300, 8)}) {
      small();
      large();
      EXPECT_TRUE(std::ranges::includes(before, threads()));
    }
  });
}

TEST_F(InAProcess, AKeyswitchStartsThreadsOnlyForWorkThatRepaysThem) {
  // LLVM's OpenMP lends the idle threads of earlier tests, so each count needs a new process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_new_threads = [](std::size_t dimension) {
    const std::size_t before = threads().size();
    calls::keyswitch(1, dimension, false, 2)();
    _exit(static_cast<int>(threads().size() - before));
  };
  EXPECT_EXIT(exit_with_new_threads(16), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(exit_with_new_threads(512), testing::ExitedWithCode(1), "");
}

TEST_F(InAProcess, WorkersTakeTheCallersFloatingPointModeAndGiveItBack) {
  const calls::Call alone = calls::bags(40'000, 1);
  const calls::Call together = calls::bags(40'000, 4);
  const std::vector<std::uint8_t> nearest = together();
  std::fesetround(FE_UPWARD);
  const std::vector<std::uint8_t> upward = alone();
  const bool same = together() == upward;
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(same);
  EXPECT_FALSE(upward == nearest);
  EXPECT_TRUE(together() == nearest);
}

bool pools_with_little_memory() {
  const std::vector<std::uint8_t> expected = calls::bags(4000, 1)();
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * getpagesize() + (rlim_t{64} << 20);
  const rlimit limit{bytes, bytes};
  return setrlimit(RLIMIT_AS, &limit) == 0 && calls::bags(4000, 512)() == expected;
}

using InAProcessDeathTest = InAProcess;

TEST_F(InAProcessDeathTest, HugeTeamsAreCutToTheThreadsThatCanStart) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a sanitizer ends the process when it has no address space";
#endif
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a forked child would use one thread
  EXPECT_EXIT(_exit(pools_with_little_memory() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST(Keyswitch, StaysInBoundsWhileAnotherThreadChangesItsIndices) {
  constexpr std::size_t kCount = 64;
  const Context cpu;
  lwe::register_kernels(cpu).throw_if_error();
  const lwe::Plan plan = *lwe::plan(cpu, {64, 64, 4, 4});
  const std::vector<std::uint64_t> key(64 * 4 * 65, 1), in(kCount * 65, 1);
  std::vector<std::uint64_t> out(in.size());
  std::vector<std::int64_t> indices(kCount);
  std::iota(indices.begin(), indices.end(), 0);
  const std::jthread meddler([&](const std::stop_token& stop) {
    const std::atomic_ref last(indices.back());
    while (!stop.stop_requested()) {
      for (const std::int64_t value :
           {std::int64_t{1} << 40, INT64_MIN, std::int64_t{kCount - 1}}) {
        last = value;
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    }
  });
  for (int passed = 0; passed < 100;) {
    const Status status = plan.run(lwe::Keyswitch{in, key, out, indices, indices});
    passed += status.ok() ? 1 : 0;
    ASSERT_TRUE(status.ok() || status.number("position") == kCount - 1) << status.message();
  }
}

}  // namespace
}  // namespace kernstamp
