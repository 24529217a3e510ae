// A tensor that was taken from a DLPack capsule.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>

namespace kernstamp::python {

namespace nb = nanobind;

struct Imported {
  // Destroying it tells the producer, and needs the GIL.
  std::shared_ptr<const nb::dlpack::dltensor> tensor;
  bool read_only = false;
  bool is_copy = false;  // so that it shows no later change, and its owner sees no write
};

// Consumes the capsule, or else throws and leaves it to free its own tensor.
Imported import_capsule(nb::handle capsule);

}  // namespace kernstamp::python
