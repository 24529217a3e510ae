// Turns the views of a call into pointers that its kernel may use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernstamp/detail/checks.h"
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
    add({name, detail::extent(view), count, alignof(T), false});
    return view.data();
  }

  // The same, and its first `count` elements overlap those of no other view. The kernel may also
  // read them.
  template <class T>
  T* output(const char* name, View<T> view, std::size_t count) noexcept {
    add({name, detail::extent(view), count, alignof(T), true});
    return view.data();
  }

  // Refuses with `invalid_argument`. Each {name} in the sentence stands for the next number.
  template <std::integral... Numbers>
  void require(bool condition, const char* sentence, Numbers... numbers) noexcept {
    if (!condition) refuse(Status(Code::invalid_argument, sentence, numbers...));
  }

  const Status& status() const noexcept { return status_; }

  // The rest is for the shipped families, and for the code that a declaration prints.

  [[gnu::cold, gnu::noinline]] void refuse(Status status) noexcept {
    if (status_.ok()) status_ = std::move(status);
  }

  // With `in_place`, the view is the one that was added just before it.
  void add(const detail::Use& use, bool in_place = false) noexcept { add(use, place_, in_place); }

  // This is for a view that may lie elsewhere than the plan's kernel runs.
  void add(const detail::Use& use, detail::Place place, bool in_place = false) noexcept {
    if (!status_.ok()) return;
    if (count_ == kMaxViews) [[unlikely]] {
      return refuse(Status(Code::length_too_large, "a call may have {limit} views", kMaxViews)
                        .about(use.name));
    }
    if (!use.is_sound(place)) [[unlikely]]
      return refuse(use.refusal(place));
    if (use.count == 0) return void(used_[count_++] = {use.name, 0, 0, false});
    const auto begin = reinterpret_cast<std::uintptr_t>(use.view.data);
    const Used own = {use.name, begin, begin + use.count * use.view.element_bytes, use.written};
    for (std::size_t i = 0; i + (in_place ? 1 : 0) < count_; ++i) {
      const Used& other = used_[i];
      if ((own.written || other.written) && own.begin < other.end && other.begin < own.end) {
        return refuse(own.written ? detail::overlapping(own.name, other.name)
                                  : detail::overlapping(other.name, own.name));
      }
    }
    used_[count_++] = own;
  }

  // The call uses all of the view.
  void add_whole(const char* name, const detail::Extent& view, bool written) noexcept {
    add({name, view, view.size, view.element_bytes, written});
  }

 private:
  struct Used {
    const char* name;
    std::uintptr_t begin, end;
    bool written;
  };

  detail::Place place_;
  Status status_;
  std::size_t count_ = 0;
  Used used_[kMaxViews];  // Clearing these would double the cost of a small call.
};

}  // namespace kernstamp::family
