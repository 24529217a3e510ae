// Turns the views of a call into pointers that its kernel may use.
#pragma once

#include <array>
#include <cstddef>

#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::family {

// Keeps the first refusal, and the kernel then does not run. Names and sentences are literals.
class Checks {
 public:
  static constexpr std::size_t kMaxViews = 16;

  explicit Checks(detail::Place place) noexcept : place_(place) {}

  // The view must be aligned, in the plan's own memory, and hold at least `count` elements.
  template <class T>
  const T* input(const char* name, View<T> view, std::size_t count) noexcept {
    add({name, detail::extent(view), false}, count, alignof(T));
    return view.data();
  }

  // The same, and its first `count` elements overlap those of no other view. The kernel may also
  // read them.
  template <class T>
  T* output(const char* name, View<T> view, std::size_t count) noexcept {
    add({name, detail::extent(view), true}, count, alignof(T));
    return view.data();
  }

  // Refuses with `invalid_argument`. Each {name} in the sentence stands for the next number.
  template <std::integral... Numbers>
  void require(bool condition, const char* sentence, Numbers... numbers) noexcept {
    if (!condition && status_.ok()) status_ = Status(Code::invalid_argument, sentence, numbers...);
  }

  const Status& status() const noexcept { return status_; }

 private:
  struct Used {
    const char* name = nullptr;
    detail::Extent extent;
    bool written = false;
  };

  void add(Used view, std::size_t count, std::size_t alignment) noexcept;
  Status check(const Used& view, std::size_t count, std::size_t alignment) const noexcept;

  detail::Place place_;
  Status status_;
  std::array<Used, kMaxViews> used_;
  std::size_t count_ = 0;
};

}  // namespace kernstamp::family
