// Each part of the extension adds its own functions to the module.
#pragma once

#include <nanobind/nanobind.h>

namespace kernstamp::python {

using nanobind::literals::operator""_a;

inline const nanobind::arg kArg;
inline const auto kOrNone = nanobind::arg().none();

void bind_arrays(nanobind::module_& module);
void bind_tensors(nanobind::module_& module);
void bind_direct_call(nanobind::module_& module);
void bind_devices(nanobind::module_& module);
void bind_streams(nanobind::module_& module);
void bind_tables(nanobind::module_& module);
void bind_table_file(nanobind::module_& module);
void bind_families(nanobind::module_& module);
void bind_embedding_bag(nanobind::module_& module);
void bind_forward_pass(nanobind::module_& module);
void bind_look_up(nanobind::module_& module);
void bind_modules(nanobind::module_& module);
void bind_group_module(nanobind::module_& module);
void bind_module_call(nanobind::module_& module);
void bind_join(nanobind::module_& module);
void bind_training(nanobind::module_& module);
void bind_sparse(nanobind::module_& module);
void bind_fill(nanobind::module_& module);
void bind_solve(nanobind::module_& module);
void bind_lwe(nanobind::module_& module);
void bind_msm(nanobind::module_& module);
void bind_packs(nanobind::module_& module);

}  // namespace kernstamp::python
