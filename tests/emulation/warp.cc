// Each lane is a coroutine with a stack of its own. ucontext only starts them: its switch makes a
// system call, and there are millions.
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

using Resumption = std::array<void*, 5>;  // for __builtin_setjmp

struct Warp {
  const std::function<void()>* kernel = nullptr;
  Resumption scheduler{};
  std::array<Resumption, kLanes> lanes{};
  std::vector<char> stacks = std::vector<char>(kLanes * kStackBytes);
  std::array<std::uint64_t, kLanes> given{};
  std::array<std::uint64_t, kLanes> exchanged{};
  unsigned waiting = 0;
} warp;

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, why);
  std::abort();
}

[[noreturn, gnu::noinline]] void resume(Resumption& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void pass(Resumption& from, Resumption& to) {
  if (__builtin_setjmp(from.data()) == 0) resume(to);
}

// Runs one thread of each warp.
void live() {
  const unsigned lane = threadIdx.x;
  while (true) {
    pass(warp.lanes[lane], warp.scheduler);
    (*warp.kernel)();
  }
}

[[gnu::noinline]] void start_lane(unsigned lane) {
  ucontext_t context{};
  getcontext(&context);
  context.uc_stack = {&warp.stacks[lane * kStackBytes], 0, kStackBytes};
  makecontext(&context, live, 0);
  threadIdx.x = lane;
  if (__builtin_setjmp(warp.scheduler.data()) == 0) setcontext(&context);
}

void resume_lane(unsigned thread) {
  threadIdx.x = thread;
  pass(warp.scheduler, warp.lanes[thread % kLanes]);
}

void run_warp(unsigned first_thread) {
  do {
    warp.waiting = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane) resume_lane(first_thread + lane);
    if (warp.waiting % kLanes != 0) fail("some lanes wait for others that have left");
    warp.exchanged = warp.given;
  } while (warp.waiting != 0);
}

}  // namespace

void launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  for (unsigned lane = 0; warp.kernel == nullptr && lane < kLanes; ++lane) start_lane(lane);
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
  pass(warp.lanes[lane], warp.scheduler);
  return warp.exchanged.data();
}

void require_alignment(const void* address, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) fail("misaligned address");
}

}  // namespace emulation
