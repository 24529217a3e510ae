// Calls on a thread with a small stack, such as musl gives.
#include <gtest/gtest.h>
#include <pthread.h>

#include <algorithm>
#include <barrier>
#include <thread>

#include "embedding_bag/threads.h"
#include "process/calls.h"

namespace kernstamp {
namespace {

// The bytes of stack that a call wrote to. It has far more, so that a failure is no crash.
std::size_t stack_used_by(const calls::Call& call) {
  constexpr unsigned char kUntouched = 0xA5;
  std::vector<unsigned char> stack(std::size_t{1} << 20, kUntouched);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data(), stack.size());
  const auto body = [](void* given) -> void* {
    return (*static_cast<calls::Call*>(given))(), given;
  };
  pthread_t thread;
  EXPECT_EQ(pthread_create(&thread, &attributes, body, const_cast<calls::Call*>(&call)), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return stack.end() - std::ranges::find_if(stack, [](auto byte) { return byte != kUntouched; });
}

TEST(Stack, EveryCallFitsIn128KiB) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a sanitizer pads every frame";
#endif
  constexpr std::size_t kKiB = 1024;
  const int threads = embedding_bag::detail::kHasThreads ? 2 : 1;
  for (const auto type : {solve::Type::f32, solve::Type::f64}) {
    for (const auto method : {solve::Method::lu, solve::Method::cholesky}) {
      for (const std::int64_t n : {9, 13, 20, 21, 32, 33, 63, 64, 65}) {
        EXPECT_LT(stack_used_by(calls::systems({type, method, n}, 9)), 80 * kKiB) << n;
      }
    }
  }
  for (const calls::Call& call :
       {calls::systems({solve::Type::f64, solve::Method::qr, 8}, 9),
        calls::systems({solve::Type::f64, solve::Method::lu, 32}, 1, 9),
        calls::bags(300, 1, 1, 4100), calls::keyswitch(1, 64), calls::keyswitch(300, 64),
        calls::keyswitch(300, 64, true, threads), calls::sum(300, 1),
        calls::training_step(9, 1, 4100)}) {
    EXPECT_LT(stack_used_by(call), 120 * kKiB);
  }
}

TEST(Stack, LargeSystemsOnMoreThreadsThanThereAreBlocksOfScratchStayApart) {
  constexpr int kThreads = 80;
  const calls::Call call = calls::systems({solve::Type::f32, solve::Method::lu, 33}, 40);
  const std::vector<std::uint8_t> expected = call();
  std::barrier start(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      EXPECT_TRUE(call() == expected);
    });
  }
}

}  // namespace
}  // namespace kernstamp
