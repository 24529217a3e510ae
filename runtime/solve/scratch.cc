#include "solve/scratch.h"

#include <new>

namespace kernstamp::solve::detail {

Scratch::Scratch() noexcept {
  // A block costs address space alone until it is first used.
  constexpr int kBlocks = 64;
  static Block blocks[kBlocks];
  static std::atomic_flag taken[kBlocks];
  for (int i = 0; i < kBlocks; ++i) {
    if (taken[i].test_and_set(std::memory_order_acquire)) continue;
    block_ = &blocks[i];
    taken_ = &taken[i];
    return;
  }
  block_ = new (std::nothrow) Block;
}

Scratch::~Scratch() {
  if (taken_ != nullptr) {
    taken_->clear(std::memory_order_release);
  } else {
    delete block_;
  }
}

}  // namespace kernstamp::solve::detail
