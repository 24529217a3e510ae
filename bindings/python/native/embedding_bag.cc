// A look-up goes once through pool(): it takes the arrays, plans, runs, and wraps the result.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <span>

#include "embedding_bag/sizes.h"
#include "embedding_bag/threads.h"
#include "families.h"
#include "settings.h"
#include "tables.h"

namespace kernstamp::python {
namespace {

// A look-up has one table or more. `columns` and `bag_size` are sums over them.
struct Tables {
  std::span<const Table* const> each;
  std::size_t columns = 0;
  std::size_t bag_size = 0;
};

// Takes the bags of a look-up. Python's arguments come in the order in which they are named here.
struct Batch {
  Batch(Call& call, const Tables& tables, const nb::tuple& given, const nb::tuple& options) {
    const nb::handle ids = given[0], ends = given[1], sizes = given[2], each = given[3],
                     by_place = given[4];
    const nb::handle counter = given[5], element = options[0], policy = options[1],
                     workers = options[2];
    if (!counter.is_none()) skipped = take_counter(call, counter);
    indices = call.take("indices", ids, kIndices);
    offsets = call.take_optional("offsets", ends, kIndices);
    lengths = call.take_optional("lengths", sizes, kIndices);
    const std::size_t converted = call.kept_count();
    weights = call.take_optional("weights", each, kVector);
    positional_weights = call.take_optional("positional_weights", by_place, kVector);
    output = enumerator<eb::Output>("output", element);
    std::string_view word;
    if (!nb::try_cast(policy, word) || (word != "fail" && word != "skip")) {
      imported("kernstamp._errors", "one_of")("bad_index", policy, nb::make_tuple("fail", "skip"));
    }
    bad_index = word == "skip" ? eb::BadIndex::skip : eb::BadIndex::fail;
    threads = static_cast<int>(integer("threads", workers, 1, eb::kMaxThreads));

    // The runtime takes an empty array for none, so only this can tell them apart.
    const Array* bounds = offsets != nullptr ? offsets : lengths;
    if (tables.bag_size == 0 ? ends.is_none() == sizes.is_none()
                             : bounds != nullptr && bounds->size() == 0) {
      refuse("offsets: give either these or lengths, unless the bags have a bag_size");
    }
    if (tables.bag_size != 0) {
      rows = indices->size() / tables.bag_size;
    } else {
      const std::size_t bags =
          bounds->size() - (offsets != nullptr && offsets->size() != 0 ? 1 : 0);
      rows = bags / tables.each.size();
    }
    if (call.kept_count() != converted) rescale_weights(call, tables, given);
  }

  [[nodiscard]] eb::Index index() const {
    return indices->element() == Element::i32 ? eb::Index::i32 : eb::Index::i64;
  }

  // Fills in the fields that Args and GroupArgs share.
  template <class Own>
  void set(const Array& out, detail::Place place, Own& own) const {
    own.indices = indices->index_view(place);
    if (offsets != nullptr) own.offsets = offsets->index_view(place);
    if (lengths != nullptr) own.lengths = lengths->index_view(place);
    if (weights != nullptr) own.weights = weights->view<const float>(place);
    if (skipped != nullptr) own.skipped = skipped->view<std::int64_t>(place);
    own.bad_index = bad_index;
    own.threads.count = threads;
    if (output == eb::Output::f32) {
      std::tie(own.out, own.out_stride) = out.rows_view<float>(place);
    } else {
      std::tie(own.out16, own.out_stride) = out.rows_view<std::uint16_t>(place);
    }
    own.out_stride /= out.item_bytes();
  }

  const Array *indices, *offsets, *lengths, *weights, *positional_weights, *skipped = nullptr;
  eb::Output output;
  eb::BadIndex bad_index;
  int threads;
  std::size_t rows;

