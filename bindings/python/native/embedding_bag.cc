// A look-up goes once through pool(): it takes the arrays, plans, runs, and wraps the result.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <functional>
#include <span>

#include "bag_plans.h"
#include "bags.h"
#include "embedding_bag/sizes.h"
#include "embedding_bag/threads.h"
#include "entries.h"
#include "families.h"
#include "settings.h"
#include "tables.h"
#include "tensor_watch.h"

namespace kernstamp::python {
namespace {

// It gives a new result its backward pass.
constexpr const char* kFunctions = "kernstamp.torch._functions";

bool can_hold(const Array* out, Element element, std::size_t rows, std::size_t columns) {
  return out != nullptr &&
         (out->element() == element ||
          (out->element() == Element::bits16 && element != Element::f32)) &&
         out->has_aligned_rows() && out->shape(0) == rows && out->shape(1) == columns;
}

// Returns the view, and its stride in elements. An array of three axes is dense.
template <class T>
std::pair<View<T>, std::size_t> rows_of(const Array& out, detail::Place memory) {
  if (out.ndim() != 2) return {out.view<T>(memory), 0};
  const auto [view, stride] = out.rows_view<T>(memory);
  return {view, stride / sizeof(T)};
}

// `plan_for(batch, stream)` gives a Plan or a GroupPlan, whose arguments `args` become.
template <class Args, class PlanFor>
nb::any pool(Call& call, Tables tables, std::size_t columns, const Bags& bags, nb::handle mask,
             nb::object out, Args& args, const PlanFor& plan_for) {
  const Batch batch = take_bags(call, tables, bags, mask, args);
  const Array* grid = batch.grid;
  const std::array sizes{grid ? grid->shape(0) : 0, grid ? grid->shape(1) : batch.rows, columns};
  const auto shape = std::span(sizes).last(grid ? 3 : 2);

  const Element element =
      std::array{Element::f32, Element::f16, Element::bf16}[static_cast<std::size_t>(batch.output)];
  const bool is_new = out.is_none() && call.can_make_results();
  const Array* written = out.is_none() || grid ? nullptr : call.direct_output(out);
  Call::Result made{};
  nb::object finish;
  if (is_new) {
    made = call.empty(shape, element);
    written = made.array;
  } else if (!can_hold(written, element, batch.rows, columns)) {
    const nb::object pair =
        call.place().attr("destination")(out, tuple_of(shape), name_of(element));
    written = call.keep(pair[0]);
    finish = pair[1];
  }
  if (element == Element::f32) {
    std::tie(args.out, args.out_stride) = rows_of<float>(*written, call.memory());
  } else {
    std::tie(args.out16, args.out_stride) = rows_of<std::uint16_t>(*written, call.memory());
  }

  Stream* stream = call.stream();
  const auto& plan = plan_for(batch, stream);
  run_on(stream, [&](const cuda::Stream* on) {
    if (on == nullptr) return plan.run(args);
    args.workspace = stream->workspace(*plan.workspace_bytes(detail::extent(args.lengths).size));
    return plan.run(args, *on);
  });

  if (finish.is_valid()) out = finish();
  if (is_new) out = call.wrap(made);
  return nb::borrow<nb::any>(out);
}

// A GPU that has the indices reads a table in pinned host memory.
Lead lead_of(nb::handle table, nb::handle indices, bool in_operator) {
  const Lead own("table", table, in_operator);
  if (own.device != kCpu || in_operator || has_no_device(indices)) return own;
  const Lead other("indices", indices);
  return other.device != kCpu ? other : own;
}

nb::any pool_one(const nb::tuple& feature, nb::handle kernel, const nb::tuple& bags, nb::object out,
                 nb::handle wait, bool in_operator, nb::handle mask, nb::handle normalize,
                 nb::handle sparse) {
  Call call(lead_of(feature[0], bags[0], in_operator), wait);
  const Table table(call, feature);
  eb::Args args{.table = table.table,
                .row_stride_bytes = table.row_stride_bytes,
                .scale_bias = table.scale_bias,
                .padding_index = table.padding_index,
                .bag_size = table.bag_size,
                .pruning = table.pruning,
                .normalize = flag("normalize", normalize)};
  const std::string forced = kernel_name(kernel);
  const auto plan = [&](const Batch& batch, const Stream*) {
    return plan_for(
        call.context(), {table.format, table.dim, batch.index, table.mode, batch.output}, forced,
        eb::detail::sizes_of(batch.rows, table.rows, detail::extent(args.indices).size));
  };
  const bool is_new = out.is_none(), is_sparse = flag("sparse", sparse);
  nb::any result =
      pool(call, {&table, 1}, table.dim, unpack<9>(bags), mask, std::move(out), args, plan);
  if (!is_new || !call.joins_graph()) return result;
  return nb::borrow<nb::any>(imported(kFunctions, "of_one_table")(result, feature, bags, mask,
                                                                  args.normalize, is_sparse, wait));
}

// A group keeps each table with the call that owns its arrays.
struct Feature {
  Feature(const char* lead_name, nb::handle lead, nb::handle place, const nb::tuple& given)
      : call(Lead(lead_name, lead), Py_True, place), table(call, given) {
    call.release_place();
  }

