// The backward pass. The package makes the arrays that take the tables' gradients.
#include "kernstamp/training.h"

#include <nanobind/stl/optional.h>

#include <algorithm>

#include "bags.h"
#include "families.h"
#include "kernstamp/detail/checks.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

namespace tr = training;

// Every function begins with this tuple: the leading argument's name and its value, whether the
// call is in an operator, its `wait`, and its threads.
class Step : public Call {
 public:
  Step(const nb::tuple& how, int device) : Step(unpack<5>(how)) {
    if (this->device() == device) return;
    refuse("{}: it is on {}, but the tables are on {}", how[0], context().name(),
           context_on(device).name());
  }

  // Calls `body(const tr::On&)`, which returns a Status.
  template <class Body>
  void run(const Body& body, std::size_t workspace_bytes = 0) {
    Stream* own = stream();
    run_on(own, [&](const cuda::Stream* on) {
      if (on == nullptr) return body(tr::On(eb::Threads{threads_}));
      return body(
          tr::On(*on, workspace_bytes != 0 ? own->workspace(workspace_bytes) : View<std::byte>()));
    });
  }

  // In an operator the package tells autograd of the change, in one call for all its tensors.
  const Array& in_place(const char* name, nb::handle value) {
    const Array* array = in_operator_ ? direct(value) : direct_output(value);
    return array != nullptr ? *array : *keep(place().attr("in_place")(name, value));
  }

  template <class T>
  View<T> dense_output(const char* name, nb::handle value, Element element) {
    const Array& array = in_place(name, value);
    if (array.element() != element || !array.dense()) {
      refuse("{}: it must be a contiguous array of {}", name, name_of(element));
    }
    return array.view<T>(memory());
  }

  tr::Rows rows(const char* name, nb::handle value, std::int64_t dim) {
    const Array& array = in_place(name, value);
    const Element element = array.element();
    if (element != Element::f32 && element != Element::f16 && element != Element::bf16) {
      refuse("{}: it holds {}, but must hold float32, float16 or bfloat16", name, array.dtype());
    }
    if (array.size() == 0) return {};
    if (!array.has_aligned_rows() || std::cmp_less(array.shape(1), dim)) {
      refuse("{}: to be changed in place, it must be a matrix of {} columns, with contiguous rows",
             name, dim);
    }
    const auto [bytes, stride] = array.rows_view<std::byte>(memory());
    return {element == Element::f32   ? eb::Table::f32
            : element == Element::f16 ? eb::Table::f16
                                      : eb::Table::bf16,
            bytes, stride};
  }

  tr::Gradient gradient(nb::handle values, std::size_t samples, std::size_t columns) {
    const Array* array = direct(values);
    if (array == nullptr || array->element() != Element::f32 || !array->has_aligned_rows()) {
      array = &take("gradient", values, kMatrix, array);
    }
    if (array->shape(0) != samples || array->shape(1) != columns) {
      refuse("gradient: its shape is ({}, {}), but that of the output is ({}, {})", array->shape(0),
             array->shape(1), samples, columns);
    }
    const auto [view, stride] = array->rows_view<const float>(memory());
    return {view, stride / sizeof(float)};
  }

  // `write(const Array&)` fills a new vector, which is then of the leading argument's kind. JAX may
  // copy it for that, so with `only_hold` the result is some owner of the memory that was written.
  template <class Write>
  nb::any new_vector(std::size_t count, Element element, const Write& write,
                     bool only_hold = false) {
    if (can_make_results()) {
      const Result made = empty({count}, element);
      write(*made.array);
      return nb::borrow<nb::any>(only_hold ? nb::object(made.object) : wrap(made));
    }
    const nb::object pair =
        place().attr("destination")(nb::none(), nb::make_tuple(count), name_of(element));
    write(*keep(pair[0]));
    if (only_hold) return nb::borrow<nb::any>(pair);
    return nb::borrow<nb::any>(pair[1]());
  }

 private:
  explicit Step(const std::array<nb::handle, 5>& how)
      : Call(Lead(nb::cast<const char*>(how[0]), how[1], how[2].ptr() == Py_True), how[3]),
        in_operator_(how[2].ptr() == Py_True),
        threads_(static_cast<int>(integer("threads", how[4], 1, eb::kMaxThreads))) {}

