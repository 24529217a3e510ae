// Reaches torch with no link to it: through DLPack's C exchange API, and torch's built-in
// functions.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "array.h"
#include "builtin.h"
#include "dlpack.h"

namespace kernstamp::python {

class Torch {
 public:
  // Returns null until the package has met a tensor, and for a torch with no exchange API.
  static const Torch* get() { return installed_; }
  // `parts` is the package's namespace of what is used here.
  static void install(nb::handle parts);

  [[nodiscard]] bool is_tensor(nb::handle value) const;
  // A subclass may give its bytes another meaning.
  [[nodiscard]] bool is_plain(nb::handle value) const {
    return value.type().is(tensor_) || value.type().is(parameter_);
  }
  // Says whether torch may be following calls in some other way than its backward graph.
  [[nodiscard]] bool is_watched() const;
  [[nodiscard]] bool records_gradients() const { return is_grad_enabled_.says_yes(); }

  [[nodiscard]] int threads() const { return nb::cast<int>(get_num_threads_()); }
  [[nodiscard]] Element element_of(nb::handle dtype) const;

  // These take only what `is_tensor`. They give nothing for one that is sparse, say.

  // The shape and strides are the tensor's own, and last only until Python next runs.
  bool describe(nb::handle tensor, nb::dlpack::dltensor& layout) const;
  [[nodiscard]] std::optional<int> device_of(nb::handle tensor) const;
  // Shows it in `array`, if it is on `device`, and its bytes are its values and are all there.
  const Array* show(nb::handle tensor, int device, std::optional<Array>& array) const;

  // Tells autograd that the tensor's values are about to change.
  void mark_written(nb::handle tensor) const;
  // These make a dense tensor, and show it in `array`. The second uses the GPU that has `like`.
  nb::object empty_on_host(std::span<const std::size_t> shape, Element element,
                           std::optional<Array>& array) const;
  nb::object empty_on_gpu(nb::handle like, int device, std::span<const std::size_t> shape,
                          Element element, std::optional<Array>& array) const;
  // Returns the cudaStream_t on which torch queues this thread's work.
  [[nodiscard]] std::uintptr_t current_stream(int device) const;

 private:
  Torch(nb::handle parts, const ExchangeApi& api);

  [[nodiscard]] nb::object allocate_on_gpu(nb::handle like, int device,
                                           std::span<const std::size_t> shape,
                                           nb::handle dtype) const;

  // It is never destroyed, since the module is not unloaded.
  static inline const Torch* installed_ = nullptr;

  const ExchangeApi& api_;
  nb::object tensor_, parameter_, forward_ad_, level_name_, increment_version_;
  nb::object empty_, empty_keywords_, empty_on_current_gpu_;
  Function is_watched_, is_grad_enabled_, current_gpu_, get_num_threads_;
  std::vector<Function> signs_of_watching_;
  std::array<nb::object, kElements> dtypes_;
};

// Returns a GPU's number or kCpu, and nothing for any other device.
std::optional<int> device_in(const nb::dlpack::dltensor& layout);

// These need `Torch::install` to have run, but no exchange API.

bool requires_grad(nb::handle tensor);
bool is_negated(nb::handle tensor);
nb::object dtype_of(nb::handle tensor);
nb::object storage_of(nb::handle tensor);
// Throws ValueError if the tensor's storage no longer holds `array`, which shows that tensor.
void hold_storage(Array& array, nb::handle tensor);

}  // namespace kernstamp::python
