// The checks that the generator prints for a declared family are made of these.
#pragma once

#include <complex>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernstamp/detail/family/declaration.h"
#include "kernstamp/family/checks.h"

namespace kernstamp::detail {

// Returns SIZE_MAX if the product overflows.
inline std::size_t count_of(std::initializer_list<std::size_t> lengths) noexcept {
  std::size_t count = 1;
  bool wraps = false;
  for (const std::size_t length : lengths) {
    if (length == 0) return 0;
    wraps |= __builtin_mul_overflow(count, length, &count);
  }
  return wraps ? SIZE_MAX : count;
}

template <class T>
T required(family::Checks& checks, const char* name, const std::optional<T>& given) noexcept {
  if (!given) checks.refuse(refuse(name, "it must be given"));
  return given.value_or(T{});
}

// A dimension that is left out is whatever makes the array of `size` elements whole.
inline std::size_t inferred(family::Checks& checks, const std::optional<std::size_t>& given,
                            const char* array, std::size_t size, std::size_t each) noexcept {
  if (given) return *given;
  const std::size_t length = each == 0 ? 0 : size / each;
  if (length * each != size) {
    checks.refuse(refuse(array, "its {have} elements are not a multiple of {each}", size, each));
  }
  return length;
}

inline Status check_number(const char* axis, std::uint64_t value, std::uint64_t least,
                           std::uint64_t most) noexcept {
  if (value < least)
    return refuse(axis, "it is {value}, but must be at least {least}", value, least);
  return value <= most ? Status()
                       : refuse(axis, "it is {value}, but must be at most {limit}", value, most);
}

// Returns the word's index.
inline Result<std::size_t> find_word(const char* axis, std::string_view word,
                                     std::span<const char* const> words) {
  std::string why = "it is '" + std::string(word.substr(0, 64)) + "', but must be one of";
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (word == words[i]) return i;
    why.append(i == 0 ? " " : ", ").append(words[i]);
  }
  return Status::with_text(Code::invalid_argument, why).about(axis);
}

template <class T>
inline constexpr char kKindOf = std::is_floating_point_v<T> ? 'f'
                                : std::is_signed_v<T>       ? 'i'
                                : std::is_unsigned_v<T>     ? 'u'
                                                            : '?';
template <class Part>
inline constexpr char kKindOf<std::complex<Part>> = 'c';

// This views an array whose element an axis decides. `Void` is const for an input.
template <class Void>
class TypedView {
 public:
  TypedView() = default;
  TypedView(const Extent& extent, char kind) : extent_(extent), kind_(kind) {}

  template <Viewable Array, class T = ElementOf<Array>>
    requires std::convertible_to<T*, Void*>
  TypedView(Array&& array) : TypedView(extent(View(array)), kKindOf<std::remove_const_t<T>>) {}

  [[nodiscard]] std::size_t size() const noexcept { return extent_.size; }

  // C++ has no f16 or bf16, so their bits are in unsigned words.
  Void* use(family::Checks& checks, const char* name, std::size_t count,
            const ElementType& wanted) const noexcept {
    const bool as_bits = wanted.kind == 'f' && wanted.bytes == 2 && kind_ == 'u';
    if (size() != 0 &&
        (extent_.element_bytes != wanted.bytes || !(kind_ == wanted.kind || as_bits))) {
      checks.refuse(refuse(name, "the plan needs ").naming(wanted.dtype));
    }
    const std::size_t alignment = wanted.kind == 'c' ? wanted.bytes / 2 : wanted.bytes;
    checks.add({name, extent_, count, alignment, !std::is_const_v<Void>});
    return const_cast<void*>(extent_.data);
  }

 private:
  Extent extent_;
  char kind_ = '?';
};

}  // namespace kernstamp::detail
