#include "fill/validate.h"

#include <algorithm>

namespace kernstamp::fill::detail {
namespace {

namespace core = kernstamp::detail;

// Says why holds() is false.
Status refusal(const Extent& out, std::size_t count, Memory memory) noexcept {
  if (!core::is_usable(out, memory.place, memory.alignment)) {
    return core::unusable("out", out, memory.place, memory.alignment);
  }
  if (!core::size_fits(count, out.element_bytes)) {
    return core::too_large("count", count, out.element_bytes);
  }
  return core::too_small("out", count, out.size);
}

// As refusal(), but a status cannot be extended, so each sentence has the range's number built in.
Status refusal_in_list(std::size_t i, const RangeRequest& range, Memory memory) noexcept {
  const Extent& out = range.out;
  const Code code = refusal(out, range.count, memory).code();
  if (code == Code::output_too_small) {
    return {code, "range {range}: {required} elements are required, but it has {have}", i,
            range.count, out.size};
  }
  if (code == Code::length_too_large) {
    return {code, "range {range}: the size of {count} items of {item_bytes} bytes overflows", i,
            std::max(range.count, out.size), out.element_bytes};
  }
  if (out.place != memory.place) {
    return {code,
            memory.place == core::kHost
                ? "range {range}: it is in GPU memory, but the plan runs on the CPU"
            : out.place == core::kHost
                ? "range {range}: it is in host memory; use a cuda::Buffer, or cuda::borrow"
                : "range {range}: it belongs to another context",
            i};
  }
  if (out.data == nullptr)
    return {code, "range {range}: it has a length, but its pointer is null", i};
  return {code, "range {range}: it is not aligned to {alignment} bytes", i, memory.alignment};
}

}  // namespace

Status validate(const RangeRequest& request, Memory memory) noexcept {
  const auto& [out, count, value] = request;
  return holds(out, count, memory) ? Status() : refusal(out, count, memory);
}

Status validate(const PitchedRequest& request, Memory memory) noexcept {
  const auto& [out, rows, columns, pitch, value] = request;
  if (!holds(out, 0, memory)) return refusal(out, 0, memory);
  if (pitch < columns) {
    return Status(Code::invalid_argument, "the pitch is {pitch}, but a row has {columns} elements",
                  pitch, columns)
        .blame("pitch");
  }
  if (!core::size_fits(pitch, out.element_bytes)) {
    return core::too_large("pitch", pitch, out.element_bytes);
  }
  if (rows == 0 || columns == 0) return {};
  std::size_t span = 0;
  if (__builtin_mul_overflow(rows - 1, pitch, &span) ||
      __builtin_add_overflow(span, columns, &span) || !core::size_fits(span, out.element_bytes)) {
    return Status(Code::length_too_large, "the size of {rows} rows at a pitch of {pitch} overflows",
                  rows, pitch)
        .blame("rows");
  }
  return holds(out, span, memory) ? Status() : refusal(out, span, memory);
}

Status validate(const SequenceRequest& request, Memory memory) noexcept {
  const auto& [out, count, first, largest] = request;
  if (!holds(out, count, memory)) return refusal(out, count, memory);
  if (count != 0 && (first > largest || count - 1 > largest - first)) {
    return Status(Code::length_too_large,
                  "{count} indices from {first} pass {limit}, the largest that an element holds",
                  count, first, largest)
        .blame("first");
  }
  return {};
}

Status validate(const ListRequest& request, Memory memory) noexcept {
  const Extent& items = request.items;
  if (!core::is_usable(items, core::kHost, 1))
    return core::unusable("ranges", items, core::kHost, 1);
  const std::size_t i = request.first_refused(items, memory);
  if (i == items.size) return {};
  const RangeRequest range = request.request_at(items.data, i);
  if (!holds(range.out, range.count, memory))
    return refusal_in_list(i, range, memory).blame("ranges");
  return Status(Code::invalid_argument, "range {range}: it overlaps the list of ranges", i)
      .blame("ranges");
}

}  // namespace kernstamp::fill::detail
