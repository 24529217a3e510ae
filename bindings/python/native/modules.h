// Serves the modules of kernstamp.torch in eager mode.
#pragma once

#include <nanobind/nanobind.h>

namespace kernstamp::python {

// These are the modules' forward, and give None for a call that is out of the ordinary.
nanobind::object pool_bags(nanobind::handle bag, nanobind::handle input, nanobind::handle offsets,
                           nanobind::handle weights);
nanobind::object embed(nanobind::handle embedding, nanobind::handle input);

}  // namespace kernstamp::python
