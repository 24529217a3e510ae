// Takes an Array from a DLPack capsule or a bare layout, and makes tensors to give away.
#include "dlpack.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <numeric>

namespace kernstamp::python {
namespace {

// This is DLManagedTensor, from before DLPack 1.0.
struct Unversioned {
  nb::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(Unversioned* self);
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

std::string dtype_name(nb::dlpack::dtype dtype) {
  constexpr const char* kKinds[] = {"int", "uint", "float", "opaque", "bfloat", "complex"};
  if (dtype.lanes != 1 || dtype.bits % 8 != 0) return "packed";
  return (dtype.code < std::size(kKinds) ? kKinds[dtype.code] : "opaque") +
         std::to_string(dtype.bits);
}

using Kind = nb::dlpack::dtype_code;

struct Known {
  Element element;
  nb::dlpack::dtype dtype;
};

constexpr Known known(Element element, Kind code, std::uint8_t bits) {
  return {element, {static_cast<std::uint8_t>(code), bits, 1}};
}

// This lacks `bits16`, which has two dtypes.
constexpr Known kKnown[] = {
    known(Element::f32, Kind::Float, 32),     known(Element::i64, Kind::Int, 64),
    known(Element::i32, Kind::Int, 32),       known(Element::f16, Kind::Float, 16),
    known(Element::bf16, Kind::Bfloat, 16),   known(Element::u8, Kind::UInt, 8),
    known(Element::f64, Kind::Float, 64),     known(Element::c64, Kind::Complex, 64),
    known(Element::c128, Kind::Complex, 128), known(Element::i8, Kind::Int, 8),
    known(Element::u32, Kind::UInt, 32),      known(Element::u64, Kind::UInt, 64),
    known(Element::boolean, Kind::Bool, 8)};

// NumPy asks this for its large arrays too, since page faults can take longer than the kernel.
void advise_huge_pages(std::byte* data, std::size_t bytes) {
  constexpr std::size_t kLarge = std::size_t{4} << 20;
  if (bytes < kLarge) return;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(data) % getpagesize();
  madvise(data + lead, bytes - lead, MADV_HUGEPAGE);
}

}  // namespace

// One block has the description, and then the elements on a cache line of their own.
Versioned* new_host_tensor(std::span<const std::size_t> shape, Element element) {
  constexpr std::size_t kLine = 64;
  struct Header {
    Versioned managed;
    std::int64_t shape[Array::kMostCopiedAxes], strides[Array::kMostCopiedAxes];
  };
  const nb::dlpack::dtype dtype = std::ranges::find(kKnown, element, &Known::element)->dtype;
  std::size_t bytes = dtype.bits / 8;
  for (const std::size_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes) || bytes > SIZE_MAX / 2)
      throw std::bad_alloc();
  }
  void* block = std::malloc(sizeof(Header) + kLine + bytes);
  if (block == nullptr) throw std::bad_alloc();
  auto* header = new (block) Header;
  auto* data = reinterpret_cast<std::byte*>(header + 1);
  data += -reinterpret_cast<std::uintptr_t>(data) % kLine;
  advise_huge_pages(data, bytes);

  std::int64_t step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    header->shape[axis] = static_cast<std::int64_t>(shape[axis]);
    header->strides[axis] = step;
    step *= std::max<std::int64_t>(header->shape[axis], 1);
  }
  const auto ndim = static_cast<std::int32_t>(shape.size());
  header->managed = {
      .major = 1,
      .minor = 0,
      .context = block,
      .deleter = [](Versioned* self) { std::free(self->context); },
      .flags = 0,
      .tensor = {
          data, {nb::device::cpu::value, 0}, ndim, dtype, header->shape, header->strides, 0}};
  return &header->managed;
}

// If this throws, the capsule is left to free its own tensor.
Array::Array(nb::handle capsule) : writable_(true) {
  if (auto* old = content<Unversioned>(capsule, "dltensor")) {
    tensor_ = take(capsule, "used_dltensor", old);
  } else {
    auto* own = content<Versioned>(capsule, "dltensor_versioned");
    if (own == nullptr) throw nb::value_error("__dlpack__ gave no fresh DLPack capsule");
    if (own->major != 1) {
      const std::string version = std::to_string(own->major);
      throw nb::value_error(
          ("its capsule is of DLPack version " + version + ", but must be of 0 or 1").c_str());
    }
    tensor_ = take(capsule, "used_dltensor_versioned", own);
    is_copy_ = (own->flags & Versioned::kIsCopy) != 0;
    writable_ = !is_copy_ && (own->flags & Versioned::kReadOnly) == 0;
  }
  read(*tensor_);
}

Array::Array(const nb::dlpack::dltensor& layout) : writable_(true) {
  read(layout);
  std::copy_n(shape_, ndim_, copied_[0]);
  shape_ = copied_[0];
  if (strides_ == nullptr) return;
  std::copy_n(strides_, ndim_, copied_[1]);
  strides_ = copied_[1];
}

void Array::read(const nb::dlpack::dltensor& layout) {
  if (layout.data != nullptr) data_ = static_cast<std::byte*>(layout.data) + layout.byte_offset;
  if (const auto* found = std::ranges::find_if(
          kKnown, [&](const Known& each) { return each.dtype == layout.dtype; });
      found != std::end(kKnown)) {
    element_ = found->element;
  } else {
    dtype_ = dtype_name(layout.dtype);
    element_ = element_named(dtype_);
  }
  item_bytes_ = std::max<std::size_t>((layout.dtype.bits + 7) / 8, 1);
  ndim_ = static_cast<std::size_t>(layout.ndim);
  shape_ = layout.shape;
  strides_ = layout.strides;
  size_ = std::accumulate(shape_, shape_ + ndim_, std::int64_t{1}, std::multiplies());
}

}  // namespace kernstamp::python
