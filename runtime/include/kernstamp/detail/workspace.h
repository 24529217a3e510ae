// One layout function both measures a workspace and divides it, so the two cannot disagree:
//
//   Parts lay_out(Arena& arena, size_t n) { return {arena.take<int>(n), arena.take<char>(9)}; }
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernstamp/detail/checks.h"

namespace kernstamp::detail {

class Arena {
 public:
  static constexpr std::size_t kAlignment = 256;

  // This arena only measures: take() returns null and touches nothing.
  Arena() = default;
  // Divides memory of at least the measured size, which may begin at any address.
  explicit Arena(std::byte* memory) noexcept
      : base_(memory + (-reinterpret_cast<std::uintptr_t>(memory) & (kAlignment - 1))) {}

  template <class T>
  T* take(std::size_t count) noexcept {
    static_assert(alignof(T) <= kAlignment);
    if (count == 0) return nullptr;
    const std::size_t start = (used_ + kAlignment - 1) / kAlignment * kAlignment;
    if (count > (kMaxBytes - start) / sizeof(T)) overflowed_ = true;
    if (overflowed_) return nullptr;
    used_ = start + count * sizeof(T);
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + start);
  }

  // The size includes the room to align the first part.
  [[nodiscard]] Result<std::size_t> bytes() const noexcept {
    if (overflowed_) return Status(Code::length_too_large, "the workspace's size overflows");
    return used_ == 0 ? 0 : used_ + kAlignment - 1;
  }

 private:
  static constexpr std::size_t kMaxBytes = (PTRDIFF_MAX / kAlignment - 1) * kAlignment;

  std::byte* base_ = nullptr;
  std::size_t used_ = 0;
  bool overflowed_ = false;
};

class Queue;

// This is the caller's workspace, or memory that is borrowed until the end of the scope. A GPU's
// comes from its pool, in stream order. The host's comes from the heap only if it is larger than
// kBlockBytes, or if 64 other calls hold a block.
class Workspace {
 public:
  static constexpr std::size_t kBlockBytes = std::size_t{272} << 10;

  // The queue is null on the CPU.
  explicit Workspace(Queue* queue = nullptr) noexcept : queue_(queue) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    if (borrowed_ != nullptr) give_back();
  }

  // Borrows the bytes if `given` is empty, aligned as an Arena's parts are. Call this once.
  Result<std::byte*> take(View<std::byte> given, std::size_t bytes) noexcept;

  // Measures `lay_out(Arena&)`, and returns what that makes of the memory.
  template <class LayOut, class Parts = std::invoke_result_t<LayOut, Arena&>>
  Result<Parts> divide(View<std::byte> given, const LayOut& lay_out) noexcept {
    KERNSTAMP_ASSIGN(const std::size_t bytes, bytes_for(lay_out));
    KERNSTAMP_ASSIGN(std::byte* const memory, take(given, bytes));
    Arena arena(memory);
    return lay_out(arena);
  }

  template <class LayOut>
  static Result<std::size_t> bytes_for(const LayOut& lay_out) noexcept {
    Arena sizing;
    lay_out(sizing);
    return sizing.bytes();
  }

 private:
  void give_back() noexcept;

  Queue* queue_;
  std::byte* borrowed_ = nullptr;
  std::size_t bytes_ = 0;
  int block_ = -1;
};

}  // namespace kernstamp::detail
