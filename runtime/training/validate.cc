#include "training/validate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "core/team.h"
#include "embedding_bag/format.h"
#include "embedding_bag/mask.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/skeleton.h"

namespace kernstamp::training::detail {
namespace {

using core::extent;
using core::refuse;

// Calls `check(number)` for each table, and puts its number in a refusal.
template <class Check>
Status for_each_table(const Layout& layout, std::size_t given, const Check& check) {
  const std::size_t count = layout.problem.tables.size();
  if (given != count) {
    return refuse("tables", "there are {have}, but the problem has {required}", given, count);
  }
  for (std::size_t number = 0; number < count; ++number) {
    const Status status = check(number);
    if (!status.ok()) return count == 1 ? status : status.within("table " + std::to_string(number));
  }
  return {};
}

Element element_of(Table format) {
  return format == Table::f16 ? Element::f16 : format == Table::bf16 ? Element::bf16 : Element::f32;
}

// It leaves the number of whole rows in `to.capacity`.
Status set_rows(const Layout& layout, const Shape& shape, const Rows& rows, const char* name,
                Destination& to) {
  const Table format = Access::format(rows);
  const core::Extent& memory = Access::memory(rows);
  if (shape.frozen) return refuse(name, "they are given, but the table is frozen");
  if (format != Table::f32 && format != Table::f16 && format != Table::bf16) {
    return refuse(name, "they must be of f32, f16 or bf16");
  }
  const std::size_t bytes = format == Table::f32 ? 4 : 2, row = bytes * shape.dim;
  if (memory.element_bytes != 1 &&
      (memory.element_bytes != bytes || (bytes == 4 && memory.integers))) {
    return refuse(name, "their elements are neither bytes nor of their format");
  }
  KERNSTAMP_TRY((core::Use{name, memory, 0, bytes, true}.check(layout.place)));
  const std::size_t stride = Access::stride(rows) == 0 ? row : Access::stride(rows);
  if (stride < row || stride % bytes != 0 || !core::size_fits(1, stride)) {
    return refuse("row_stride_bytes",
                  "it is {have}, but must be whole elements, and at least {required}", stride, row);
  }
  to.data = static_cast<std::uint8_t*>(const_cast<void*>(memory.data));
  to.stride = static_cast<std::int64_t>(stride);
  to.capacity =
      memory.bytes() < row ? 0 : static_cast<std::int64_t>((memory.bytes() - row) / stride + 1);
  to.element = element_of(format);
  return {};
}

Status require_all_rows(const Shape& shape, const Destination& to, const char* name) {
  if (to.capacity == shape.rows) return {};
  return refuse(name, "there are {have} rows, but the problem has {required}", to.capacity,
                shape.rows);
}

// This is SplitMix64's last step.
std::uint64_t scrambled(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
  x = (x ^ x >> 27) * 0x94D049BB133111EBU;
  return x ^ x >> 31;
}

Status unknown_hyperparameter(const Declaration& optimizer, std::string_view name) {
  std::string text = "the optimizer has no hyperparameter '" + std::string(name) + "'";
  for (std::size_t i = 0; i < optimizer.hyperparameter_count; ++i) {
    text.append(i == 0 ? "; it has " : ", ").append(optimizer.hyperparameters[i].name);
  }
  return Status::with_text(Code::invalid_argument, std::move(text));
}

// A kernel adds the row's number to the seed's lower half, so a shard's first row is added there.
std::uint64_t seed_of(const TrainedTable& table, std::int64_t step) noexcept {
  constexpr std::uint64_t kLower = 0xFFFFFFFFU;
  const std::uint64_t seed = scrambled(scrambled(table.seed) + static_cast<std::uint64_t>(step));
  return (seed & ~kLower) | ((seed + static_cast<std::uint64_t>(table.first_row)) & kLower);
}

}  // namespace

Result<Site> check_site(const Layout& layout, const On& on) noexcept {
  Site site = Access::site(on);
  if (const cuda::Stream* stream = Access::stream(on)) {
    KERNSTAMP_ASSIGN(site.queue, core::queue_for(layout.place, *stream));
    return site;
  }
  if (layout.on_gpu()) return core::needs_a_stream();
  if (Access::is_share(on)) return refuse("threads.share", "training takes none");
  KERNSTAMP_TRY(
      kernstamp::detail::check_team("threads.count", site.threads, embedding_bag::kMaxThreads));
  return site;
}

Result<BagsCall> check_bags(const Layout& layout, const Bags& bags,
                            const core::Use& written) noexcept {
  const std::vector<Feature>& features = layout.problem.features;
  if (features.size() != 1 && (bags.positional_weights || bags.bag_size != 0)) {
    return refuse(bags.bag_size != 0 ? "bag_size" : "positional_weights", "a group takes none");
  }
  if (bags.bag_size != 0 && layout.bag_size != 0) return refuse("bag_size", "the feature has one");
  const auto is_max = [](const Feature& feature) { return feature.mode == Mode::max; };
  if ((bags.weights || bags.positional_weights) && std::ranges::any_of(features, is_max)) {
    return refuse("mode", "'max' takes no weights");
  }
  KERNSTAMP_TRY(written.check(layout.place));
  for (const Feature& feature : features) {
    if (feature.pruning.map && overlap(extent(*feature.pruning.map), written.view)) {
      return core::overlapping(written.name, "pruning.map");
    }
  }

  using embedding_bag::Index;
  const embedding_bag::Problem whole{
      .index = extent(bags.indices).element_bytes == 4 ? Index::i32 : Index::i64,
      .mode = features[0].mode};
  const embedding_bag::Args args{.indices = bags.indices,
                                 .offsets = bags.offsets,
                                 .lengths = bags.lengths,
                                 .weights = bags.weights,
                                 .positional_weights = bags.positional_weights,
                                 .bag_size = layout.bag_size + bags.bag_size,
                                 .bad_index = bags.bad_index,
                                 .include_last_offset = bags.include_last_offset,
                                 .mask = bags.mask};
  forward::TableCall call{};
  KERNSTAMP_TRY(forward::make_bags(whole, std::ssize(features), args, layout.place, written.name,
                                   written.view, call));
  if (bags.mask) KERNSTAMP_TRY(set_mask(*bags.mask, call));
  if (std::cmp_greater(std::max(call.index_count, call.bags), kMaxEntries)) {
    return too_many_entries(call.index_count, call.bags);
  }
  call.dim = layout.columns / std::ssize(features);  // Threads share the bags by it.
  const auto count = static_cast<std::uint32_t>(features.size());
  return BagsCall{call,
                  call.mask,
                  layout.features.data(),
                  count,
                  static_cast<std::uint32_t>(call.bags) / count,
                  layout.feature_bits};
}

Result<std::int64_t> check_gradient(const Layout& layout, std::uint32_t samples,
                                    const Gradient& gradient) noexcept {
  const auto columns = static_cast<std::size_t>(layout.columns);
  const std::size_t stride = gradient.stride == 0 ? columns : gradient.stride;
  if (stride < columns) {
    return refuse("gradient.stride", "it is {have}, but a row has {required} columns", stride,
                  columns);
  }
  if (!core::size_fits(stride, (samples + std::size_t{1}) * sizeof(float))) {
    return core::too_large("gradient", samples, stride);
  }
  const std::size_t count = samples == 0 ? 0 : (samples - 1) * stride + columns;
  KERNSTAMP_TRY((core::Use{"gradient", extent(gradient.values), count, sizeof(float), false}.check(
      layout.place)));
  return static_cast<std::int64_t>(stride);
}

Result<Sums> check_sums(const Layout& layout, const Sorted& batch,
                        const Gradient& gradient) noexcept {
  KERNSTAMP_ASSIGN(const std::int64_t stride, check_gradient(layout, batch.samples, gradient));
  const std::size_t winners = layout.has_max ? batch.samples * layout.columns : 0;
  KERNSTAMP_TRY(
      (core::Use{"winners", extent(gradient.winners), winners, sizeof(std::int32_t), false}.check(
          layout.place)));
  return Sums{batch,
              gradient.values.data(),
              stride,
              layout.has_max ? gradient.winners.data() : nullptr,
              layout.columns,
              1,
              {}};
}

Status check_sources(const Layout& layout, std::span<const StoredTable> tables,
                     const core::Use& written, Source* sources) noexcept {
  return for_each_table(layout, tables.size(), [&](std::size_t number) -> Status {
    const Shape& shape = layout.problem.tables[number];
    const StoredTable& table = tables[number];
    const embedding_bag::Problem problem{.table = table.format, .dim = shape.dim};
    forward::Call call{};
    KERNSTAMP_TRY(forward::check_problem(problem));
    KERNSTAMP_TRY(forward::make_call(problem,
                                     {.table = table.table,
                                      .row_stride_bytes = table.row_stride_bytes,
                                      .scale_bias = table.scale_bias},
                                     layout.place, call));
    if (call.rows != shape.rows) {
      return refuse("table", "it has {have} rows, but the problem has {required}", call.rows,
                    shape.rows);
    }
    if (overlap(written.view, extent(table.table)) ||
        overlap(written.view, extent(table.scale_bias))) {
      return core::overlapping(written.name, "the table");
    }
    const forward::Format& format = forward::format_of(table.format);
    sources[number] = {call.table,
                       call.row_stride,
                       call.pairs,
                       call.pair_stride,
                       element_of(table.format),
                       format.rounding == forward::Rounding::torch,
                       format};
    return {};
  });
}

// In the order of addresses, a claim overlaps an earlier one if it overlaps the one that ends last.
Status Claims::check() noexcept {
  const auto begin_of = [](const Claim& claim) {
    return reinterpret_cast<std::uintptr_t>(claim.memory.data);
  };
  const auto end_of = [&](const Claim* claim) {
    return claim != nullptr ? begin_of(*claim) + claim->memory.bytes() : 0;
  };
  std::ranges::sort(first_, end_, {}, begin_of);
  const Claim* last = nullptr;
  const Claim* last_written = nullptr;
  for (const Claim* claim = first_; claim != end_; ++claim) {
    if (begin_of(*claim) < end_of(last_written))
      return core::overlapping(last_written->name, claim->name);
    if (claim->written && begin_of(*claim) < end_of(last))
      return core::overlapping(claim->name, last->name);
    if (end_of(claim) > end_of(last)) last = claim;
    if (claim->written) last_written = claim;
  }
  return {};
}

Status check_destinations(const Layout& layout, std::span<const TableGradient> tables,
                          Destination* to, Claims& claims) noexcept {
  return for_each_table(layout, tables.size(), [&](std::size_t number) -> Status {
    const auto& [values, rows] = tables[number];
    const Shape& shape = layout.problem.tables[number];
    Destination& own = to[number] = {};
    own.first_key = layout.first_keys[number];
    if (Access::memory(values).size == 0) return {};
    KERNSTAMP_TRY(set_rows(layout, shape, values, "values", own));
    claims.add("values", Access::memory(values), true);
    if (!rows) return require_all_rows(shape, own, "values");
    KERNSTAMP_TRY(
        (core::Use{"rows", extent(*rows), 1, sizeof(std::int64_t), true}.check(layout.place)));
    claims.add("rows", extent(*rows), true);
    own.rows = rows->data();
    own.capacity = std::min(own.capacity, static_cast<std::int64_t>(rows->size()));
    return {};
  });
}

Status check_destinations(const Layout& layout, const Declaration& optimizer, const Update& update,
                          Destination* to, Claims& claims) noexcept {
  return for_each_table(layout, update.tables.size(), [&](std::size_t number) -> Status {
    const TrainedTable& table = update.tables[number];
    const Shape& shape = layout.problem.tables[number];
    Destination& own = to[number] = {};
    if (Access::memory(table.rows).size == 0) return {};
    KERNSTAMP_TRY(set_rows(layout, shape, table.rows, "rows", own));
    KERNSTAMP_TRY(require_all_rows(shape, own, "rows"));
    claims.add("a table", Access::memory(table.rows), true);
    own.first_key = layout.first_keys[number];
    own.seed = seed_of(table, update.step);
    for (std::size_t k = 0; k < kMaxStates; ++k) {
      const bool is_used = k < optimizer.state_count;
      const char* name = is_used ? optimizer.state[k].name : "state";
      const std::size_t count =
          !is_used ? 0 : shape.rows * (optimizer.state[k].by_row ? 1 : shape.dim);
      if (table.state[k].size() != count) {
        return refuse(name, "it has {have} floats, but must have {required}", table.state[k].size(),
                      count);
      }
      KERNSTAMP_TRY((
          core::Use{name, extent(table.state[k]), count, sizeof(float), true}.check(layout.place)));
      claims.add(name, extent(table.state[k]), true);
      own.state[k] = table.state[k].data();
    }
    return {};
  });
}

Status make_constants(const Declaration& optimizer, const Update& update,
                      float* constants) noexcept {
  if (update.step < 1) return refuse("step", "it is {value}, but the first is 1", update.step);
  if (!std::isfinite(update.gradient_scale)) return refuse("gradient_scale", "it is not finite");
  const std::span declared(optimizer.hyperparameters, optimizer.hyperparameter_count);
  std::array<double, kMaxHyperparameters> values{};
  std::ranges::transform(declared, values.begin(), &Hyperparameter::default_value);
  for (const auto& [name, value] : update.hyperparameters) {
    const auto found = std::ranges::find(declared, name, &Hyperparameter::name);
    if (found == declared.end()) return unknown_hyperparameter(optimizer, name);
    if (!std::isfinite(value)) return refuse(found->name, "it is not finite");
    values[found - declared.begin()] = value;
  }
  std::fill_n(constants, kMaxConstants, 0.0F);
  if (const char* failed =
          optimizer.prepare(values.data(), static_cast<double>(update.step), constants)) {
    return Status(Code::invalid_argument, "the optimizer requires ").naming(failed);
  }
  if (std::all_of(constants, constants + kMaxConstants, [](float c) { return std::isfinite(c); }))
    return {};
  return {Code::invalid_argument,
          "at step {step}, the hyperparameters give a value that float32 cannot hold", update.step};
}

Status too_many_entries(std::size_t indices, std::size_t bags) noexcept {
  return Status(Code::length_too_large,
                "there are {count} indices in {bags} bags, and the limit of each is {limit}",
                indices, bags, kMaxEntries)
      .blame("indices");
}

Status too_many_rows(std::int64_t table, std::int64_t required, std::int64_t have) noexcept {
  return Status(Code::output_too_small,
                "table {table}: it has {required} distinct rows, but there is room for {have}",
                table, required, have)
      .blame("rows");
}

}  // namespace kernstamp::training::detail
