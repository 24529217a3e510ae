// Look-ups return None, with nothing done, for a request that does not fit.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <memory>
#include <tuple>
#include <utility>

#include "device.h"
#include "embedding_bag/sizes.h"
#include "embedding_bag/threads.h"
#include "families.h"
#include "names.h"
#include "requests.h"

namespace kernstamp::python {
namespace {

using eb::Table;
using Shape = std::optional<std::pair<std::size_t, std::size_t>>;

eb::Plan plan_for(const Context& context, const eb::Problem& problem, const std::string& kernel,
                  const Sizes& sizes) {
  const auto key = std::tuple(place_of(context), problem.dim, problem.table, problem.index,
                              problem.mode, problem.output, kernel);
  return cached<eb::Plan>(key, sizes, [&](const Sizes& typical) {
    eb::register_kernels(context).throw_if_error();
    return *eb::plan(context, problem, {.kernel = kernel, .typical = typical});
  });
}

// On the CPU, a `result` of None stands for a new NumPy array of float32.
template <class Plan, class Args>
nb::object run(const Plan& plan, Args& args, const BatchRequest& batch, const Shape& shape,
               nb::object result, Stream* stream) {
  if (!shape) return nb::none();
  const auto [rows, columns] = *shape;
  if (result.is_none() && batch.output() == eb::Output::f32) result = new_matrix(rows, columns);
  const Argument out(result);
  if (!batch.can_write(out, rows, columns)) return nb::none();
  batch.set(*out, place_of(context_of(stream)), args);
  run_on(stream, [&](const cuda::Stream* on) {
    if (on == nullptr) return plan.run(args);
    args.workspace = stream->workspace(*plan.workspace_bytes(detail::extent(args.lengths).size));
    return plan.run(args, *on);
  });
  return result;
}

Shape shape_of(const TableRequest& table, const BatchRequest& batch) {
  if (!table.fits() || !batch.fits()) return std::nullopt;
  const eb::Feature& settings = table.settings();
  const bool unpooled = settings.mode == eb::Mode::unpooled;
  const std::optional<std::size_t> rows = batch.rows(1, unpooled ? 1 : settings.bag_size);
  if (!rows || (unpooled && settings.bag_size != 0)) return std::nullopt;
  return std::pair(*rows, static_cast<std::size_t>(settings.dim));
}

nb::object pool(const nb::tuple& table_given, const nb::tuple& batch_given, nb::object result,
                Stream* stream) {
  const TableRequest table(table_given);
  if (!table.fits()) return nb::none();
  const BatchRequest batch(batch_given);
  const Shape shape = shape_of(table, batch);
  if (!shape) return nb::none();
  const Context& context = context_of(stream);
  const eb::Feature& settings = table.settings();
  const eb::Problem problem{settings.format, settings.dim, batch.index(), settings.mode,
                            batch.output()};
  eb::Args args;
  table.set(place_of(context), args);
  const Sizes sizes = eb::detail::sizes_of(shape->first, table.rows(), batch.entries());
  return run(plan_for(context, problem, batch.kernel(), sizes), args, batch, shape,
             std::move(result), stream);
}

// Holds its tables, and a plan for each index type and output that it has met.
class Group {
 public:
  // The requests fit.
  Group(nb::list tables, int device) : tables_(std::move(tables)), context_(context_on(device)) {
    eb::register_kernels(context_).throw_if_error();
    for (const nb::handle given : tables_) {
      const TableRequest table(nb::cast<nb::tuple>(given));
      if (!table.fits()) throw nb::value_error("a table was not prepared");
      table.set(place_of(context_), features_.emplace_back(table.settings()));
    }
    columns_ = static_cast<std::size_t>(plan(eb::Index::i64, eb::Output::f32, 0).columns());
    for (const eb::Feature& feature : features_) bag_size_ += feature.bag_size;
  }

  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() {
    const Unlocked unlocked;  // on a GPU, destroying a plan waits
    plans_.clear();
  }

