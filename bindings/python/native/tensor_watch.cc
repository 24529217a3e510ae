#include "tensor_watch.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "settings.h"
#include "torch.h"

namespace kernstamp::python {
namespace {

// A guard is slow to make, so a program that changes its mode at each call keeps the one it has.
constexpr std::size_t kMissesBeforeGuard = 2;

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
  if (guard_ && guard_->passes(tensors)) {
    misses_ = 0;
    return guard_->is_constant ? Finding::same_and_constant : Finding::same;
  }
  if (!layouts_of(tensors).equal(planned_for_)) return Finding::changed;
  if (++misses_ != kMissesBeforeGuard) return Finding::same;
  std::optional<Guard> made = guard_for(tensors);
  if (!made) return Finding::same;
  // Another thread may have changed a tensor since the look above, and the guard would approve.
  if (!layouts_of(tensors).equal(planned_for_)) return Finding::changed;
  guard_ = std::move(made);
  misses_ = 0;
  return Finding::same;
}

nb::object TensorWatch::layouts_of(const nb::tuple& tensors) const {
  nb::object found = layouts(tensors, storages_);
  if (!found.is_none()) return found;
  return imported("kernstamp._arrays.tensors", "TORCH").attr("layouts")(tensors);
}

std::optional<TensorWatch::Guard> TensorWatch::guard_for(const nb::tuple& tensors) const {
  const Torch* torch = Torch::get();
  const auto is_plain = [torch](nb::handle tensor) { return torch->is_plain(tensor); };
  if (torch == nullptr || !std::all_of(tensors.begin(), tensors.end(), is_plain)) return {};
  Guard made;
  made.check = torch->guard_for(tensors);
  if (!made.check.is_valid()) return {};
  for (const nb::handle tensor : tensors) {
    made.addresses.push_back(torch->address_of(tensor));
    made.is_constant = made.is_constant && !requires_grad(tensor);
  }
  for (const nb::handle storage : storages_) {
    made.storage_sizes.emplace_back(storage, nb::len(storage));
  }
  if (!made.passes(tensors)) return {};
  return made;
}

// torch's guard sees all but where the memory is, and how much of it is left. An allocator may give
// a storage that shrinks its old address again.
bool TensorWatch::Guard::passes(const nb::tuple& tensors) const {
  const Torch& torch = *Torch::get();
  const auto is_at = [&](nb::handle tensor, void* at) { return torch.address_of(tensor) == at; };
  const auto has_size = [](const auto& kept) { return nb::len(kept.first) == kept.second; };
  return tensors.size() == addresses.size() && std::ranges::all_of(storage_sizes, has_size) &&
         std::equal(tensors.begin(), tensors.end(), addresses.begin(), is_at) &&
         Torch::passes(check, tensors);
}

}  // namespace kernstamp::python
