// Checks a problem, and picks the kernels.
#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "embedding_bag/validate.h"
#include "training/gpu.h"
#include "training/layout.h"

namespace kernstamp::training {
namespace detail {
namespace {

constexpr core::Reference kNoReference("training");
constexpr std::int64_t kMaxColumns = INT32_MAX;

Result<core::Selection> select(const Context& context, const std::string& optimizer,
                               const Options& options) {
  const std::array<core::ProblemAxis, 1> axes = {{{"optimizer", optimizer}}};
  return core::select(context, kNoReference, axes, options);
}

Status add_table(Layout& layout, const Shape& shape) {
  KERNSTAMP_TRY(embedding_bag::row_bytes(Table::f32, shape.dim).status());
  if (shape.rows < 0) return core::refuse("rows", "{value} is negative", shape.rows);
  layout.first_keys.push_back(layout.no_row);
  layout.features_of.emplace_back();
  if (shape.frozen) return {};
  if (shape.rows > kMaxRows - layout.no_row) {
    return Status(Code::length_too_large,
                  "the tables that are not frozen may have {limit} rows together", kMaxRows)
        .blame("rows");
  }
  layout.no_row += static_cast<std::uint32_t>(shape.rows);
  return {};
}

Status check_feature(const Layout& layout, const Feature& feature) {
  const Problem& problem = layout.problem;
  if (feature.table >= problem.tables.size()) {
    return core::refuse("table", "it is {value}, but there are {count} tables", feature.table,
                        problem.tables.size());
  }
  KERNSTAMP_TRY(forward::check_problem({.dim = 1, .mode = feature.mode}));
  if (feature.mode == Mode::unpooled && problem.features.size() != 1) {
    return core::refuse("mode", "a group cannot be 'unpooled'");
  }
  if (feature.bag_size < 0 || std::cmp_greater(feature.bag_size, kMaxEntries)) {
    return core::refuse("bag_size", "it is {value}, but must be from 0 to {limit}",
                        feature.bag_size, kMaxEntries);
  }
  if ((feature.bag_size == 0) != (problem.features[0].bag_size == 0)) {
    return core::refuse("bag_size", "set it on every feature, or on none");
  }
  if (problem.tables[feature.table].dim > kMaxColumns - layout.columns) {
    return {Code::length_too_large, "the features may have {limit} columns together", kMaxColumns};
  }
  if (!feature.pruning.map) return {};
  const core::Use map{"pruning.map", core::extent(*feature.pruning.map), 0, sizeof(std::int32_t),
                      false};
  return map.check(layout.place);
}

Status add_feature(Layout& layout, const Feature& feature) {
  KERNSTAMP_TRY(check_feature(layout, feature));
  const Shape& shape = layout.problem.tables[feature.table];
  forward::Call ids{};
  ids.rows = shape.rows;
  KERNSTAMP_TRY(forward::make_ids(feature.padding_index, feature.pruning, ids));
  const FeatureLayout own{
      .rows = shape.rows,
      .ids = ids.ids,
      .padding = ids.padding,
      .map = ids.map,
      .bag_size = feature.bag_size,
      .size_before = layout.bag_size,
      .first_key = layout.first_keys[feature.table],
      .table = static_cast<std::int32_t>(feature.table),
      .column = static_cast<std::int32_t>(layout.columns),
      .dim = static_cast<std::int32_t>(shape.dim),
      .mean = feature.mode == Mode::mean || feature.mode == Mode::mean_by_weight,
      .by_weight = feature.mode == Mode::mean_by_weight,
      .max = feature.mode == Mode::max,
      .minus_one = ids.minus_one,
      .mapped = ids.mapped,
      .frozen = shape.frozen};
  layout.features_of[feature.table].push_back(static_cast<std::uint32_t>(layout.features.size()));
  layout.features.push_back(own);
  layout.columns += shape.dim;
  layout.bag_size += feature.bag_size;
  if (shape.frozen) return {};
  layout.widest_dim = std::max(layout.widest_dim, shape.dim);
  layout.has_max |= own.max;
  layout.has_mean |= own.mean;
  layout.comes_in_fours &= own.dim % 4 == 0 && own.column % 4 == 0;
  return {};
}

// A problem of one table and one feature needs no number in its messages.
template <class Item>
Status add_all(Layout& layout, const std::vector<Item>& items, const char* kind,
               Status (*add)(Layout&, const Item&)) {
  for (std::size_t number = 0; number < items.size(); ++number) {
    const Status added = add(layout, items[number]);
    if (!added.ok()) return items.size() == 1 ? added : added.within(kind + std::to_string(number));
  }
  return {};
}

}  // namespace
}  // namespace detail

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  if (problem.features.empty()) {
    return Status(Code::invalid_argument, "the problem has no feature").blame("features");
  }
  auto layout = std::make_shared<detail::Layout>(detail::Layout{context, problem, nullptr});
  KERNSTAMP_TRY(detail::add_all(*layout, problem.tables, "table ", detail::add_table));
  KERNSTAMP_TRY(detail::add_all(*layout, problem.features, "feature ", detail::add_feature));
  layout->feature_bits = static_cast<int>(std::bit_width(problem.features.size() - 1));
  KERNSTAMP_ASSIGN(auto selection, detail::select(context, "none", options));
  KERNSTAMP_TRY(detail::load_helpers(context));
  layout->entry = selection.entry;
  return detail::Access::plan(std::move(selection), std::move(layout));
}

Result<Optimizer> plan_optimizer(const Context& context, const std::string& name,
                                 const Options& options) {
  if (name == "none") return kernstamp::detail::refuse("optimizer", "'none' updates nothing");
  auto selection = detail::select(context, name, options);
  if (selection.ok()) return detail::Access::optimizer(*std::move(selection));
  std::string known;
  bool is_known = false;
  for (const KernelInfo& kernel : context.kernels()) {
    if (kernel.family != "training" || !kernel.runs_here) continue;
    const std::string& own = kernel.axes[0].second;
    is_known |= own == name;
    if (own != "none" && known.find('\'' + own + '\'') == std::string::npos) {
      known += (known.empty() ? "'" : ", '") + own + '\'';
    }
  }
  if (is_known || known.empty()) return selection.status();
  return Status::with_text(Code::not_found, "no registered pack has '" + name + "' for " +
                                                context.name() + "; there are " + known)
      .about("optimizer");
}

const Problem& Plan::problem() const noexcept { return layout_->problem; }

}  // namespace kernstamp::training
