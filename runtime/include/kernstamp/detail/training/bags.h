// How the backward pass reads a batch's bags, on the host and on a GPU. The rules are the forward
// pass's own.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/entries.h"
#include "kernstamp/detail/training/call.h"

namespace kernstamp::training::detail {

namespace forward = embedding_bag::detail;
using forward::Range;

struct BagsCall {
  forward::Call bags;  // It has no table and no output.
  forward::Mask mask;
  const FeatureLayout* features;
  std::uint32_t feature_count;
  std::uint32_t samples;
  int feature_bits;
};

// It finds the winners, or else the weights' gradient.
struct RowsCall : BagsCall {
  const Source* tables;
  std::int32_t* winners;
  const float* gradient;
  std::int64_t stride;  // of the one or the other
  float* of_weights;
};

// What an entry stands for.
struct Verdict {
  std::int64_t row;  // It is -1 for none, and after a fault it is the number at fault.
  bool counted;      // It counts in a mean's divisor.
  forward::FaultKind fault;
};

// This has what forward::entry_of() reads of a table.
KERNSTAMP_HOST_DEVICE static inline void set_ids(const FeatureLayout& feature,
                                                 forward::Call& call) {
  call.rows = feature.rows;
  call.ids = feature.ids;
  call.padding = feature.padding;
  call.map = feature.map;
  call.mapped = feature.mapped;
  call.minus_one = feature.minus_one;
}

KERNSTAMP_HOST_DEVICE static inline Verdict verdict_on(const BagsCall& call,
                                                       const FeatureLayout& feature,
                                                       std::int64_t position) {
  using Kind = forward::Entry::Kind;
  const std::int64_t flag = call.mask.values != nullptr ? mask_at(call.mask, position) : 1;
  if (flag != 1)
    return {flag == 0 ? -1 : flag, false, flag == 0 ? forward::kNoFault : forward::kBadMaskValue};
  forward::Call table;
  set_ids(feature, table);
  const auto [kind, value] =
      entry_of(table, forward::integer_at(call.bags.indices, call.bags.wide_indices, position));
  if (kind == Kind::row) return {value, true, forward::kNoFault};
  if (kind == Kind::bad_map_value) return {value, false, forward::kBadMapValue};
  if (kind == Kind::bad_index && !call.bags.skip_bad) {
    return {value, false, feature.mapped ? forward::kOutsideMap : forward::kBadIndex};
  }
  return {-1, kind == Kind::pruned, forward::kNoFault};
}

// The entry must lie within a sound bag.
KERNSTAMP_HOST_DEVICE static inline float weight_at(const forward::Call& bags, Range range,
                                                    std::int64_t position) {
  if (bags.weights == nullptr) return 1;
  return bags.weights[bags.positional ? position - range.begin : position];
}

// This says whether a mean's divisor is other than its bag's length.
KERNSTAMP_HOST_DEVICE static inline bool must_count(const BagsCall& call,
                                                    const FeatureLayout& feature) {
  return feature.padding >= 0 || call.mask.values != nullptr || call.bags.skip_bad ||
         (feature.by_weight && call.bags.weights != nullptr);
}

// This adds up the divisor's terms for every `step`-th entry from `first`.
KERNSTAMP_HOST_DEVICE static inline double divisor_terms(const BagsCall& call,
                                                         const FeatureLayout& feature, Range range,
                                                         std::int64_t first, std::int64_t step) {
  double sum = 0;
  for (std::int64_t at = range.begin + first; at < range.end; at += step) {
    if (!verdict_on(call, feature, at).counted) continue;
    sum += feature.by_weight ? weight_at(call.bags, range, at) : 1;
  }
  return sum;
}

// A bag whose divisor is 0 gives zeros whatever its rows are, so they get no gradient from it.
KERNSTAMP_HOST_DEVICE static inline float divided(float value, float divisor) {
  return divisor == 0 ? 0 : value / divisor;
}

// `product` is that of the entry's row and the gradient, and `total` the bag's weighted sum of
// those. A weight that is also a term of the divisor pulls the mean towards its row.
KERNSTAMP_HOST_DEVICE static inline float gradient_in_a_mean(const FeatureLayout& feature,
                                                             float product, float total,
                                                             float divisor) {
  return divided(feature.by_weight ? product - divided(total, divisor) : product, divisor);
}

// `bag` may be the number of bags. Lengths must have been summed into offsets.
KERNSTAMP_HOST_DEVICE static inline std::int64_t begin_of(const BagsCall& call, std::uint32_t bag) {
  if (call.bags.bag_size == 0) return offset_at(call.bags, bag);
  if (call.feature_count == 1) return bag * call.bags.bag_size;
  if (bag == call.bags.bags) return call.bags.index_count;
  const FeatureLayout& feature = call.features[bag / call.samples];
  return feature.size_before * call.samples + bag % call.samples * feature.bag_size;
}

}  // namespace kernstamp::training::detail
