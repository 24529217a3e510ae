#include "embedding_bag/validate.h"

#include "core/cpu.h"
#include "embedding_bag/format.h"
#include "embedding_bag/mask.h"
#include "embedding_bag/threads.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;
using core::Extent;
using core::extent;
using core::refuse;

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
         (!args.pruning.map ||
          visit("pruning.map", extent(*args.pruning.map), sizeof(std::int32_t))) &&
         (!args.weights || visit("weights", extent(*args.weights), sizeof(float))) &&
         (!args.positional_weights ||
          visit("positional_weights", extent(*args.positional_weights), sizeof(float))) &&
         (!args.mask || visit("mask", extent(*args.mask), mask_alignment(extent(*args.mask))));
}

[[gnu::cold, gnu::noinline]] bool refuse_input(const Args& args, core::Place place,
                                               const char* output, Extent written, Status& why) {
  return all_inputs(args, [&](const char* name, const Extent& view, std::size_t alignment) {
    if (!is_usable(view, place, alignment))
      return fail(why, unusable(name, view, place, alignment));
    return !overlap(view, written) || fail(why, core::overlapping(output, name));
  });
}

// Every input must be usable, and none may overlap what the call writes.
KERNSTAMP_STEP bool check_inputs(const Args& args, core::Place place, const char* output,
                                 const Extent& written, Status& why) {
  const auto sound = [&](const char*, const Extent& view, std::size_t alignment)
                         __attribute__((always_inline)) {
                           return is_usable(view, place, alignment) && !overlap(view, written);
                         };
  return all_inputs(args, sound) || refuse_input(args, place, output, written, why);
}

[[gnu::noinline]] bool check_workspace(const Args& args, core::Place place, const Extent& out,
                                       Status& why) {
  if (overlap(out, extent(args.workspace))) return fail(why, core::overlapping("workspace", "out"));
  return check_inputs(args, place, "workspace", extent(args.workspace), why);
}

[[gnu::noinline]] bool check_skipped(const Args& args, core::Place place, const Extent& out,
                                     Status& why) {
  const Extent skipped = extent(args.skipped);
  if (skipped.size != 1) {
    return fail(why, refuse("skipped", "it has {have} elements, and must have one", skipped.size));
  }
  if (!is_usable(skipped, place, skipped.element_bytes)) {
    return fail(why, unusable("skipped", skipped, place, skipped.element_bytes));
  }
  if (place != core::kHost && overlap(extent(args.workspace), skipped)) {
    return fail(why, core::overlapping("skipped", "workspace"));
  }
  if (overlap(out, skipped)) return fail(why, core::overlapping("skipped", "out"));
  return check_inputs(args, place, "skipped", skipped, why);
}

KERNSTAMP_STEP const char* name_of_out(Output output) {
  return output == Output::f32 ? "out" : "out16";
}

KERNSTAMP_STEP bool check_views(Output output, const Args& args, core::Place place, Status& why) {
  if (output == Output::f32 ? !args.out16.empty() : !args.out.empty()) {
    return fail(why, output == Output::f32
                         ? refuse("out16", "the plan is for Output::f32, which goes to out")
                         : refuse("out", "the plan is for a 16-bit Output, which goes to out16"));
  }
  const Extent out = out_of(output, args);
  if (!is_usable(out, place, out.element_bytes))
    return fail(why, unusable(name_of_out(output), out, place, out.element_bytes));
  if (place != core::kHost && !args.workspace.empty() && !check_workspace(args, place, out, why))
    return false;
  if (!args.skipped.empty() && !check_skipped(args, place, out, why)) return false;
  return check_inputs(args, place, name_of_out(output), out, why);
}

