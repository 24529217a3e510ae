#include "lwe/validate.h"

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <optional>

#include "kernstamp/family/checks.h"

namespace kernstamp::lwe::detail {
namespace {

using core::Extent;
using core::Place;
using core::refuse;

struct Named {
  const char* name;
  Extent extent;
};

Status check_dimension(const char* name, std::size_t dimension) {
  if (dimension != 0 && dimension <= kMaxDimension) return {};
  return Status(dimension == 0 ? Code::invalid_argument : Code::length_too_large,
                "it is {value}, but must be from 1 to {limit}", dimension, kMaxDimension)
      .about(name);
}

Status check_decomposition(const Problem& problem) {
  if (problem.base_log < 1) {
    return refuse("base_log", "it is {value}, but must be at least 1", problem.base_log);
  }
  if (problem.levels < 1) {
    return refuse("levels", "it is {value}, but must be at least 1", problem.levels);
  }
  const int limit = std::min(problem.input_bits - 1, problem.output_bits);
  if (std::int64_t{problem.base_log} * problem.levels <= limit) return {};
  return refuse("base_log", "{levels} levels of {base_log} bits are more than the {limit} allowed",
                problem.levels, problem.base_log, limit);
}

Status check_words(const Named& words, int bits, Place place) {
  const auto& [name, extent] = words;
  const auto bytes = static_cast<std::size_t>(bits / 8);
  if (extent.size != 0 && extent.element_bytes != bytes) {
    return refuse(name, "its words have {have} bits, but the plan's have {required}",
                  8 * extent.element_bytes, bits);
  }
  return core::Use{name, extent, extent.size, bytes, false}.check(place);
}

// How many ciphertexts an array holds.
Result<std::size_t> rows_of(const Named& words, int bits, std::size_t dimension, Place place) {
  KERNSTAMP_TRY(check_words(words, bits, place));
  if (words.extent.size % (dimension + 1) == 0) return words.extent.size / (dimension + 1);
  return refuse(words.name, "its {have} words are not whole ciphertexts of {words} words",
                words.extent.size, dimension + 1);
}

// A call uses all of each array.
Status check_views(Place place, std::initializer_list<Named> inputs,
                   std::initializer_list<Named> outputs) {
  family::Checks checks(place);
  for (const auto& [name, extent] : inputs) checks.add_whole(name, extent, false);
  for (const auto& [name, extent] : outputs) checks.add_whole(name, extent, true);
  return checks.status();
}

Result<Extent> key_of(const Problem& problem, const KeyView& view, Place place) {
  const Key* key = Access::prepared(view);
  const Extent& plain = Access::extent(Access::plain(view));
  if (problem.levels == 0) {
    if (key == nullptr && plain.size == 0) return Extent{};
    return refuse("key", "the plan has no levels, so it takes none");
  }
  if (key == nullptr) {
    if (place != core::kHost) return refuse("key", "a GPU takes only the result of Plan::prepare");
    KERNSTAMP_TRY(check_plain_key(problem, plain, place));
    return plain;
  }
  const Problem& own = Access::problem(*key);
  if (own.input_dimension != problem.input_dimension || own.base_log != problem.base_log ||
      own.output_dimension != problem.output_dimension || own.levels != problem.levels) {
    return refuse("key",
                  "it was prepared for another problem: dimensions {from} to {to}, with {levels} "
                  "levels of {base_log} bits",
                  own.input_dimension, own.output_dimension, own.levels, own.base_log);
  }
  if (own.output_bits != problem.output_bits) {
    return refuse("key", "its words have {have} bits, but the plan's have {required}",
                  own.output_bits, problem.output_bits);
  }
  const Extent bytes = core::extent(Access::block(*key).view<const std::byte>());
  if (bytes.place != place) return refuse("key", "it was prepared in another context");
  return bytes;
}

// A call for `count` ciphertexts of a list.
Result<Call> list_call(const Problem& problem, const Named& list, std::optional<std::size_t> first,
                       std::size_t count, Place place) {
  const std::size_t n = problem.input_dimension;
  const std::size_t words = list.extent.size;
  KERNSTAMP_TRY(check_words(list, problem.input_bits, place));
  KERNSTAMP_TRY(check_list(list.name, n, words, first ? std::nullopt : std::optional(count)));
  std::size_t members = count;
  if (first) {
    // Every bin but the last has n mask words and n bodies.
    const std::size_t last = words % (2 * n);
    if (last != 0 && last <= n) {
      return refuse(list.name, "no compact list of dimension {dimension} has {have} words", n,
                    words);
    }
    members = words / (2 * n) * n + (last == 0 ? 0 : last - n);
    if (*first > members || count > members - *first) {
      return refuse("first", "{count} ciphertexts from number {first} pass the list's {have}",
                    count, *first, members);
    }
  }
  Call call{};
  call.shape = shape_of(problem);
  call.in = list.extent.data;
  call.list_bodies =
      static_cast<const std::byte*>(call.in) + (words - members) * call.shape.input_bytes;
  call.list_first = static_cast<std::int64_t>(first.value_or(0));
  call.count = static_cast<std::int64_t>(count);
  return call;
}

}  // namespace

Result<Problem> settle(const Problem& problem) noexcept {
  KERNSTAMP_TRY(check_dimension("input_dimension", problem.input_dimension));
  if (problem.input_bits != 32 && problem.input_bits != 64) {
    return refuse("input_bits", "it is {value}, but must be 32 or 64", problem.input_bits);
  }
  if (problem.base_log == 0 && problem.levels == 0 && problem.output_dimension == 0) {
    Problem same = problem;
    same.output_dimension = problem.input_dimension;
    same.output_bits = problem.input_bits;
    return same;
  }
  if (problem.output_bits != 32 && problem.output_bits != problem.input_bits) {
    return refuse("output_bits", "{from} to {to} bits is not 64 to 64, 64 to 32 or 32 to 32",
                  problem.input_bits, problem.output_bits);
  }
  KERNSTAMP_TRY(check_dimension("output_dimension", problem.output_dimension));
  KERNSTAMP_TRY(check_decomposition(problem));
  return problem;
}

Status check_list(const char* name, std::size_t dimension, std::size_t words,
                  std::optional<std::size_t> count) noexcept {
  if (!std::has_single_bit(dimension)) {
    return refuse(name, "a compact list's dimension must be a power of two, not {value}",
                  dimension);
  }
  if (!count) return {};
  if (!core::size_fits(*count, 4)) return core::too_large("count", *count, 4);
  const std::size_t required = (*count + dimension - 1) / dimension * dimension + *count;
  if (words == required) return {};
  return refuse(name, "a compact list of {count} has {required} words, but this has {have}", *count,
                required, words);
}

Shape shape_of(const Problem& problem) noexcept {
  return {static_cast<std::int64_t>(problem.input_dimension),
          static_cast<std::int64_t>(problem.output_dimension),
          problem.base_log,
          problem.levels,
          problem.input_bits / 8,
          problem.output_bits / 8};
}

std::size_t plain_key_words(const Problem& problem) noexcept {
  return problem.input_dimension * problem.levels * (problem.output_dimension + 1);
}

Status check_plain_key(const Problem& problem, const Extent& key, Place place) noexcept {
  if (problem.levels == 0) return refuse("key", "the plan has no levels, so it takes none");
  KERNSTAMP_TRY(check_words({"key", key}, problem.output_bits, place));
  if (key.size == plain_key_words(problem)) return {};
  return refuse("key", "it has {have} words, but must have {required}", key.size,
                plain_key_words(problem));
}

Result<Call> make_call(const Problem& problem, const Expand& work, Place place) noexcept {
  const Named out{"out", Access::extent(work.out)};
  const Named list{"list", Access::extent(work.list)};
  KERNSTAMP_ASSIGN(const std::size_t count,
                   rows_of(out, problem.input_bits, problem.input_dimension, place));
  Result<Call> call = list_call(problem, list, work.first, count, place);
  KERNSTAMP_TRY(call.status());
  KERNSTAMP_TRY(check_views(place, {list}, {out}));
  call->shape.output_dimension = call->shape.input_dimension;
  call->out = const_cast<void*>(out.extent.data);
  return call;
}

Result<Call> make_call(const Problem& problem, const Keyswitch& work, Place place) noexcept {
  if (problem.levels == 0) return refuse("levels", "the plan has none, so it cannot keyswitch");
  const Named in{"in", Access::extent(work.in)};
  const Named out{"out", Access::extent(work.out)};
  KERNSTAMP_ASSIGN(const std::size_t inputs,
                   rows_of(in, problem.input_bits, problem.input_dimension, place));
  KERNSTAMP_ASSIGN(const std::size_t outputs,
                   rows_of(out, problem.output_bits, problem.output_dimension, place));
  KERNSTAMP_ASSIGN(const Extent& key, key_of(problem, work.key, place));
  const Extent from = core::extent(work.in_index.value_or(IndexView()));
  const Extent to = core::extent(work.out_index.value_or(IndexView()));

  const std::size_t count = work.in_index ? from.size : inputs;
  if (work.out_index && to.size != count) {
    return refuse("out_index", "it has {have} entries for {required} inputs", to.size, count);
  }
  if (!work.out_index && outputs != count) {
    return Status(outputs < count ? Code::output_too_small : Code::invalid_argument,
                  "it holds {have} ciphertexts, but must hold {required}", outputs, count)
        .about("out");
  }
  KERNSTAMP_TRY(check_views(place, {in, {"key", key}, {"in_index", from}, {"out_index", to}},
                            {{"workspace", core::extent(work.workspace)}, out}));

  Call call{};
  call.shape = shape_of(problem);
  call.in = in.extent.data;
  call.key = key.data;
  call.out = const_cast<void*>(out.extent.data);
  call.in_index = {from.data, from.element_bytes == 8, static_cast<std::int64_t>(inputs)};
  call.out_index = {to.data, to.element_bytes == 8, static_cast<std::int64_t>(outputs)};
  call.count = static_cast<std::int64_t>(count);
  return call;
}

Result<Call> make_call(const Problem& problem, const Rerandomize& work, Place place) noexcept {
  if (problem.output_bits != 64) {
    return refuse("ciphertexts", "only words of 64 bits can be re-randomised");
  }
  const Named out{"ciphertexts", Access::extent(work.ciphertexts)};
  const Named zeros{"zeros", Access::extent(work.zeros)};
  KERNSTAMP_ASSIGN(const std::size_t count, rows_of(out, 64, problem.output_dimension, place));
  Result<Call> call = list_call(problem, zeros, work.first, count, place);
  KERNSTAMP_TRY(call.status());
  KERNSTAMP_ASSIGN(const Extent& key, key_of(problem, work.key, place));
  KERNSTAMP_TRY(check_views(place, {zeros, {"key", key}},
                            {{"workspace", core::extent(work.workspace)}, out}));
  call->key = key.data;
  call->out = const_cast<void*>(out.extent.data);
  call->add = true;
  return call;
}

}  // namespace kernstamp::lwe::detail
