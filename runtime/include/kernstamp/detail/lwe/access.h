// Opens the public types to the family and its bindings.
#pragma once

#include <utility>

#include "kernstamp/lwe.h"

namespace kernstamp::lwe::detail {

namespace core = kernstamp::detail;

struct Access {
  template <bool kReadOnly>
  static const core::Extent& extent(const WordView<kReadOnly>& words) noexcept {
    return words.extent_;
  }

  template <class View>
  static View words(const core::Extent& extent) noexcept {
    View view;
    view.extent_ = extent;
    return view;
  }

  static Key key(core::Block block, const Problem& problem) { return {std::move(block), problem}; }
  static const core::Block& block(const Key& key) noexcept { return key.block_; }
  static const Problem& problem(const Key& key) noexcept { return key.problem_; }
  static const Problem& problem(const Plan& plan) noexcept { return plan.problem_; }

  static const Key* prepared(const KeyView& key) noexcept { return key.prepared_; }
  static const ConstWords& plain(const KeyView& key) noexcept { return key.plain_; }
};

}  // namespace kernstamp::lwe::detail
