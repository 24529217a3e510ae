// The argument checks that every family makes. None of them allocates.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/status.h"
#include "kernstamp/view.h"

#define KERNSTAMP_TRY(expression)                                                 \
  do {                                                                            \
    if (::kernstamp::Status failure = (expression); !failure.ok()) [[unlikely]] { \
      return failure;                                                             \
    }                                                                             \
  } while (false)

// This gives the value of a Result to a variable, which it may declare, or returns the status.
#define KERNSTAMP_ASSIGN(declaration, ...) KERNSTAMP_ASSIGN_AT(__LINE__, declaration, __VA_ARGS__)
#define KERNSTAMP_ASSIGN_AT(line, ...) KERNSTAMP_ASSIGN_FROM(line, __VA_ARGS__)
#define KERNSTAMP_ASSIGN_FROM(line, declaration, ...) \
  auto result_##line = (__VA_ARGS__);                 \
  KERNSTAMP_TRY(result_##line.status());              \
  declaration = std::move(*result_##line)  // NOLINT(bugprone-macro-parentheses)

namespace kernstamp::detail {

// Whether `count` elements have a byte size that pointer arithmetic can hold.
inline bool size_fits(std::size_t count, std::size_t element_bytes) noexcept {
  std::ptrdiff_t bytes = 0;
  return !__builtin_mul_overflow(count, element_bytes, &bytes);
}

inline bool is_aligned(const void* data, std::size_t power_of_two) noexcept {
  return (reinterpret_cast<std::uintptr_t>(data) & (power_of_two - 1)) == 0;
}

// Whether a kernel in `place` may use the view. A default-constructed view belongs anywhere.
inline bool is_usable(const Extent& view, Place place, std::size_t alignment) noexcept {
  if (view.size == 0) return view.place == place || view.place == kHost;
  return view.place == place && view.data != nullptr && is_aligned(view.data, alignment) &&
         size_fits(view.size, view.element_bytes);
}

// Says why is_usable() is false.
Status unusable(const char* name, const Extent& view, Place place, std::size_t alignment) noexcept;

inline bool overlap(const Extent& a, const Extent& b) noexcept {
  const auto first = reinterpret_cast<std::uintptr_t>(a.data);
  const auto second = reinterpret_cast<std::uintptr_t>(b.data);
  return a.size != 0 && b.size != 0 && first < second + b.bytes() && second < first + a.bytes();
}

// Refuses an argument. The message begins with its name.
template <std::integral... Numbers>
[[gnu::cold, gnu::noinline]] Status refuse(const char* name, const char* pattern,
                                           Numbers... numbers) noexcept {
  return Status(Code::invalid_argument, pattern, numbers...).about(name);
}

inline Status overlapping(const char* written, const char* other) noexcept {
  return refuse(written, "it overlaps ").naming(other);
}

inline Status too_small(const char* name, std::size_t required, std::size_t have) noexcept {
  return Status(Code::output_too_small, "{required} elements are required, but it has {have}",
                required, have)
      .about(name);
}

inline Status too_large(const char* name, std::size_t count, std::size_t element_bytes) noexcept {
  return Status(Code::length_too_large, "the size of {count} items of {item_bytes} bytes overflows",
                count, element_bytes)
      .about(name);
}

// A kernel will use the first `count` elements of a view.
struct Use {
  const char* name;
  Extent view;
  std::size_t count;
  std::size_t alignment;
  bool written;

  // A count within a usable view cannot overflow.
  [[nodiscard]] bool is_sound(Place place) const noexcept {
    return is_usable(view, place, alignment) && count <= view.size;
  }
  // Says why is_sound() is false.
  [[gnu::cold]] Status refusal(Place place) const noexcept;
  Status check(Place place) const noexcept { return is_sound(place) ? Status() : refusal(place); }
};

}  // namespace kernstamp::detail