  Call call;
  Table table;
};

// Holds its features, and a plan for each kind of batch that it has met. No plan goes before the
// group does, since a captured graph may run it.
class Group {
 public:
  // The features were taken from `tensors`. A group that `has_copies` of some is good for one call.
  Group(nb::list features, int device, const nb::tuple& tensors, bool has_copies)
      : held_(std::move(features)), device_(device), context_(context_on(device)) {
    eb::register_kernels(context_).throw_if_error();
    for (const nb::handle each : held_) tables_.push_back(nb::cast<const Feature&>(each).table);
    const Batch usual{eb::Index::i64, eb::Output::f32, 0};
    columns_ = static_cast<std::size_t>(plan(usual, nullptr).columns());
    if (!has_copies) watch_.emplace(tensors);
  }

  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() {
    const Unlocked unlocked;  // On a GPU, destroying a plan waits.
    plans_.clear();
  }

  [[nodiscard]] int device() const { return device_; }

  TensorWatch::Finding check(const nb::tuple& tensors) {
    return watch_ ? watch_->check(tensors) : TensorWatch::Finding::changed;
  }

  nb::any run(Call& call, const Bags& bags, nb::object out) {
    eb::GroupArgs args;
    return pool(call, tables_, columns_, bags, Py_None, std::move(out), args,
                std::bind_front(&Group::plan, this));
  }

 private:
  const eb::GroupPlan& plan(const Batch& batch, const Stream* stream) {
    // Planning waits for a GPU, so there the batch counts only if a pack may have a kernel for it.
    const PlanConditions now({device_ == kCpu || shares_gpu_kernels() ? batch.rows : 0});
    const auto key = std::tuple(batch.index, batch.output, now);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (stream != nullptr && stream->is_capturing()) {
      // A capture allows no wait, and a plan for another batch is right for this one too.
      const auto found = std::find_if(plans_.rbegin(), plans_.rend(), [&](const auto& each) {
        return std::get<0>(each.first) == batch.index && std::get<1>(each.first) == batch.output;
      });
      if (found != plans_.rend()) return found->second;
    }
    const eb::Group group{{tables_.begin(), tables_.end()}, batch.index, batch.output};
    return plans_.emplace(key, *eb::plan_group(context_, group, {.typical = now.typical()}))
        .first->second;
  }

