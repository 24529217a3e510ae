#include "weights.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "embedding_bag/format.h"

namespace kernstamp::python {
namespace {

// Widens `count` elements of f16 or bf16, from a dense matrix or a vector of any stride and
// alignment.
void widen(const Array& halves, std::size_t first, std::size_t count, float* floats) {
  const auto* from = static_cast<const std::byte*>(halves.data());
  const std::int64_t step = halves.ndim() == 1 ? halves.stride_bytes(0) : 2;
  const bool is_f16 = halves.element() == Element::f16;
  const auto each = [&](auto stride, auto convert) {
    for (std::size_t i = first; i < first + count; ++i) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, from + static_cast<std::int64_t>(i) * stride, sizeof bits);
      floats[i] = convert(bits);
    }
  };
  const auto from_bf16 = [](std::uint16_t bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  };
  if (is_f16)
    return each(step, [](std::uint16_t bits) { return embedding_bag::detail::from_f16(bits); });
  // With a constant stride, the compiler uses vectors.
  return step == 2 ? each(std::integral_constant<int, 2>(), from_bf16) : each(step, from_bf16);
}

View<const float> widened_on_host(Call& call, const Array& halves) {
  constexpr std::size_t kSlice = std::size_t{1} << 16;  // So few are not worth releasing the GIL.
  const std::size_t size = halves.size();
  float* floats = call.scratch<float>(size);
  if (size <= kSlice) {
    widen(halves, 0, size, floats);
  } else {
    run_on(nullptr, [&](const cuda::Stream*) {
      for (std::size_t first = 0; first < size && !detail::interrupted(); first += kSlice) {
        widen(halves, first, std::min(kSlice, size - first), floats);
      }
      return Status();
    });
  }
  return detail::ViewAccess::make(static_cast<const float*>(floats), size, detail::kHost);
}

}  // namespace

View<const float> take_weights(Call& call, const char* name, nb::handle value, std::size_t ndim) {
  const Array* array = call.direct(value);
  if (array != nullptr && array->ndim() == ndim && (ndim == 1 || array->dense()) &&
      (array->element() == Element::f16 || array->element() == Element::bf16)) {
    if (call.device() == kCpu) return widened_on_host(call, *array);
    // It is a tensor. torch makes and frees the copy on the stream that the kernel will use.
    array = call.direct(value.attr("float")());
  }
  return call.take(name, value, ndim == 1 ? kVector : kMatrix, array)
      .view<const float>(call.memory());
}

}  // namespace kernstamp::python