  [[nodiscard]] Shape shape(const BatchRequest& batch) const {
    const auto rows = batch.fits() ? batch.rows(features_.size(), bag_size_) : std::nullopt;
    return rows ? Shape({*rows, columns_}) : std::nullopt;
  }

  nb::object pool(const nb::tuple& given, nb::object result, Stream* stream) {
    const BatchRequest batch(given);
    const Shape own = shape(batch);
    if (!own) return nb::none();
    eb::GroupArgs args;
    return run(plan(batch.index(), batch.output(), own->first), args, batch, own, std::move(result),
               stream);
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

  nb::list tables_;
  const Context& context_;
  std::vector<eb::Feature> features_;
  std::size_t columns_ = 0;
  std::int64_t bag_size_ = 0;
  std::map<std::tuple<eb::Index, eb::Output, PlanConditions>, eb::GroupPlan> plans_;
};

// The arrays are dense, and on the host.
void convert(bool pack, nb::handle format, const Array& rows, const Array& packed,
             const Array* scale_bias) {
  const Table table = named<Table>(format);
  const auto dim = static_cast<std::int64_t>(rows.shape(1));
  const View<float> floats = rows.view<float>(detail::kHost);
  const View<std::uint8_t> bytes = packed.view<std::uint8_t>(detail::kHost);
  const View<float> pairs = scale_bias ? scale_bias->view<float>(detail::kHost) : View<float>();
  run_on(nullptr, [&](const cuda::Stream*) {
    return pack ? eb::quantize(table, dim, floats, bytes, pairs)
                : eb::dequantize(table, dim, bytes, floats, pairs);
  });
}

// [rows, stride] bytes.
nb::ndarray<nb::numpy, std::uint8_t> allocate(nb::handle format, std::int64_t dim,
                                              std::size_t rows) {
  auto memory = std::make_unique<eb::TableMemory>(
      *eb::TableMemory::allocate(named<Table>(format), dim, rows));
  std::uint8_t* data = memory->view().data();
  const std::size_t stride = memory->row_stride_bytes();
  const nb::capsule owner(memory.release(),
                          [](void* held) noexcept { delete static_cast<eb::TableMemory*>(held); });
  return {data, {rows, stride}, owner};
}

}  // namespace

void bind_embedding_bag(nb::module_& module) {
  module.attr("FORMATS") = names<Table>();
  module.attr("MODES") = names<eb::Mode>();
  module.attr("HAS_THREADS") = eb::detail::kHasThreads;
  module.attr("MAX_THREADS") = eb::kMaxThreads;
  const nb::arg one;
  const auto any = nb::arg().none();
  module.def("embedding_bag", pool, one, one, any, any);
  module.def("embedding_bag_shape", [](const nb::tuple& table, const nb::tuple& batch) {
    return shape_of(TableRequest(table), BatchRequest(batch));
  });
  nb::class_<Group>(module, "Group")
      .def(nb::init<nb::list, int>())
      .def("pool", &Group::pool, one, any, any)
      .def("shape", [](const Group& group, const nb::tuple& batch) {
        return group.shape(BatchRequest(batch));
      });

  module.def("allocate_table", allocate);
  module.def("convert_table", convert, one, one, one, one, any);
  module.def("row_bytes", [](nb::handle format, std::int64_t dim) {
    return *eb::row_bytes(named<Table>(format), dim);
  });
  module.def("dim_of", [](nb::handle format, std::size_t row_bytes) {
    return dim_of(named<Table>(format), row_bytes);
  });
  module.def(
      "explain_embedding_bag", [](int device, nb::handle table, nb::handle index, std::int64_t dim,
                                  const std::array<std::uint64_t, 3>& sizes) {
        const eb::Problem problem{named<Table>(table), dim, named<eb::Index>(index)};
        return describe(plan_for(context_on(device), problem, "", {sizes[0], sizes[1], sizes[2]}));
      });
}

}  // namespace kernstamp::python
