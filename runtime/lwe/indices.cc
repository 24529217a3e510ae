#include "lwe/indices.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace kernstamp::lwe::detail {
namespace {

constexpr std::int64_t kWindow = std::int64_t{1} << 19;  // rows; a bit each, on the stack

// Returns the lowest position below `count` that repeats an earlier one, or else `count`.
std::int64_t first_repeat(const Indices& indices, std::int64_t count) {
  std::array<std::uint64_t, kWindow / 64> seen;
  for (std::int64_t low = 0, next = 0; low < indices.rows; low = next) {
    next = indices.rows;
    std::fill_n(seen.begin(), (std::min(kWindow, indices.rows - low) + 63) / 64, 0);
    for (std::int64_t item = 0; item < count; ++item) {
      const std::int64_t at = row_at(indices, item) - low;
      if (at >= kWindow) next = std::min(next, low + at);
      if (at < 0 || at >= kWindow) continue;
      const std::uint64_t bit = std::uint64_t{1} << (at % 64);
      if ((seen[at / 64] & bit) != 0) count = item;
      seen[at / 64] |= bit;
    }
  }
  return count;
}

}  // namespace

Fault find_index_fault(const Call& call) noexcept {
  if (call.in_index.data == nullptr && call.out_index.data == nullptr) return {};
  std::int64_t valid = 0;
  while (valid < call.count && range_fault(call, valid).kind == kNoFault) ++valid;
  const std::int64_t repeat = call.out_index.data ? first_repeat(call.out_index, valid) : valid;
  if (repeat == valid) return valid < call.count ? range_fault(call, valid) : Fault{};
  const std::int64_t row = row_at(call.out_index, repeat);
  std::int64_t earlier = 0;
  while (earlier < repeat && row_at(call.out_index, earlier) != row) ++earlier;
  return {kRepeatedOutput, {repeat, row, earlier}};
}

Status describe(const Fault& fault) {
  const auto [position, value, other, unused] = fault.numbers;
  if (fault.kind == kRepeatedOutput) {
    return Status(Code::invalid_argument,
                  "position {position} names ciphertext {value}, as position {earlier} does",
                  position, value, other)
        .about("out_index");
  }
  return Status(Code::index_out_of_range,
                "position {position} names ciphertext {value}, but there are {rows}", position,
                value, other)
      .about(fault.kind == kBadInput ? "in_index" : "out_index");
}

}  // namespace kernstamp::lwe::detail
