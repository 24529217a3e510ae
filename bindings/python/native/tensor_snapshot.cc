#include "tensor_snapshot.h"

#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "settings.h"

namespace kernstamp::python {
namespace {

// A record begins with its class and its count of references, which comes and goes.
constexpr std::size_t kHeaderBytes = 16;

void* record_of(nb::handle owner) {
  return PyLong_AsVoidPtr(nb::object(owner.attr("_cdata")).ptr());
}

}  // namespace

std::optional<TensorSnapshot> TensorSnapshot::of(const nb::tuple& tensors) {
  const nb::object checked = imported("kernstamp._arrays.snapshots", "place_of_gradient")();
  if (checked.is_none()) return std::nullopt;
  TensorSnapshot made;
  for (const nb::handle tensor : tensors) {
    const std::size_t place = made.bytes_.size() + nb::cast<std::size_t>(checked);
    if (!made.add(tensor) || place + sizeof(void*) > made.bytes_.size()) return std::nullopt;
    made.is_constant_ &= made.bytes_.find_first_not_of('\0', place) >= place + sizeof(void*);
  }
  return made;
}

nb::bytes TensorSnapshot::bytes_of(nb::handle tensor) {
  TensorSnapshot made;
  made.add(tensor);
  return nb::bytes(made.bytes_.data(), made.bytes_.size());
}

bool TensorSnapshot::holds() const {
  const char* kept = bytes_.data();
  return std::ranges::all_of(regions_, [&kept](const Region& region) {
    return std::memcmp(region.first, std::exchange(kept, kept + region.size), region.size) == 0;
  });
}

// torch.utils.swap_tensors gives the Python object another class and another record.
bool TensorSnapshot::add(nb::handle tensor) {
  const nb::object& storage = storages_.emplace_back(tensor.attr("untyped_storage")());
  const std::span words(reinterpret_cast<void* const*>(tensor.ptr()),
                        Py_TYPE(tensor.ptr())->tp_basicsize / sizeof(void*));
  const void* const record = record_of(tensor);
  const auto link = std::ranges::find(words, record);
  if (record == nullptr || link == words.end()) return false;
  add(static_cast<const void*>(&tensor.ptr()->ob_type), sizeof(void*));
  add(static_cast<const void*>(&*link), sizeof(void*));
  add_record(tensor);
  add_record(storage);
  return true;
}

void TensorSnapshot::add(const void* first, std::size_t size) {
  regions_.push_back({static_cast<const char*>(first), size});
  bytes_.append(regions_.back().first, size);
}

void TensorSnapshot::add_record(nb::handle owner) {
  void* const record = record_of(owner);
  const std::size_t size = std::max(malloc_usable_size(record), kHeaderBytes);
  add(static_cast<const char*>(record) + kHeaderBytes, size - kHeaderBytes);
}

}  // namespace kernstamp::python
