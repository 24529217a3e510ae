// Walks a batch's bags on the CPU. Each bound is read once, so a caller who changes the arrays
// during a call gets some result or an error, and no access out of bounds.
#pragma once

#include <algorithm>

#include "embedding_bag/faults.h"
#include "kernstamp/detail/training/bags.h"

namespace kernstamp::training::detail {

using forward::Cursor;

// With bad offsets or lengths, the position may be anything.
inline Cursor cursor_before(const BagsCall& call, Cursor from, std::int64_t bag) {
  if (call.bags.bag_size == 0) return forward::cursor_before(call.bags, from, bag);
  return {bag, begin_of(call, static_cast<std::uint32_t>(bag))};
}

// Calls `visit(feature's number, sample, range)` until it or a bag fails, and says whether none
// did. The two positions are in order, and within the indices.
template <class Visit>
bool for_each_bag(const BagsCall& call, Cursor at, Cursor to, const Visit& visit) {
  while (at.bag < to.bag) {
    const auto number = static_cast<std::uint32_t>(at.bag / call.samples);
    const std::int64_t first = std::int64_t{number} * call.samples;
    const std::int64_t size =
        call.feature_count == 1 ? call.bags.bag_size : call.features[number].bag_size;
    for (const std::int64_t end = std::min(to.bag, first + call.samples); at.bag < end;) {
      const Range range{at.position, size != 0 ? at.position + size : end_of(call.bags, at)};
      if (!fits(call.bags, range, to.position)) return false;
      if (!visit(number, static_cast<std::uint32_t>(at.bag - first), range)) return false;
      at = {at.bag + 1, range.end};
    }
  }
  return at.position == to.position;
}

inline float divisor_of(const BagsCall& call, const FeatureLayout& feature, Range range) {
  if (!must_count(call, feature)) return static_cast<float>(range.end - range.begin);
  return forward::as_divisor(divisor_terms(call, feature, range, 0, 1));
}

// This is the forward pass's own verdict.
inline Status first_fault(const BagsCall& call) {
  Cursor at{0, 0};
  for (std::uint32_t number = 0; number < call.feature_count; ++number) {
    forward::Call own = call.bags;
    set_ids(call.features[number], own);
    if (call.feature_count != 1) own.bag_size = call.features[number].bag_size;
    const Fault fault = find_fault(own, at, at.bag + call.samples, call.mask);
    if (fault.kind == forward::kNoFault) continue;
    return call.feature_count == 1 ? forward::describe(fault)
                                   : forward::describe_in_group(fault, number);
  }
  return forward::describe({});
}

}  // namespace kernstamp::training::detail
