#include "tensor_watch.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "settings.h"
#include "torch.h"

namespace kernstamp::python {
namespace {

template <class T>
void append(std::string& bytes, const T* values, std::int32_t count = 1) {
  bytes.append(reinterpret_cast<const char*>(values), sizeof(T) * count);
}

void append_size(std::string& bytes, nb::handle storage) {
  const std::size_t size = nb::len(storage);
  append(bytes, &size);
}

// Tables that are views of one buffer share a storage, which comes once.
nb::tuple storages_of(const nb::tuple& tensors) {
  nb::dict by_identity;
  for (const nb::handle tensor : tensors) {
    const nb::object storage = tensor.attr("untyped_storage")();
    by_identity[nb::int_(reinterpret_cast<std::uintptr_t>(storage.ptr()))] = storage;
  }
  return nb::tuple(by_identity.values());
}

}  // namespace

nb::object layouts(const nb::tuple& tensors, const nb::tuple& storages) {
  const Torch* torch = Torch::get();
  if (torch == nullptr) return nb::none();
  std::string bytes;
  bytes.reserve(tensors.size() * 80);
  for (const nb::handle tensor : tensors) {
    nb::dlpack::dltensor own;
    if (!torch->is_tensor(tensor) || !torch->describe(tensor, own)) return nb::none();
    append(bytes, &own.data);
    append(bytes, &own.byte_offset);
    append(bytes, &own.device);
    append(bytes, &own.dtype);
    append(bytes, &own.ndim);
    append(bytes, own.shape, own.ndim);
    if (own.strides != nullptr) append(bytes, own.strides, own.ndim);
    if (storages.empty()) append_size(bytes, storage_of(tensor));
    bytes += is_negated(tensor) ? '-' : '+';
  }
  for (const nb::handle storage : storages) append_size(bytes, storage);
  return nb::bytes(bytes.data(), bytes.size());
}

TensorWatch::TensorWatch(const nb::tuple& tensors) : storages_(storages_of(tensors)) {
  if (!tensors.empty()) planned_for_ = layouts_of(tensors);
}

TensorWatch::Finding TensorWatch::check(const nb::tuple& tensors) {
  if (!planned_for_.is_valid()) return Finding::same;
  if (snapshot_ && snapshot_->holds()) {
    return snapshot_->is_constant() ? Finding::same_and_constant : Finding::same_and_plain;
  }
  // The snapshot comes first, so that it cannot hold a change that another thread makes meanwhile.
  const Torch* torch = Torch::get();
  const auto is_plain = [torch](nb::handle tensor) { return torch->is_plain(tensor); };
  const bool are_plain = torch != nullptr && !torch->is_watched() &&
                         std::all_of(tensors.begin(), tensors.end(), is_plain);
  std::optional<TensorSnapshot> taken = are_plain ? TensorSnapshot::of(tensors) : std::nullopt;
  if (!layouts_of(tensors).equal(planned_for_)) return Finding::changed;
  snapshot_ = std::move(taken);
  return Finding::same;
}

nb::object TensorWatch::layouts_of(const nb::tuple& tensors) const {
  nb::object found = layouts(tensors, storages_);
  if (!found.is_none()) return found;
  return imported("kernstamp._arrays.tensors", "TORCH").attr("layouts")(tensors);
}

}  // namespace kernstamp::python
