#pragma once

#include <string>

#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag {

// An unknown name gives a value past the last format, which planning refuses.
inline Table table_named(const std::string& name) {
  std::size_t number = 0;
  while (number < std::size(detail::kFormats) && name != detail::kFormats[number].name) ++number;
  return static_cast<Table>(number);
}

}  // namespace kernstamp::embedding_bag
