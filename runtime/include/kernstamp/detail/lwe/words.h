// One view type serves both widths of word, since the plan decides the width.
#pragma once

#include <type_traits>

#include "kernstamp/view.h"

namespace kernstamp::lwe::detail {

struct Access;

template <class T>
concept Word = std::is_unsigned_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

template <bool kReadOnly>
class WordView {
 public:
  WordView() = default;

  template <kernstamp::detail::Viewable Array, class T = kernstamp::detail::ElementOf<Array>>
    requires(Word<T> && (kReadOnly || !std::is_const_v<T>))
  WordView(Array&& array) : extent_(kernstamp::detail::extent(View(array))) {}

 private:
  friend struct Access;
  kernstamp::detail::Extent extent_;
};

}  // namespace kernstamp::lwe::detail
