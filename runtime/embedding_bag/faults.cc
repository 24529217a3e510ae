#include "embedding_bag/faults.h"

#include "kernstamp/detail/embedding_bag/entries.h"

namespace kernstamp::embedding_bag::detail {
namespace {

const char* pattern_of(std::int64_t kind) {
  switch (kind) {
    case kBadIndex:
      return "bag {bag}, position {position}: index {value} is outside the table's {rows} rows";
    case kFirstOffset:
      return "bag {bag}, position {position}: the first offset is {value}, and must be 0";
    case kFallingOffset:
      return "bag {bag}, position {position}: offset {value} is below the one before, {previous}";
    case kOffsetPastEnd:
      return "bag {bag}, position {position}: offset {value} is past the {count} indices";
    case kNegativeLength:
      return "bag {bag}, position {position}: length {value} is negative";
    case kLengthPastEnd:
      return "bag {bag}, position {position}: length {value} runs past the {count} indices";
    case kShortOffsets:
      return "bag {bag}, position {position}: the last offset is {value}, but there are {count} "
             "indices; offsets end with that count";
    case kShortLengths:
      return "bag {bag}, position {position}: the lengths add up to {value}, but there are {count} "
             "indices";
    case kTooFewWeights:
      return "bag {bag} has {required} entries, but there are {have} positional_weights";
    case kOutsideMap:
      return "bag {bag}, position {position}: index {value} is outside the pruning map's {size} "
             "entries";
    case kBadMapValue:
      return "bag {bag}, position {position}: the pruning map gives row {value}, outside the "
             "table's {rows} rows";
    case kBadMaskValue:
      return "bag {bag}, position {position}: mask value {value} is neither 0 nor 1";
    default:
      return "the indices, offsets or lengths changed while the call was reading them";
  }
}

// A status holds four numbers, so the feature takes the place of the table's size.
const char* group_pattern_of(std::int64_t kind) {
  switch (kind) {
    case kBadIndex:
      return "feature {feature}, bag {bag}, position {position}: index {value} is outside the "
             "table";
    case kOutsideMap:
      return "feature {feature}, bag {bag}, position {position}: index {value} is outside the "
             "pruning map";
    case kBadMapValue:
      return "feature {feature}, bag {bag}, position {position}: the pruning map gives row "
             "{value}, "
             "outside the table";
    default:
      return nullptr;
  }
}

const char* argument_of(std::int64_t kind) {
  switch (kind) {
    case kBadIndex:
    case kOutsideMap:
      return "indices";
    case kFirstOffset:
    case kFallingOffset:
    case kOffsetPastEnd:
    case kShortOffsets:
      return "offsets";
    case kNegativeLength:
    case kLengthPastEnd:
    case kShortLengths:
      return "lengths";
    case kTooFewWeights:
      return "positional_weights";
    case kBadMapValue:
      return "pruning.map";
    case kBadMaskValue:
      return "mask";
    default:
      return nullptr;
  }
}

Code code_of(std::int64_t kind) {
  if (is_of_an_entry({kind, {}})) return Code::index_out_of_range;
  return kind == kTooFewWeights || kind == kBadMaskValue || kind == kNoFault
             ? Code::invalid_argument
             : Code::invalid_offsets;
}

}  // namespace

Fault find_fault(const Call& call, Cursor& at, std::int64_t end_bag, const Mask& mask) noexcept {
  if (at.bag == 0 && !call.lengths) {
    if (const Fault fault = first_offset_fault(call); fault.kind != kNoFault) return fault;
  }
  while (at.bag < end_bag) {
    const Range range{at.position, end_of(call, at)};
    const Fault fault = fault_in_bag(call, call, at.bag, range, mask);
    if (fault.kind != kNoFault) return fault;
    at = {at.bag + 1, range.end};
  }
  return {};
}

Fault find_fault(const TableCall& call) noexcept {
  Cursor at{0, 0};
  return find_fault(call, at, call.bags, call.mask);
}

Status describe(const Fault& fault) noexcept {
  const auto [a, b, c, d] = fault.numbers;
  return Status(code_of(fault.kind), pattern_of(fault.kind), a, b, c, d)
      .blame(argument_of(fault.kind));
}

Status describe_in_group(const Fault& fault, std::size_t feature) noexcept {
  const char* pattern = group_pattern_of(fault.kind);
  if (pattern == nullptr) return describe(fault);
  const auto [bag, position, value, size] = fault.numbers;
  return Status(code_of(fault.kind), pattern, feature, bag, position, value)
      .blame(argument_of(fault.kind));
}

}  // namespace kernstamp::embedding_bag::detail
