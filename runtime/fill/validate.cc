#include "fill/validate.h"

namespace kernstamp::fill::detail {
namespace {

namespace core = kernstamp::detail;

Status check(const Extent& out, std::size_t count, Memory memory) noexcept {
  return use_of(out, count, memory).check(memory.place);
}

}  // namespace

Status validate(const RangeRequest& request, Memory memory) noexcept {
  const auto& [out, count, value] = request;
  return check(out, count, memory);
}

Status validate(const PitchedRequest& request, Memory memory) noexcept {
  const auto& [out, rows, columns, pitch, value] = request;
  KERNSTAMP_TRY(check(out, 0, memory));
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
  return check(out, span, memory);
}

Status validate(const SequenceRequest& request, Memory memory) noexcept {
  const auto& [out, count, first, largest] = request;
  KERNSTAMP_TRY(check(out, count, memory));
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
  KERNSTAMP_TRY((core::Use{"ranges", items, items.size, 1, false}.check(core::kHost)));
  const std::size_t i = request.first_refused(items, memory);
  if (i == items.size) return {};
  const RangeRequest range = request.request_at(items.data, i);
  Status why = check(range.out, range.count, memory);
  if (why.ok()) why = core::overlapping("out", "the list of ranges");
  return std::move(why).at("range {range}: ", i).blame("ranges");
}

}  // namespace kernstamp::fill::detail
