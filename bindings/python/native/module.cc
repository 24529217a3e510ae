// kernstamp._native is private. It trusts the package to give it arrays of the right device and
// layout. The build generates its stub.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "device.h"
#include "families.h"
#include "kernstamp/embedding_bag.h"
#include "kernstamp/fill.h"
#include "kernstamp/lwe.h"
#include "kernstamp/msm.h"
#include "kernstamp/solve.h"
#include "kernstamp/training.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_error(error.status());
  }
}

nb::list kernels() {
  const Context cpu;
  embedding_bag::register_kernels(cpu).throw_if_error();
  fill::register_kernels(cpu).throw_if_error();
  solve::register_kernels(cpu).throw_if_error();
  lwe::register_kernels(cpu).throw_if_error();
  msm::register_kernels(cpu).throw_if_error();
  training::register_kernels(cpu).throw_if_error();
  nb::list all;
  for (const KernelInfo& kernel : cpu.kernels()) {
    all.append(nb::make_tuple(kernel.name, kernel.family, to_string(kernel.target), kernel.axes,
                              kernel.runs_here));
  }
  return all;
}

// Returns the best target, why it is no better, and the features that the processor reports.
nb::tuple cpu() {
  const detail::Cpu& state = detail::ContextAccess::state(context_on(kCpu)).cpu;
  state.status.throw_if_error();
  nb::list features;
  for (std::size_t i = 0; i < std::size(detail::kFeatureNames); ++i) {
    if ((state.features >> i & 1) != 0) features.append(detail::kFeatureNames[i]);
  }
  return nb::make_tuple(to_string(state.best), state.limit, features);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // arrays that Python never frees at exit keep our types alive
  nb::register_exception_translator(translate);
  module.attr("VERSION") = KERNSTAMP_VERSION;
  module.attr("HAS_CUDA") = KERNSTAMP_HAS_CUDA != 0;
  module.def("kernels", kernels);
  module.def("cpu", cpu);
  bind_arrays(module);
  bind_tensors(module);
  bind_direct_call(module);
  bind_devices(module);
  bind_streams(module);
  bind_tables(module);
  bind_table_file(module);
  bind_families(module);
  bind_embedding_bag(module);
  bind_forward_pass(module);
  bind_look_up(module);
  bind_modules(module);
  bind_group_module(module);
  bind_module_call(module);
  bind_join(module);
  bind_training(module);
  bind_sparse(module);
  bind_fill(module);
  bind_solve(module);
  bind_lwe(module);
  bind_msm(module);
  bind_packs(module);
}

}  // namespace kernstamp::python
