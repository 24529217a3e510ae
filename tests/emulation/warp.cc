// Each thread is a coroutine with a stack of its own. ucontext only starts them: its switch makes a
// system call, and there are millions.
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace kernstamp::detail {
constexpr std::size_t kMostSharedBytes = std::size_t{228} << 10;
thread_local uint4 dynamic_shared[kMostSharedBytes / sizeof(uint4)];
}  // namespace kernstamp::detail

namespace emulation {
namespace {

constexpr unsigned kLanes = 32;
constexpr std::size_t kStackBytes = std::size_t{128} << 10;
constexpr std::size_t kStaggerBytes = 128;
constexpr std::size_t kCanaryBytes = 1024;
constexpr unsigned char kGarbage = 0xFF;  // NaN in every floating-point type

using Resumption = std::array<void*, 5>;  // for __builtin_setjmp

enum class State : std::uint8_t { ready, at_exchange, at_barrier, left };

struct Thread {
  Resumption resumption{};
  State state = State::left;
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
};

struct Block {
  const std::function<void()>* kernel = nullptr;
  Resumption scheduler{};
  std::vector<Thread> threads;
  unsigned running = 0;
  unsigned warp_end = 0;  // the thread after the running warp
  bool vote = false, verdict = false;
  std::array<std::uint64_t, kLanes> given{};
  std::array<std::uint64_t, kLanes> exchanged{};
} block;

unsigned volume(dim3 lengths) { return lengths.x * lengths.y * lengths.z; }

dim3 point_in(dim3 lengths, unsigned index) {
  if (index < lengths.x) return {index, 0, 0};  // Dividing would slow every switch of lanes.
  return {index % lengths.x, index / lengths.x % lengths.y, index / lengths.x / lengths.y};
}

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, why);
  std::abort();
}

[[noreturn, gnu::noinline]] void resume(Resumption& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void pass(Resumption& from, Resumption& to) {
  if (__builtin_setjmp(from.data()) == 0) resume(to);
}

// Gives the turn to the first thread from `index` to `end` that has not left, or else back to the
// scheduler. Going there between two lanes would double the switches.
[[gnu::always_inline]] inline Resumption& next_turn(unsigned index, unsigned end) {
  while (index < end && block.threads[index].state == State::left) ++index;
  if (index >= end) return block.scheduler;
  block.running = index;
  threadIdx = point_in(blockDim, index);
  return block.threads[index].resumption;
}

[[gnu::always_inline]] inline void stop(State why) {
  Thread& thread = block.threads[block.running];
  thread.state = why;
  pass(thread.resumption, next_turn(block.running + 1, block.warp_end));
}

// Runs one thread of each block.
void live() {
  while (true) {
    stop(State::left);
    (*block.kernel)();
  }
}

[[gnu::noinline]] void start_thread() {
  block.running = block.warp_end = block.threads.size();
  ucontext_t context{};
  getcontext(&context);
  // Stacks that began at the same place in a page would all compete for a few sets of the cache.
  const std::size_t stagger = block.running % kLanes * kStaggerBytes;
  context.uc_stack = {block.threads.emplace_back().stack.get(), 0, kStackBytes - stagger};
  makecontext(&context, live, 0);
  if (__builtin_setjmp(block.scheduler.data()) == 0) setcontext(&context);
}

// Until each lane has left or stands at a barrier. Returns whether any stands at one.
bool run_warp(unsigned first_thread) {
  block.warp_end = first_thread + kLanes;
  while (true) {
    pass(block.scheduler, next_turn(first_thread, block.warp_end));
    unsigned exchanging = 0;
    bool waits = false;
    for (const Thread& thread : std::span(block.threads).subspan(first_thread, kLanes)) {
      exchanging += thread.state == State::at_exchange ? 1 : 0;
      waits |= thread.state == State::at_barrier;
    }
    if (exchanging == 0) return waits;
    if (exchanging != kLanes) fail("some lanes wait for others that went another way");
    block.exchanged = block.given;
  }
}

void run_block(std::size_t shared_bytes) {
  const std::span shared(reinterpret_cast<unsigned char*>(kernstamp::detail::dynamic_shared),
                         shared_bytes + kCanaryBytes);
  std::ranges::fill(shared, kGarbage);
  for (unsigned index = 0; index < volume(blockDim); ++index)
    block.threads[index].state = State::ready;
  const unsigned warps = volume(blockDim) / kLanes;
  for (bool waits = true; waits;) {
    waits = false;
    block.verdict = std::exchange(block.vote, false);
    // In both orders, so that a missing barrier shows whichever warp writes.
    for (unsigned turn = 0; turn < warps; ++turn) {
      waits |= run_warp((blockIdx.x % 2 == 0 ? turn : warps - 1 - turn) * kLanes);
    }
  }
  if (std::ranges::count(shared.subspan(shared_bytes), kGarbage) != kCanaryBytes) {
    fail("a write past the end of shared memory");
  }
}

}  // namespace

void launch(dim3 blocks, dim3 threads, std::size_t shared_bytes,
            const std::function<void()>& kernel) {
  if (shared_bytes + kCanaryBytes > kernstamp::detail::kMostSharedBytes) {
    fail("more shared memory than a GPU has");
  }
  while (block.threads.size() < volume(threads)) start_thread();
  block.kernel = &kernel;
  gridDim = blocks;
  blockDim = threads;
  // Backwards, so that no result can rest on the first block running first.
  for (unsigned index = volume(blocks); index-- > 0;) {
    blockIdx = point_in(blocks, index);
    run_block(shared_bytes);
  }
}

const std::uint64_t* exchange(std::uint64_t value) {
  block.given[lane()] = value;
  stop(State::at_exchange);
  return block.exchanged.data();
}

bool barrier(bool vote) {
  block.vote |= vote;
  stop(State::at_barrier);
  return block.verdict;
}

unsigned lane() { return block.running % kLanes; }

std::size_t& shared_limit(const void* kernel) {
  static std::map<const void*, std::size_t> limits;
  return limits.try_emplace(kernel, std::size_t{48} << 10).first->second;
}

void fail_misaligned() { fail("misaligned address"); }

}  // namespace emulation