  bool in_operator_;
  int threads_;
};

tr::Optimizer optimizer_on(int device, const std::string& name) {
  const Context& context = context_on(device);
  return cached<tr::Optimizer>(std::pair(place_of(context), name), {}, [&](const Sizes&) {
    tr::register_kernels(context).throw_if_error();
    return *tr::plan_optimizer(context, name);
  });
}

// The settings' names are the dictionary's own.
tr::Update update_with(const nb::dict& hyperparameters, nb::handle step) {
  tr::Update update{.step = integer("step", step, 1)};
  for (const auto [name, given] : hyperparameters) {
    double value = 0;
    if (!nb::try_cast(given, value)) {
      refuse("{}: it is {}, but must be a number", name,
             imported("kernstamp._errors", "shown")(given));
    }
    update.hyperparameters.push_back({nb::cast<std::string_view>(name), value});
  }
  return update;
}

class BackwardPlan {
 public:
  // A table is (rows, dim, frozen). A feature is its table's number, and then its mode,
  // padding_idx, bag_size, pruned and pruning_map. The map is an Array.
  BackwardPlan(int of_device, const nb::sequence& tables, nb::tuple features)
      : device(of_device), held_(std::move(features)), plan(make_plan(tables)) {}

  // `given` has a forward call's bags, its mask and its include_last_offset.
  tr::Bags take(Call& call, const nb::tuple& given, Batch& batch) const {
    const auto [bags, mask, has_last] = unpack<3>(given);
    const Bags listed = unpack<9>(nb::cast<nb::tuple>(bags));
    if (settings_.size() != 1) {
      if (!mask.is_none() || !listed[4].is_none())
        refuse("a group takes no mask and no positional_weights");
      eb::GroupArgs args;
      batch = take_bags(call, settings_, listed, mask, args);
      return {args.indices, args.offsets, args.lengths, args.weights, args.bad_index};
    }
    eb::Args args;
    batch = take_bags(call, settings_, listed, mask, args);
    const bool includes_last = has_last.ptr() == Py_True;
    if (!includes_last) batch.rows = detail::extent(args.offsets).size;
    return {args.indices,   args.offsets,  args.lengths, args.weights,
            args.bad_index, includes_last, args.mask,    args.positional_weights,
            args.bag_size};
  }

  [[nodiscard]] std::size_t count_bags(const Batch& batch) const {
    return batch.rows * settings_.size();
  }

  const int device;
  std::size_t columns = 0;

 private:
  tr::Plan make_plan(const nb::sequence& tables) {
    const Context& context = context_on(device);
    tr::Problem problem;
    for (const nb::handle table : tables) {
      const auto [rows, dim, frozen] =
          nb::cast<std::tuple<std::int64_t, std::int64_t, bool>>(table);
      problem.tables.push_back({rows, dim, frozen});
    }
    for (const nb::handle feature : held_) {
      const auto [table, mode, padding, size, pruned, map] =
          unpack<6>(nb::cast<nb::tuple>(feature));
      eb::Feature own{.mode = enumerator<eb::Mode>("mode", mode)};
      if (!padding.is_none()) own.padding_index = integer("padding_idx", padding);
      if (!size.is_none()) own.bag_size = integer("bag_size", size, 1);
      own.pruning.minus_one = flag("pruned", pruned);
      if (!map.is_none())
        own.pruning.map = nb::cast<const Array&>(map).view<const std::int32_t>(place_of(context));
      const auto number = nb::cast<std::size_t>(table);
      problem.features.push_back({number, own.mode, own.padding_index, own.pruning, own.bag_size});
      settings_.emplace_back(own, problem.tables.at(number).rows);
      columns += problem.tables[number].dim;
    }
    tr::register_kernels(context).throw_if_error();
    return *tr::plan(context, problem);
  }

  nb::tuple held_;
  std::vector<Table> settings_;

 public:
  const tr::Plan plan;
};

struct SortedBatch {
  nb::object held_plan, memory;
  const BackwardPlan& plan;
  tr::Batch batch;

  [[nodiscard]] tr::Gradient gradient(Step& step, nb::handle values, nb::handle winners) const {
    tr::Gradient own = step.gradient(values, batch.samples(), plan.columns);
    if (!winners.is_none())
      own.winners = step.take("winners", winners, kMap).view<const std::int32_t>(step.memory());
    return own;
  }
  [[nodiscard]] const std::vector<tr::Shape>& shapes() const { return plan.plan.problem().tables; }
};

