// Checks a batch's bags on a GPU. A fault of the offsets comes first, as it makes all others
// doubtful.
#pragma once

#include <cstdint>

#include "kernstamp/detail/training/bags.h"
#include "templates/training/cuda_warp.cuh"

namespace kernstamp::training::detail {
namespace {

using kernstamp::detail::FaultSink;

__device__ inline Range range_of(const BagsCall& call, std::uint32_t bag) {
  return {begin_of(call, bag), begin_of(call, bag + 1)};
}

// These return whether all is well.

__device__ inline bool check_bag(const BagsCall& call, std::uint32_t bag, Range range,
                                 const FaultSink& faults) {
  if (is_sound(call.bags, bag, range)) return true;
  report(faults, bag, range_fault(call.bags, bag, range));
  return false;
}

__device__ inline bool check_no_bags(const BagsCall& call, const FaultSink& faults) {
  if (call.bags.bags != 0 || call.bags.lengths) return true;
  const Fault fault = first_offset_fault(call.bags);
  if (fault.kind != forward::kNoFault) report(faults, 0, fault);
  return fault.kind == forward::kNoFault;
}

// In a group, the feature takes the place of the fault's last number.
__device__ inline bool check_entry(const BagsCall& call, std::uint32_t bag, std::int64_t position,
                                   const Verdict& verdict, const FaultSink& faults) {
  if (verdict.fault == forward::kNoFault) return true;
  const FeatureLayout& only = call.features[0];
  const std::int64_t size = verdict.fault == forward::kBadMapValue ? only.rows : only.ids;
  const std::int64_t last = call.feature_count == 1 ? size : bag / call.samples;
  report(faults, call.bags.bags + position, {verdict.fault, {bag, position, verdict.row, last}});
  return false;
}

// The whole warp calls this, for a bag that is sound.
__device__ inline float divisor_of(const BagsCall& call, const FeatureLayout& feature,
                                   Range range) {
  if (!must_count(call, feature)) return static_cast<float>(range.end - range.begin);
  const double own = divisor_terms(call, feature, range, lane_number(), kLanes);
  return forward::as_divisor(add_lanes(own, 1, kLanes));
}

}  // namespace
}  // namespace kernstamp::training::detail