KERNSTAMP_STEP bool set_table(const Problem& problem, const Args& args, Call& call, Status& why) {
  const Format& format = format_of(problem.table);
  const Extent& table = extent(args.table);
  if (table.element_bytes != 1 && table.element_bytes * 8 != format.bits) {
    return fail(
        why,
        refuse("table",
               "its elements have {bytes} bytes, but the plan's format has {bits} bits to a value",
               table.element_bytes, format.bits));
  }
  if (table.element_bytes == 4 && table.integers)
    return fail(why, refuse("table", "it is of integers, but the plan is for Table::f32"));
  const std::size_t row = format.row_bytes(problem.dim);
  const std::size_t stride = args.row_stride_bytes == 0 ? row : args.row_stride_bytes;
  if (stride < row) {
    return fail(
        why, refuse("row_stride_bytes", "it is {have}, but a row takes {required}", stride, row));
  }
  if (!core::size_fits(1, stride)) return fail(why, core::too_large("row_stride_bytes", 1, stride));
  const std::size_t rest = table.bytes() % stride;
  if (rest != 0 && rest < row) {
    return fail(why,
                refuse("table",
                       "its {have} bytes are not whole rows of {row_bytes} at a stride of {stride}",
                       table.bytes(), row, stride));
  }
  const std::size_t rows = table.bytes() / stride + (rest != 0 ? 1 : 0);
  if (format.has_pairs_apart() || !args.scale_bias.empty()) {
    why = check_scale_bias(problem.table, rows, args.scale_bias.size());
    if (!why.ok()) return false;
  }

  call.format = static_cast<std::uint8_t>(problem.table);
  call.dim = problem.dim;
  call.rows = static_cast<std::int64_t>(rows);
  call.row_stride = static_cast<std::int64_t>(stride);
  call.table = static_cast<const std::uint8_t*>(table.data);
  call.pairs = reinterpret_cast<const std::uint8_t*>(args.scale_bias.data());
  call.pair_stride = format.has_pairs_apart() ? 2 * sizeof(float) : 0;
  // A table that begins on a huge page is taken to lie in them.
  call.small_page_bytes =
      core::is_aligned(table.data, kHugePage) ? 0 : static_cast<std::int64_t>(table.bytes());
  call.deep_second_level = core::has_deep_second_level();
  call.scale_first = format.scale_first;
  call.whole_words = core::is_aligned(table.data, 4) && table.bytes() % 4 == 0;
  if ((format.fused || format.block != 0) && rows != 0) {
    call.pairs = call.table + format.pair_at(problem.dim);
    call.pair_stride = call.row_stride;
    call.table += format.codes_at();
  }
  return true;
}

// What the indices stand for.
KERNSTAMP_STEP bool set_ids(const Args& args, Call& call, Status& why) {
  const auto& map = args.pruning.map;
  call.minus_one = args.pruning.minus_one;
  call.mapped = map.has_value();
  call.map = map && !map->empty() ? map->data() : nullptr;
  call.ids = map ? static_cast<std::int64_t>(map->size()) : call.rows;

  const std::int64_t padding = args.padding_index.value_or(-1);
  if (args.padding_index && (padding < -call.ids || padding >= call.ids)) {
    return fail(why, Status(Code::index_out_of_range,
                            map ? "{value} is outside the pruning map's {size} entries"
                                : "{value} is outside the table's {rows} rows",
                            padding, call.ids)
                         .about("padding_index"));
  }
  call.padding = args.padding_index && padding < 0 ? padding + call.ids : padding;
  return true;
}

[[gnu::noinline]] bool set_fixed_bags(Mode mode, const Args& args, Call& call, Status& why) {
  const char* bounds = extent(args.offsets).size != 0   ? "offsets"
                       : extent(args.lengths).size != 0 ? "lengths"
                                                        : nullptr;
  if (mode == Mode::unpooled && (bounds != nullptr || args.bag_size != 0)) {
    return fail(why, refuse(args.bag_size != 0 ? "bag_size" : bounds,
                            "there can be none with mode 'unpooled'"));
  }
  if (bounds != nullptr) return fail(why, refuse(bounds, "there can be none with a bag_size"));
  if (args.bag_size < 0) {
    return fail(why, refuse("bag_size", "{value} is negative", args.bag_size));
  }
  call.bag_size = mode == Mode::unpooled ? 1 : args.bag_size;
  if (call.index_count % call.bag_size != 0) {
    return fail(
        why, Status(Code::invalid_offsets, "the {count} indices are not a multiple of {bag_size}",
                    call.index_count, call.bag_size)
                 .blame("indices"));
  }
  call.bags = call.index_count / call.bag_size;
  return true;
}