SortedBatch sort(nb::handle_t<BackwardPlan> held, const nb::tuple& how, const nb::tuple& given) {
  const auto& own = nb::cast<const BackwardPlan&>(held);
  Step step(how, own.device);
  Batch taken{};
  const tr::Bags bags = own.take(step, given, taken);
  const std::size_t bytes =
      *own.plan.batch_bytes(detail::extent(bags.indices).size, own.count_bags(taken));
  std::optional<Result<tr::Batch>> sorted;
  const auto write = [&](const Array& array) {
    const View<std::byte> view = array.view<std::byte>(step.memory());
    step.run(
        [&](const tr::On& on) { return sorted.emplace(own.plan.sort(bags, view, on)).status(); });
  };
  nb::object memory = step.new_vector(bytes, Element::u8, write, /*only_hold=*/true);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): new_vector has called `write`.
  return {nb::borrow(held), std::move(memory), own, *sorted.value()};
}

// Each item has the fields of a kernstamp.Feature.
std::vector<tr::StoredTable> stored_tables(Call& call, const nb::sequence& features) {
  std::vector<tr::StoredTable> tables;
  for (const nb::handle fields : features) {
    const Table own(call, nb::cast<nb::tuple>(fields));
    tables.push_back({own.format, own.table, own.row_stride_bytes, own.scale_bias});
  }
  return tables;
}

nb::any find_winners(const BackwardPlan& own, const nb::tuple& how, const nb::tuple& given,
                     const nb::sequence& features) {
  Step step(how, own.device);
  Batch taken{};
  const tr::Bags bags = own.take(step, given, taken);
  const auto tables = stored_tables(step, features);
  return step.new_vector(taken.rows * own.columns, Element::i32, [&](const Array& array) {
    const auto out = array.view<std::int32_t>(step.memory());
    step.run([&](const tr::On& on) { return own.plan.find_winners(bags, tables, out, on); });
  });
}

nb::any weights_gradient(const BackwardPlan& own, const nb::tuple& how, const nb::tuple& given,
                         const nb::sequence& features, nb::handle values) {
  Step step(how, own.device);
  Batch taken{};
  const tr::Bags bags = own.take(step, given, taken);
  if (taken.has_rescaled_weights)
    refuse("weights: there is no gradient for those that float32 cannot hold");
  const auto tables = stored_tables(step, features);
  const tr::Gradient gradient = step.gradient(values, taken.rows, own.columns);
  return step.new_vector(detail::extent(bags.indices).size, Element::f32, [&](const Array& array) {
    const auto out = array.view<float>(step.memory());
    step.run([&](const tr::On& on) {
      return own.plan.weights_gradient(bags, tables, gradient, out, on);
    });
  });
}

// On a GPU this waits.
std::vector<std::int64_t> count_rows(const SortedBatch& own, const nb::tuple& how) {
  Step step(how, own.plan.device);
  std::vector<std::int64_t> counts(own.shapes().size());
  if (own.plan.device == kCpu) {
    own.batch.count_rows(counts).throw_if_error();
    return counts;
  }
  step.new_vector(counts.size(), Element::i64, [&](const Array& array) {
    const auto on_gpu = array.view<std::int64_t>(step.memory());
    Stream& stream = *step.stream();
    if (stream.is_capturing())
      refuse("a sparse gradient waits for its size, so a CUDA graph cannot hold it");
    stream.run([&](const cuda::Stream& on) {
      KERNSTAMP_TRY(
          own.batch.count_rows(on_gpu, {on, stream.workspace(own.batch.workspace_bytes())}));
      KERNSTAMP_TRY(on.copy(on_gpu, counts));
      return on.synchronize();
    });
  });
  return counts;
}

