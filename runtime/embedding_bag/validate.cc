#include "embedding_bag/validate.h"

#include "embedding_bag/format.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;
using core::Extent;
using core::extent;

Status refuse(const char* why) { return {Code::invalid_argument, why}; }

// The steps below return whether they passed, and touch a Status only if not. Returning one from
// each costs a small call several nanoseconds.
[[gnu::cold, gnu::noinline]] bool fail(Status& why, Status status) {
  why = std::move(status);
  return false;
}

#define KERNSTAMP_STEP [[gnu::always_inline]] inline

// Calls `visit(name, view, alignment)` on each input until it returns false.
template <class Visit>
KERNSTAMP_STEP bool all_inputs(const Args& args, const Visit& visit) {
  const Extent& indices = extent(args.indices);
  const Extent& offsets = extent(args.offsets);
  const Extent& lengths = extent(args.lengths);
  return visit("table", extent(args.table), 1) &&
         visit("scale_bias", extent(args.scale_bias), sizeof(float)) &&
         visit("indices", indices, indices.element_bytes) &&
         visit("offsets", offsets, offsets.element_bytes) &&
         visit("lengths", lengths, lengths.element_bytes) &&
         (!args.weights || visit("weights", extent(*args.weights), sizeof(float))) &&
         (!args.positional_weights ||
          visit("positional_weights", extent(*args.positional_weights), sizeof(float)));
}

// Every input must be usable, and none may overlap what the call writes.
KERNSTAMP_STEP bool check_inputs(const Args& args, core::Place place, const Extent& written,
                                 const char* complaint, Status& why) {
  const auto sound = [&](const char*, const Extent& view, std::size_t alignment)
                         __attribute__((always_inline)) {
                           return is_usable(view, place, alignment) && !overlap(view, written);
                         };
  if (all_inputs(args, sound)) [[likely]]
    return true;
  return all_inputs(args, [&](const char* name, const Extent& view, std::size_t alignment) {
    return sound(name, view, alignment) ||
           fail(why, is_usable(view, place, alignment) ? refuse(complaint).about(name)
                                                       : unusable(name, view, place, alignment));
  });
}

[[gnu::noinline]] bool check_workspace(const Args& args, core::Place place, Status& why) {
  if (overlap(extent(args.out), extent(args.workspace)))
    return fail(why, refuse("workspace: it overlaps out"));
  return check_inputs(args, place, extent(args.workspace), "it overlaps workspace", why);
}

KERNSTAMP_STEP bool check_views(const Args& args, core::Place place, Status& why) {
  const Extent out = extent(args.out);
  if (!is_usable(out, place, sizeof(float)))
    return fail(why, unusable("out", out, place, sizeof(float)));
  if (place != core::kHost && !args.workspace.empty() && !check_workspace(args, place, why))
    return false;
  return check_inputs(args, place, out, "it overlaps out", why);
}

KERNSTAMP_STEP bool set_table(const Problem& problem, const Args& args, Call& call, Status& why) {
  const Format& format = format_of(problem.table);
  const Extent& table = extent(args.table);
  if (table.element_bytes != 1 && table.element_bytes * 8 != format.bits) {
    return fail(why, Status(Code::invalid_argument, "a table cannot have elements of {bytes} bytes",
                            table.element_bytes)
                         .about(format.name));
  }
  if (table.element_bytes == 4 && table.integers)
    return fail(why, refuse("f32: a table cannot be of integers"));
  const std::size_t row = format.row_bytes(problem.dim);
  const std::size_t stride = args.row_stride_bytes == 0 ? row : args.row_stride_bytes;
  if (stride < row) {
    return fail(why, {Code::invalid_argument,
                      "row_stride_bytes is {have}, but a row takes {required}", stride, row});
  }
  if (!core::size_fits(1, stride)) return fail(why, core::too_large("row_stride_bytes", 1, stride));
  const std::size_t rest = table.bytes() % stride;
  if (rest != 0 && rest < row) {
    return fail(
        why, {Code::invalid_argument,
              "table: its {have} bytes are not whole rows of {row_bytes} at a stride of {stride}",
              table.bytes(), row, stride});
  }
  const std::size_t rows = table.bytes() / stride + (rest != 0 ? 1 : 0);
  if (problem.table == Table::u8 || !args.scale_bias.empty()) {
    why = check_scale_bias(problem.table, rows, args.scale_bias.size());
    if (!why.ok()) return false;
  }

  call.format = static_cast<std::uint8_t>(problem.table);
  call.dim = problem.dim;
  call.rows = static_cast<std::int64_t>(rows);
  call.row_stride = static_cast<std::int64_t>(stride);
  call.table = static_cast<const std::uint8_t*>(table.data);
  call.pairs = reinterpret_cast<const std::uint8_t*>(args.scale_bias.data());
  call.pair_stride = problem.table == Table::u8 ? 2 * sizeof(float) : 0;
  if (format.fused && rows != 0) {
    call.pairs = call.table + format.code_bytes(problem.dim);
    call.pair_stride = call.row_stride;
  }

  const std::int64_t padding = args.padding_index.value_or(-1);
  if (args.padding_index && (padding < -call.rows || padding >= call.rows)) {
    return fail(why, {Code::index_out_of_range,
                      "padding_index {value} is outside the table's {rows} rows", padding, rows});
  }
  call.padding = args.padding_index && padding < 0 ? padding + call.rows : padding;
  return true;
}