 private:
  static const Array* take_counter(Call& call, nb::handle given) {
    const Array* array = call.direct_output(given);
    if (array != nullptr && array->is_dense(Element::i64, 1) && array->size() == 1) return array;
    return call.keep(call.place().attr("counter")("skipped", given));
  }

  // The weights were converted, perhaps from float64, whose range a weighted mean keeps.
  void rescale_weights(Call& call, const Tables& tables, const nb::tuple& given) {
    const auto divides = [](const Table* table) { return table->mode == eb::Mode::mean_by_weight; };
    if (std::ranges::none_of(tables.each, divides)) return;
    nb::list features;
    for (const Table* table : tables.each) {
      const std::size_t ids = (table->pruning_map ? table->pruning_map : table->rows)->shape(0);
      features.append(nb::make_tuple(divides(table), table->padding_index, ids, table->bag_size));
    }
    nb::object scaled = imported("kernstamp._weights", "rescale")(call.place(), features, given);
    if (scaled.is_none()) return;
    weights = call.keep(std::move(scaled));
    positional_weights = nullptr;
  }
};

// Calls `run(out, stream)`, and returns the result in the leading argument's kind.
template <class Run>
nb::any produce(Call& call, nb::handle out, const Batch& batch, std::size_t columns,
                const Run& run) {
  const Element wanted = batch.output == eb::Output::f32   ? Element::f32
                         : batch.output == eb::Output::f16 ? Element::f16
                                                           : Element::bf16;
  if (out.is_none() && wanted == Element::f32 && call.device() == kCpu) {
    nb::object made = new_array(nb::make_tuple(batch.rows, columns), wanted);
    run(Array(made, ""), nullptr);
    return nb::borrow<nb::any>(call.has_place() ? call.place().attr("from_host")(made) : made);
  }
  if (const Array* array = out.is_none() ? nullptr : call.direct_output(out);
      array != nullptr &&
      (array->element() == wanted ||
       (array->element() == Element::bits16 && wanted != Element::f32)) &&
      array->has_aligned_rows() && array->shape(0) == batch.rows && array->shape(1) == columns) {
    run(*array, call.stream());
    return nb::borrow<nb::any>(out);
  }
  const nb::object destination =
      call.place().attr("destination")(out, nb::make_tuple(batch.rows, columns), name_of(wanted));
  run(*call.keep(destination[0]), call.stream());
  return nb::borrow<nb::any>(destination[1]());
}

template <class Plan, class Args>
void launch(const Plan& plan, Args& args, Stream* stream) {
  run_on(stream, [&](const cuda::Stream* on) {
    if (on == nullptr) return plan.run(args);
    args.workspace = stream->workspace(*plan.workspace_bytes(detail::extent(args.lengths).size));
    return plan.run(args, *on);
  });
}

eb::Plan plan_for(const Context& context, const eb::Problem& problem, const std::string& kernel,
                  const Sizes& sizes) {
  const auto key = std::tuple(place_of(context), problem.dim, problem.table, problem.index,
                              problem.mode, problem.output, kernel);
  return cached<eb::Plan>(key, sizes, [&](const Sizes& typical) {
    eb::register_kernels(context).throw_if_error();
    return *eb::plan(context, problem, {.kernel = kernel, .typical = typical});
  });
}

nb::any pool(const nb::tuple& feature, nb::handle forced, nb::handle place, const nb::tuple& bags,
             const nb::tuple& options, nb::handle out) {
  Call call(place);
  const Table table(call, feature);
  const std::array one = {&table};
  const Tables tables{
      one, static_cast<std::size_t>(table.dim),
      table.mode == eb::Mode::unpooled ? 1 : static_cast<std::size_t>(table.bag_size)};
  const Batch batch(call, tables, bags, options);
  const std::string kernel = kernel_name(forced);
  return produce(call, out, batch, tables.columns, [&](const Array& written, Stream* stream) {
    const Context& context = context_of(stream);
    eb::Args args;
    table.set(place_of(context), args);
    batch.set(written, place_of(context), args);
    if (batch.positional_weights != nullptr) {
      args.positional_weights = batch.positional_weights->view<const float>(place_of(context));
    }
    const eb::Problem problem{table.format, table.dim, batch.index(), table.mode, batch.output};
    const Sizes sizes =
        eb::detail::sizes_of(batch.rows, table.rows->shape(0), batch.indices->size());
    launch(plan_for(context, problem, kernel, sizes), args, stream);
  });
}

// A group keeps each table with the call that owns its arrays.
struct Feature {
  Feature(nb::handle place, const nb::tuple& given) : call(place), table(call, given) {}