// Each table has None, or its values and its rows. A dense gradient has None for the rows.
void gradients(const SortedBatch& own, const nb::tuple& how, nb::handle values, nb::handle winners,
               const nb::list& outputs) {
  Step step(how, own.plan.device);
  const tr::Gradient gradient = own.gradient(step, values, winners);
  std::vector<tr::TableGradient> tables(outputs.size());
  for (std::size_t i = 0; i < tables.size(); ++i) {
    if (outputs[i].is_none()) continue;
    const auto [out, rows] = unpack<2>(nb::cast<nb::tuple>(outputs[i]));
    tables[i].values = step.rows("out", out, own.shapes().at(i).dim);
    if (!rows.is_none())
      tables[i].rows = step.dense_output<std::int64_t>("rows", rows, Element::i64);
  }
  step.run([&](const tr::On& on) { return own.batch.gradients(gradient, tables, on); },
           own.batch.workspace_bytes());
}

// Each table has None, or its rows, its place among the optimiser's tables, a dictionary with its
// state, and the number of its first row.
void update(const SortedBatch& own, const nb::tuple& how, nb::handle values, nb::handle winners,
            const nb::list& tables, const std::string& name, const nb::dict& hyperparameters,
            nb::handle number, float gradient_scale, std::uint64_t seed) {
  const std::uint64_t first_seed = seed * 0x9E3779B97F4A7C15U;  // Near seeds share no noise.
  Step step(how, own.plan.device);
  const tr::Optimizer optimizer = optimizer_on(own.plan.device, name);
  const tr::Gradient gradient = own.gradient(step, values, winners);
  tr::Update update = update_with(hyperparameters, number);
  update.gradient_scale = gradient_scale;
  update.tables.resize(tables.size());
  std::vector<nb::str> keys;
  for (const tr::State& part : optimizer.state()) keys.emplace_back(part.name);
  for (std::size_t i = 0; i < update.tables.size(); ++i) {
    if (tables[i].is_none()) continue;
    const auto [rows, place, state, first_row] = unpack<4>(nb::cast<nb::tuple>(tables[i]));
    tr::TrainedTable& table = update.tables[i];
    table.rows = step.rows("table", rows, own.shapes().at(i).dim);
    table.seed = first_seed + nb::cast<std::uint64_t>(place);
    table.first_row = nb::cast<std::int64_t>(first_row);
    for (std::size_t k = 0; const tr::State& part : optimizer.state()) {
      const nb::handle given = PyDict_GetItem(state.ptr(), keys[k].ptr());
      if (!given.is_valid()) {
        refuse("state: it lacks {!r}, which is float32 with a value for each {}", part.name,
               part.by_row ? "row" : "element");
      }
      table.state.at(k++) = step.dense_output<float>(part.name, given, Element::f32);
    }
  }
  step.run([&](const tr::On& on) { return optimizer.run(own.batch, gradient, update, on); },
           own.batch.workspace_bytes());
}

using Named = std::vector<std::pair<std::string, double>>;

// Returns the hyperparameters with their defaults, and the state with whether it is by row.
std::pair<Named, std::vector<std::pair<std::string, bool>>> describe_optimizer(
    int device, const std::string& name) {
  const tr::Optimizer optimizer = optimizer_on(device, name);
  std::pair<Named, std::vector<std::pair<std::string, bool>>> parts;
  for (const auto& [own, value] : optimizer.hyperparameters()) parts.first.emplace_back(own, value);
  for (const auto& [own, by_row] : optimizer.state()) parts.second.emplace_back(own, by_row);
  return parts;
}

void check_update(int device, const std::string& name, const nb::dict& hyperparameters,
                  nb::handle step) {
  optimizer_on(device, name).check(update_with(hyperparameters, step)).throw_if_error();
}

}  // namespace

void bind_training(nb::module_& module) {
  nb::class_<SortedBatch>(module, "SortedBatch")

      .def("count_rows", count_rows)
      .def("gradients", gradients, kArg, kOrNone, kOrNone, kArg)
      .def("update", update, kArg, kOrNone, kOrNone, kArg, kArg, kArg, kOrNone, kArg, kArg);
  nb::class_<BackwardPlan>(module, "BackwardPlan")
      .def(nb::init<int, const nb::sequence&, nb::tuple>())
      .def("sort", sort)
      .def("find_winners", find_winners)
      .def("weights_gradient", weights_gradient, kArg, kArg, kArg, kOrNone);
  module.def("describe_optimizer", describe_optimizer);
  module.def("check_update", check_update, kArg, kArg, kArg, kOrNone);
}

}  // namespace kernstamp::python
