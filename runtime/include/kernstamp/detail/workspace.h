// One layout function both measures a workspace and divides it, so the two cannot disagree:
//
//   Parts lay_out(Arena& arena, size_t n) { return {arena.take<int>(n), arena.take<char>(9)}; }
#pragma once

#include <cstddef>
#include <cstdint>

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

}  // namespace kernstamp::detail
