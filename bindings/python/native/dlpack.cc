#include "dlpack.h"

#include <cstdint>
#include <string>

namespace kernstamp::python {
namespace {

// DLManagedTensor, from before DLPack 1.0.
struct Unversioned {
  nb::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(Unversioned* self);
};

// DLManagedTensorVersioned. Another major version may lay out all after `deleter` differently.
struct Versioned {
  static constexpr std::uint64_t kReadOnly = 1;
  static constexpr std::uint64_t kIsCopy = 2;

  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(Versioned* self);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

template <class Managed>
Managed* content(nb::handle capsule, const char* name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

template <class Managed>
std::shared_ptr<const nb::dlpack::dltensor> take(nb::handle capsule, const char* used_name,
                                                 Managed* managed) {
  PyCapsule_SetName(capsule.ptr(), used_name);
  return {&managed->tensor, [managed](const nb::dlpack::dltensor*) {
            const nb::error_scope pending;  // the deleter may run Python
            if (managed->deleter != nullptr) managed->deleter(managed);
          }};
}

}  // namespace

Imported import_capsule(nb::handle capsule) {
  if (auto* old = content<Unversioned>(capsule, "dltensor")) {
    return {take(capsule, "used_dltensor", old)};
  }
  auto* own = content<Versioned>(capsule, "dltensor_versioned");
  if (own == nullptr) throw nb::value_error("__dlpack__ gave no fresh DLPack capsule");
  if (own->major != 1) {
    const std::string version = std::to_string(own->major);
    throw nb::value_error(
        ("its capsule is of DLPack version " + version + ", but must be of 0 or 1").c_str());
  }
  return {take(capsule, "used_dltensor_versioned", own), (own->flags & Versioned::kReadOnly) != 0,
          (own->flags & Versioned::kIsCopy) != 0};
}

}  // namespace kernstamp::python
