#include "kernstamp/detail/workspace.h"

#include <atomic>
#include <new>

#include "cuda/gpu.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::detail {
namespace {

constexpr int kBlocks = 64;
constexpr std::align_val_t kAligned{Arena::kAlignment};

// A block costs address space alone until it is first used.
alignas(Arena::kAlignment) std::byte blocks[kBlocks][Workspace::kBlockBytes];
std::atomic_flag taken[kBlocks];

}  // namespace

Result<std::byte*> Workspace::take(View<std::byte> given, std::size_t bytes) noexcept {
  const Place place = queue_ != nullptr ? queue_->place() : kHost;
  if (!given.empty() || bytes == 0) {
    KERNSTAMP_TRY((Use{"workspace", extent(given), bytes, 1, true}.check(place)));
    return given.data();
  }
  bytes_ = bytes;
  if (queue_ != nullptr) {
    KERNSTAMP_ASSIGN(void* const memory, queue_->gpu().allocate(bytes, queue_->native()));
    return borrowed_ = static_cast<std::byte*>(memory);
  }
  for (int i = 0; bytes <= kBlockBytes && i < kBlocks; ++i) {
    if (taken[i].test_and_set(std::memory_order_acquire)) continue;
    block_ = i;
    return borrowed_ = blocks[i];
  }
  borrowed_ = static_cast<std::byte*>(operator new(bytes, kAligned, std::nothrow));
  if (borrowed_ != nullptr) return borrowed_;
  return Status(Code::out_of_memory, "the host cannot allocate {bytes} bytes", bytes);
}

void Workspace::give_back() noexcept {
  if (queue_ != nullptr) {
    queue_->gpu().free(borrowed_, bytes_, queue_->native());
  } else if (block_ >= 0) {
    taken[block_].clear(std::memory_order_release);
  } else {
    operator delete(borrowed_, kAligned);
  }
}

}  // namespace kernstamp::detail
