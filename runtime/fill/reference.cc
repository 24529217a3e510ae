// The reference fills one element at a time, and shares no logic with the generated kernels.
#include "fill/reference.h"

#include <cstring>

#include "kernstamp/context.h"
#include "kernstamp/detail/fill/call.h"

namespace kernstamp::fill::detail {
namespace {

void range(std::uint8_t* data, std::size_t bytes, Bits value, std::size_t element_bytes,
           StringStores /*strings*/) {
  for (std::size_t at = 0; at < bytes; at += element_bytes)
    std::memcpy(data + at, &value, element_bytes);
}

void constant(const ConstantCall& call) {
  for (std::size_t row = 0; row < call.rows; ++row) {
    range(call.data + row * call.pitch_bytes, call.row_bytes, call.value, call.element_bytes,
          StringStores::never);
  }
}

void sequence(const SequenceCall& call) {
  Bits index{call.first, 0};
  for (std::size_t at = 0; at < call.bytes; at += call.element_bytes, ++index.low) {
    std::memcpy(call.data + at, &index, call.element_bytes);
  }
}

constexpr CpuEntry kEntry = {range, constant, sequence};
constexpr kernstamp::detail::AxisValue kAxes[] = {{"bits", "any"}};

}  // namespace

constexpr kernstamp::detail::Reference kReference("fill", "fill.reference.scalar", &kEntry, kAxes);

}  // namespace kernstamp::fill::detail