KERNSTAMP_STEP bool set_bags(const Problem& problem, const Args& args, Call& call, Status& why) {
  const Extent& indices = extent(args.indices);
  const Extent& offsets = extent(args.offsets);
  const Extent& lengths = extent(args.lengths);
  call.wide_indices = problem.index == Index::i64;
  if (indices.size != 0 && indices.element_bytes != (call.wide_indices ? 8 : 4)) {
    return fail(
        why, refuse("indices", call.wide_indices ? "they are i32, but the plan is for Index::i64"
                                                 : "they are i64, but the plan is for Index::i32"));
  }
  if (offsets.size != 0 && lengths.size != 0)
    return fail(why, refuse("offsets", "give either these or lengths, not both"));
  call.indices = indices.data;
  call.index_count = static_cast<std::int64_t>(indices.size);
  call.lengths = offsets.size == 0;
  call.summed_lengths = false;
  const Extent& bounds = call.lengths ? lengths : offsets;
  call.bounds = bounds.data;
  call.wide_bounds = bounds.element_bytes == 8;
  call.open_end = !call.lengths && !args.include_last_offset;
  call.bags = static_cast<std::int64_t>(bounds.size - (call.lengths || call.open_end ? 0 : 1));
  call.bag_size = 0;
  if (args.bag_size != 0 || problem.mode == Mode::unpooled) {
    return set_fixed_bags(problem.mode, args, call, why);
  }
  if (call.bags == 0 && indices.size != 0) {
    return fail(why,
                Status(Code::invalid_offsets,
                       args.include_last_offset
                           ? "there are {count} indices, but no bag; offsets have one entry more "
                             "than there are bags"
                           : "there are {count} indices, but no bag",
                       indices.size)
                    .blame("indices"));
  }
  return true;
}

KERNSTAMP_STEP bool set_group_bags(const Problem& whole, std::int64_t features, const Args& args,
                                   Call& call, Status& why) {
  if (!set_bags(whole, args, call, why)) return false;
  if (call.bag_size != 0) call.bags *= features;
  if (call.bags % features == 0) return true;
  return fail(why, Status(Code::invalid_offsets,
                          "the {bags} bags are not a multiple of the {features} features",
                          call.bags, features)
                       .blame(call.lengths ? "lengths" : "offsets"));
}

KERNSTAMP_STEP bool set_out(const Problem& problem, const Args& args, std::size_t rows, Call& call,
                            Status& why) {
  const char* name = name_of_out(problem.output);
  const Extent out = out_of(problem.output, args);
  const auto dim = static_cast<std::size_t>(problem.dim);
  const std::size_t stride = args.out_stride == 0 ? dim : args.out_stride;
  if (stride < dim) {
    return fail(
        why, refuse("out_stride", "it is {have}, but a row has {required} columns", stride, dim));
  }
  if (!core::size_fits(stride, out.element_bytes)) {
    return fail(why, core::too_large("out_stride", stride, out.element_bytes));
  }
  if (!core::size_fits(rows, stride * out.element_bytes)) {
    return fail(why, core::too_large(name, rows, stride * out.element_bytes));
  }
  if (rows != 0 && out.size < (rows - 1) * stride + dim)
    return fail(why, core::too_small(name, (rows - 1) * stride + dim, out.size));
  call.out = static_cast<float*>(const_cast<void*>(out.data));
  call.out_stride = static_cast<std::int64_t>(stride * out.element_bytes);
  call.element = static_cast<Element>(problem.output);
  return true;
}

