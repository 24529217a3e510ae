// A CPU kernel keeps a group of systems here when it is too large for a small stack.
#pragma once

#include <atomic>

#include "kernstamp/detail/solve/call.h"

namespace kernstamp::solve::detail {

// Borrows one of a fixed set of blocks with no lock, and uses the heap only when all are taken.
class Scratch {
 public:
  Scratch() noexcept;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // It has kScratchBytes, or is null if the heap had no room.
  [[nodiscard]] void* data() const { return block_; }

 private:
  struct alignas(64) Block {
    unsigned char bytes[kScratchBytes];
  };

  Block* block_ = nullptr;
  std::atomic_flag* taken_ = nullptr;
};

}  // namespace kernstamp::solve::detail
