// _msm.py checks the arguments' types, and these run them.
#include "kernstamp/msm.h"

#include <nanobind/stl/optional.h>

#include "array.h"
#include "device.h"
#include "families.h"
#include "msm/engine.h"

namespace kernstamp::python {
namespace {

msm::Plan plan_for(int device, const msm::Problem& problem) {
  const Context& context = context_on(device);
  msm::register_kernels(context).throw_if_error();
  return *msm::plan(context, problem);
}

// On a GPU `stream` orders the reading of an array that is `on_device`.
class Bases {
 public:
  Bases(int device, const std::string& curve, int threads, std::size_t max_workspace_bytes)
      : place_(place_of(context_on(device))),
        plan_(plan_for(device, {curve, threads, max_workspace_bytes})) {}

  [[nodiscard]] std::size_t point_bytes(int encoding) const {
    return plan_.point_bytes(static_cast<msm::Encoding>(encoding));
  }
  [[nodiscard]] std::size_t size() const { return bases().size(); }
  [[nodiscard]] std::size_t bytes() const { return bases().bytes(); }

  void load(const Array& data, bool on_device, int encoding, std::size_t stride,
            std::optional<std::size_t> flag, bool check, std::size_t precompute_bytes,
            Stream* stream) {
    const msm::Points points = {view_of(data, on_device), static_cast<msm::Encoding>(encoding),
                                stride, flag, check};
    run_on(stream, [&](const cuda::Stream* on) {
      bases_ = on != nullptr ? *plan_.load(points, precompute_bytes, *on)
                             : *plan_.load(points, precompute_bytes);
      return Status();
    });
  }

  void run(const Array& scalars, bool on_device, int form, std::size_t first, std::size_t batch,
           const Array& out, int encoding, Stream* stream) const {
    const msm::Args args = {
        view_of(scalars, on_device), static_cast<msm::ScalarForm>(form),  first, batch,
        out.view<std::uint8_t>(),    static_cast<msm::Encoding>(encoding)};
    run_plan(stream, plan_, bases(), args);
  }

  // Copies the bases alone, in the native encoding.
  void copy_points(const Array& out, Stream* stream) const {
    const auto from = detail::ViewAccess::make<const std::byte>(
        msm::detail::Access::table(bases()).points.get(), out.size(), place_);
    run_on(stream, [&](const cuda::Stream* on) {
      if (on != nullptr) return on->copy(from, out.view<std::byte>());
      std::copy_n(from.data(), from.size(), static_cast<std::byte*>(out.data()));
      return Status();
    });
  }

  void add(const Array& data, int encoding, bool check, const Array& out, int out_encoding) const {
    const msm::Points points = {
        view_of(data, false), static_cast<msm::Encoding>(encoding), 0, {}, check};
    run_on(nullptr, [&](const cuda::Stream*) {
      return plan_.add(points, out.view<std::uint8_t>(), static_cast<msm::Encoding>(out_encoding));
    });
  }

 private:
  [[nodiscard]] View<const std::byte> view_of(const Array& array, bool on_device) const {
    return array.view<const std::byte>(on_device ? place_ : detail::kHost);
  }

  [[nodiscard]] const msm::Bases& bases() const {
    if (!bases_) throw Error({Code::invalid_argument, "no bases are loaded"});
    return *bases_;
  }

  detail::Place place_;
  msm::Plan plan_;
  std::optional<msm::Bases> bases_;
};

Explanation explain(int device, const std::string& curve) {
  return describe(plan_for(device, {curve}));
}

}  // namespace

void bind_msm(nb::module_& module) {
  nb::class_<Bases>(module, "MsmBases")
      .def(nb::init<int, const std::string&, int, std::size_t>())
      .def_prop_ro("size", &Bases::size)
      .def_prop_ro("bytes", &Bases::bytes)
      .def("point_bytes", &Bases::point_bytes)
      .def("load", &Bases::load, kArg, kArg, kArg, kArg, kOrNone, kArg, kArg, kOrNone)
      .def("run", &Bases::run, kArg, kArg, kArg, kArg, kArg, kArg, kArg, kOrNone)
      .def("copy_points", &Bases::copy_points, kArg, kOrNone)
      .def("add", &Bases::add);
  module.def("explain_msm", explain, "device"_a, "curve"_a);
}

}  // namespace kernstamp::python