KERNSTAMP_STEP bool set_weights(const Args& args, Call& call, Status& why) {
  call.positional = args.positional_weights.has_value();
  call.weights = nullptr;
  call.longest_bag = call.index_count;
  const auto& weights = call.positional ? args.positional_weights : args.weights;
  if (!weights) return true;

  const auto count = static_cast<std::int64_t>(weights->size());
  if (call.positional && args.weights)
    return fail(why, refuse("weights", "give these or positional_weights, not both"));
  if (!call.positional && count != call.index_count) {
    return fail(
        why, refuse("weights", "there are {have} for {required} indices", count, call.index_count));
  }
  call.weights = weights->data();
  call.longest_bag = count;
  return true;
}

KERNSTAMP_STEP bool set_mode(Mode mode, const Args& args, Call& call, Status& why) {
  const bool weighted = args.weights || args.positional_weights;
  if (weighted && !takes_weights(mode)) {
    return fail(why, refuse("mode", mode == Mode::max ? "'max' takes no weights"
                                                      : "'unpooled' takes no weights"));
  }
  set_pooling(mode, weighted, call);
  return true;
}

[[gnu::noinline]] bool check_threads(const Threads& threads, Status& why) {
  if (threads.count < 1 || threads.count > kMaxThreads) {
    return fail(why, refuse("threads.count", "it is {value}, but must be from 1 to {limit}",
                            threads.count, kMaxThreads));
  }
  if (threads.share && (*threads.share < 0 || *threads.share >= threads.count)) {
    return fail(why, refuse("threads.share", "it is {value}, but must be from 0 to {limit}",
                            *threads.share, threads.count - 1));
  }
  if (!threads.share && !kHasThreads) {
    return fail(why,
                Status(Code::unavailable,
                       "this build has no OpenMP; run each threads.share on a thread of your own")
                    .about("threads"));
  }
  return true;
}

KERNSTAMP_STEP bool set_policy(const Args& args, Call& call, Status& why) {
  if (args.bad_index > BadIndex::skip) {
    return fail(why,
                refuse("bad_index", "{value} is not a BadIndex", static_cast<int>(args.bad_index)));
  }
  call.skip_bad = args.bad_index == BadIndex::skip;
  return is_serial(args.threads) || check_threads(args.threads, why);
}

}  // namespace

Status check_problem(const Problem& problem) noexcept {
  KERNSTAMP_TRY(row_bytes(problem.table, problem.dim).status());
  if (problem.index > Index::i64) {
    return refuse("index", "{value} is not an Index", static_cast<int>(problem.index));
  }
  if (problem.mode > Mode::unpooled) {
    return refuse("mode", "{value} is not a Mode", static_cast<int>(problem.mode));
  }
  if (problem.output > Output::bf16) {
    return refuse("output", "{value} is not an Output", static_cast<int>(problem.output));
  }
  return {};
}

Status make_call(const Problem& problem, const Args& args, core::Place place, Call& call) noexcept {
  Status why;
  if (check_views(problem.output, args, place, why) && set_table(problem, args, call, why) &&
      set_ids(args, call, why) && set_bags(problem, args, call, why) &&
      set_out(problem, args, call.bags, call, why) && set_mode(problem.mode, args, call, why) &&
      set_weights(args, call, why)) {
    set_policy(args, call, why);
  }
  return why;
}

Status make_batch(const Problem& whole, std::int64_t features, const Args& args, core::Place place,
                  Call& call) noexcept {
  Status why;
  if (check_views(whole.output, args, place, why) &&
      set_group_bags(whole, features, args, call, why) &&
      set_out(whole, args, call.bags / features, call, why) && set_weights(args, call, why)) {
    set_policy(args, call, why);
  }
  return why;
}

Status make_ids(std::optional<std::int64_t> padding_index, const Pruning& pruning,
                Call& call) noexcept {
  Status why;
  set_ids({.padding_index = padding_index, .pruning = pruning}, call, why);
  return why;
}

Status make_bags(const Problem& whole, std::int64_t features, const Args& args, core::Place place,
                 const char* name, const Extent& written, Call& call) noexcept {
  Status why;
  if (check_inputs(args, place, name, written, why) &&
      set_group_bags(whole, features, args, call, why) && set_weights(args, call, why)) {
    set_policy(args, call, why);
  }
  return why;
}

}  // namespace kernstamp::embedding_bag::detail