  Call call;
  Table table;
};

// Holds its features, and a plan for each index type and output that it has met.
class Group {
 public:
  Group(nb::list features, int device) : held_(std::move(features)), context_(context_on(device)) {
    eb::register_kernels(context_).throw_if_error();
    for (const nb::handle given : held_) {
      const Table& table = *each_.emplace_back(&nb::cast<const Feature&>(given).table);
      features_.push_back({.format = table.format, .dim = table.dim, .mode = table.mode});
      table.set(place_of(context_), features_.back());
      tables_.bag_size += static_cast<std::size_t>(table.bag_size);
    }
    tables_.each = each_;
    tables_.columns = static_cast<std::size_t>(plan(eb::Index::i64, eb::Output::f32, 0).columns());
  }

  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() {
    const Unlocked unlocked;  // On a GPU, destroying a plan waits.
    plans_.clear();
  }

  nb::any pool(nb::handle place, const nb::tuple& bags, const nb::tuple& options, nb::handle out) {
    Call call(place);
    const Batch batch(call, tables_, bags, options);
    return produce(call, out, batch, tables_.columns, [&](const Array& written, Stream* stream) {
      eb::GroupArgs args;
      batch.set(written, place_of(context_of(stream)), args);
      launch(plan(batch.index(), batch.output, batch.rows), args, stream);
    });
  }

 private:
  const eb::GroupPlan& plan(eb::Index index, eb::Output output, std::size_t samples) {
    // On a GPU one kernel serves every group, whatever its size.
    const PlanConditions now({place_of(context_) == detail::kHost ? samples : 0});
    const auto key = std::tuple(index, output, now);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    const eb::Group group{features_, index, output};
    return plans_.emplace(key, *eb::plan_group(context_, group, {.typical = now.typical()}))
        .first->second;
  }

  nb::list held_;
  const Context& context_;
  std::vector<const Table*> each_;
  std::vector<eb::Feature> features_;
  Tables tables_;
  std::map<std::tuple<eb::Index, eb::Output, PlanConditions>, eb::GroupPlan> plans_;
};

Explanation explain(int device, nb::handle table, nb::handle index, std::int64_t dim,
                    const std::array<std::uint64_t, 3>& sizes) {
  const eb::Problem problem{enumerator<eb::Table>("table", table), dim,
                            enumerator<eb::Index>("index", index)};
  return describe(plan_for(context_on(device), problem, "", {sizes[0], sizes[1], sizes[2]}));
}

}  // namespace

void bind_embedding_bag(nb::module_& module) {
  module.attr("MAX_THREADS") = eb::detail::kHasThreads ? eb::kMaxThreads : 1;
  module.def("embedding_bag", pool, kArg, kOrNone, kArg, kArg, kArg, kOrNone);
  nb::class_<Feature>(module, "Feature")
      .def(nb::init<nb::handle, const nb::tuple&>())
      .def_prop_ro("dim", [](const Feature& feature) { return feature.table.dim; });
  nb::class_<Group>(module, "Group")
      .def(nb::init<nb::list, int>())
      .def("pool", &Group::pool, kArg, kArg, kArg, kOrNone);
  module.def("explain_embedding_bag", explain, "device"_a, "table"_a, "index"_a, "dim"_a,
             "sizes"_a = std::array<std::uint64_t, 3>{});
}

}  // namespace kernstamp::python
