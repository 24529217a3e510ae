// Each adds its own functions to the module.
#pragma once

#include <nanobind/nanobind.h>

namespace kernstamp::python {

void bind_embedding_bag(nanobind::module_& module);
void bind_fill(nanobind::module_& module);
void bind_solve(nanobind::module_& module);
void bind_lwe(nanobind::module_& module);
void bind_msm(nanobind::module_& module);
void bind_tensors(nanobind::module_& module);
void bind_packs(nanobind::module_& module);

}  // namespace kernstamp::python