  nb::list held_;
  int device_;
  const Context& context_;
  std::vector<Table> tables_;
  std::size_t columns_ = 0;
  std::map<std::tuple<eb::Index, eb::Output, PlanConditions>, eb::GroupPlan> plans_;
  std::optional<TensorWatch> watch_;
};

// The operator has found the group by its tables' layouts, and autograd has had its turn.
nb::any pool_in_operator(Group& group, nb::handle first_table, const nb::tuple& bags,
                         nb::object out, nb::handle wait, bool in_operator) {
  Call call(Lead("the first table", first_table, in_operator), wait);
  return group.run(call, unpack<9>(bags), std::move(out));
}

// This is EmbeddingGroup.__call__, and `owner` is that object.
nb::any call_group(nb::handle owner, nb::handle indices, nb::handle offsets, nb::handle lengths,
                   nb::handle weights, nb::object out, nb::handle bad_index, nb::handle skipped,
                   nb::handle output, nb::handle threads, nb::handle wait) {
  using Finding = TensorWatch::Finding;
  static const nb::handle kInputs = PyUnicode_InternFromString("_inputs");
  static const nb::handle kNative = PyUnicode_InternFromString("_native");
  const auto inputs = nb::cast<nb::tuple>(nb::getattr(owner, kInputs));
  const auto [lead_name, lead, by_name, distinct] = unpack<4>(inputs);
  const auto tensors = nb::cast<nb::tuple>(distinct);

  nb::object native = nb::getattr(owner, kNative);
  Group* group = &nb::cast<Group&>(native);
  const Finding found = group->check(tensors);
  if (found == Finding::changed) {
    native = owner.attr("_plan")();
    group = &nb::cast<Group&>(native);
  }

  const bool is_constant = found == Finding::same_and_constant;
  const auto* name = nb::cast<const char*>(lead_name);
  const bool is_known = found >= Finding::same_and_plain && lead.is(tensors[0]);
  Call call(is_known ? Lead(name, lead, Lead::OnDevice{group->device()}) : Lead(name, lead), wait);
  call.follow(nb::cast<nb::dict>(by_name), is_constant);
  const Bags bags{indices, offsets, lengths, weights, Py_None, skipped, output, bad_index, threads};
  const bool is_new = out.is_none();
  nb::any result = group->run(call, bags, std::move(out));
  if (!is_new || !call.joins_graph()) return result;
  return nb::borrow<nb::any>(imported(kFunctions, "of_group")(result, owner, bags, wait));
}

Explanation explain(int device, nb::handle table, nb::handle index, std::int64_t dim,
                    const std::array<std::uint64_t, 3>& sizes) {
  const eb::Problem problem{enumerator<eb::Table>("table", table), dim,
                            enumerator<eb::Index>("index", index)};
  return describe(plan_for(context_on(device), problem, "", {sizes[0], sizes[1], sizes[2]}));
}

}  // namespace

void bind_embedding_bag(nb::module_& module) {
  module.attr("MAX_THREADS") = eb::detail::kHasThreads ? eb::kMaxThreads : 1;
  module.def("embedding_bag", pool_one, "feature"_a, "kernel"_a.none(), "bags"_a, "out"_a.none(),
             "wait"_a.none(), "in_operator"_a, "mask"_a = nb::none(), "normalize"_a.none() = false,
             "sparse"_a.none() = false);
  nb::class_<Feature>(module, "Feature")
      .def(nb::init<const char*, nb::handle, nb::handle, const nb::tuple&>(), kArg, kOrNone, kArg,
           kArg)
      .def_prop_ro("dim", [](const Feature& feature) { return feature.table.dim; })
      .def_prop_ro("rows", [](const Feature& feature) { return feature.table.rows; })
      .def_prop_ro("format",
                   [](const Feature& feature) { return to_string(feature.table.format); });
  nb::class_<Group>(module, "Group")
      .def(nb::init<nb::list, int, const nb::tuple&, bool>())
      .def("pool", pool_in_operator, kArg, kArg, kOrNone, kOrNone, kArg);
  module.def("call_group", call_group, kArg, kOrNone, kOrNone, kOrNone, kOrNone, kOrNone, kOrNone,
             kOrNone, kOrNone, kOrNone, kOrNone);
  module.def("explain_embedding_bag", explain, "device"_a, "table"_a, "index"_a, "dim"_a,
             "sizes"_a = std::array<std::uint64_t, 3>{});
}

}  // namespace kernstamp::python