KERNSTAMP_STEP bool set_bags(const Problem& problem, const Args& args, Call& call, Status& why) {
  const Extent& indices = extent(args.indices);
  const Extent& offsets = extent(args.offsets);
  const Extent& lengths = extent(args.lengths);
  call.wide_indices = problem.index == Index::i64;
  if (indices.size != 0 && indices.element_bytes != (call.wide_indices ? 8 : 4)) {
    return fail(
        why, refuse(call.wide_indices ? "indices: they are i32, but the plan is for Index::i64"
                                      : "indices: they are i64, but the plan is for Index::i32"));
  }
  if (offsets.size != 0 && lengths.size != 0)
    return fail(why, refuse("give offsets or lengths, not both"));
  call.lengths = offsets.size == 0;
  call.summed_lengths = false;
  const Extent& bounds = call.lengths ? lengths : offsets;
  const std::size_t bags = call.lengths ? lengths.size : offsets.size - 1;
  if (bags == 0 && indices.size != 0) {
    return fail(why,
                {Code::invalid_offsets,
                 "there are {count} indices, but offsets and lengths make no bag", indices.size});
  }
  const auto dim = static_cast<std::size_t>(problem.dim);
  if (!core::size_fits(bags, dim * sizeof(float))) {
    return fail(why, core::too_large("out", bags, dim * sizeof(float)));
  }
  if (args.out.size() < bags * dim)
    return fail(why, core::too_small("out", bags * dim, args.out.size()));

  call.indices = indices.data;
  call.index_count = static_cast<std::int64_t>(indices.size);
  call.bounds = bounds.data;
  call.wide_bounds = bounds.element_bytes == 8;
  call.bags = static_cast<std::int64_t>(bags);
  call.out = args.out.data();
  return true;
}

KERNSTAMP_STEP bool set_weights(const Problem& problem, const Args& args, Call& call, Status& why) {
  call.positional = args.positional_weights.has_value();
  call.weights = nullptr;
  call.longest_bag = call.index_count;
  call.mean = problem.mode == Mode::mean;
  call.pooling = problem.mode == Mode::max ? Pooling::max : Pooling::sum;
  const auto& weights = call.positional ? args.positional_weights : args.weights;
  if (!weights) return true;

  const auto count = static_cast<std::int64_t>(weights->size());
  if (problem.mode == Mode::max) return fail(why, refuse("Mode::max takes no weights"));
  if (call.positional && args.weights)
    return fail(why, refuse("give weights or positional_weights, not both"));
  if (!call.positional && count != call.index_count) {
    return fail(why, {Code::invalid_argument, "weights: there are {have} for {required} indices",
                      count, call.index_count});
  }
  call.weights = weights->data();
  call.longest_bag = count;
  call.pooling = Pooling::weighted;
  return true;
}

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
             "indices";
    case kShortLengths:
      return "bag {bag}, position {position}: the lengths add up to {value}, but there are {count} "
             "indices";
    case kTooFewWeights:
      return "bag {bag} has {required} entries, but there are {have} positional_weights";
    default:
      return "the indices, offsets or lengths changed while the call was reading them";
  }
}

}  // namespace

Status make_call(const Problem& problem, const Args& args, core::Place place, Call& call) noexcept {
  Status why;
  if (check_views(args, place, why) && set_table(problem, args, call, why) &&
      set_bags(problem, args, call, why)) {
    set_weights(problem, args, call, why);
  }
  return why;
}

Fault find_fault(const Call& call) noexcept {
  Fault fault = call.lengths ? Fault{} : first_offset_fault(call);
  Range range{0, 0};
  for (std::int64_t bag = 0; bag < call.bags && fault.kind == kNoFault; ++bag) {
    range = range_of(call, bag, range.end);
    fault = fault_in_bag(call, bag, range);
  }
  return fault;
}

Status describe(const Fault& fault) noexcept {
  Code code = fault.kind == kBadIndex ? Code::index_out_of_range : Code::invalid_offsets;
  if (fault.kind == kTooFewWeights || fault.kind == kNoFault) code = Code::invalid_argument;
  const auto [a, b, c, d] = fault.numbers;
  return {code, pattern_of(fault.kind), a, b, c, d};
}

}  // namespace kernstamp::embedding_bag::detail
