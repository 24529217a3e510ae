// Each lane is a coroutine with a stack of its own.
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda_runtime.h"

namespace emulation {
namespace {

constexpr unsigned kLanes = 32;
constexpr std::size_t kStackBytes = std::size_t{128} << 10;

struct Warp {
  const std::function<void()>* kernel = nullptr;
  ucontext_t scheduler{};
  std::array<ucontext_t, kLanes> lanes{};
  std::vector<char> stacks = std::vector<char>(kLanes * kStackBytes);
  std::array<std::uint64_t, kLanes> given{};
  std::array<std::uint64_t, kLanes> exchanged{};
  unsigned waiting = 0;
} warp;

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, why);
  std::abort();
}

void start_lane(unsigned lane) {
  ucontext_t& context = warp.lanes[lane];
  getcontext(&context);
  context.uc_stack = {&warp.stacks[lane * kStackBytes], 0, kStackBytes};
  context.uc_link = &warp.scheduler;
  makecontext(&context, [] { (*warp.kernel)(); }, 0);
}

void resume_lane(unsigned thread) {
  threadIdx.x = thread;
  swapcontext(&warp.scheduler, &warp.lanes[thread % kLanes]);
}

void run_warp(unsigned first_thread) {
  for (unsigned lane = 0; lane < kLanes; ++lane) start_lane(lane);
  do {
    warp.waiting = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane) resume_lane(first_thread + lane);
    if (warp.waiting % kLanes != 0) fail("some lanes wait for others that have left");
    warp.exchanged = warp.given;
  } while (warp.waiting != 0);
}

}  // namespace

void launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  warp.kernel = &kernel;
  // Backwards, so that no result can rest on the first block running first.
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
    for (unsigned thread = 0; thread < threads; thread += kLanes) run_warp(thread);
  }
}

const std::uint64_t* exchange(std::uint64_t value) {
  const unsigned lane = threadIdx.x % kLanes;
  warp.given[lane] = value;
  ++warp.waiting;
  swapcontext(&warp.lanes[lane], &warp.scheduler);
  return warp.exchanged.data();
}

void require_alignment(const void* address, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) fail("misaligned address");
}

}  // namespace emulation
