// The plain scalar kernel. Its sums take torch's steps in torch's order, and so give torch's bits.
#include "embedding_bag/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "embedding_bag/format.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/detail/embedding_bag/entries.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::size_t kWindow = 1024;  // columns pooled at a time

// This holds the sums of the columns from `first` on.
struct Window {
  std::size_t first;
  std::span<float> sums;
};

void add_row(const Format& format, const RowReader& row, float weight, Window window) {
  std::size_t column = window.first;
  for (float& sum : window.sums) {
    const auto [x, scale, bias] = row[column++];
    if (format.bias != Real::none) sum += weight * bias;
    sum = weight * scale == 1 ? sum + x : ::fmaf(weight * scale, x, sum);
  }
}

void max_row(const RowReader& row, bool first, Window window) {
  std::size_t column = window.first;
  for (float& most : window.sums) {
    const float x = row.decoded(column++);
    if (first || x > most || __builtin_isnan(x)) most = x;
  }
}

bool pool_window(const Call& call, const Mask& mask, Range range, Window window,
                 std::int64_t& skipped) {
  using enum Entry::Kind;
  const Format& format = format_of(static_cast<Table>(call.format));
  std::fill(window.sums.begin(), window.sums.end(), 0.0F);
  double divisor = 0;
  bool first = true;
  for (std::int64_t p = range.begin; p < range.end; ++p) {
    const std::int64_t flag = mask.values != nullptr ? mask_at(mask, p) : 1;
    if (!is_flag(flag)) return false;
    if (flag == 0) continue;
    const auto [kind, index] = entry_at(call, p);
    if (kind == bad_map_value || (kind == bad_index && !call.skip_bad)) return false;
    if (kind == bad_index && window.first == 0) ++skipped;
    if (kind == bad_index || kind == padding) continue;
    const float weight =
        call.pooling == Pooling::weighted ? call.weights[call.positional ? p - range.begin : p] : 1;
    divisor += call.by_weight ? weight : 1;
    if (kind == pruned) continue;
    const RowReader reader(format, call.table + index * call.row_stride,
                           call.pairs + index * call.pair_stride);
    if (call.pooling == Pooling::max) {
      max_row(reader, std::exchange(first, false), window);
    } else {
      add_row(format, reader, weight, window);
    }
  }
  if (call.mean) {
    for (float& sum : window.sums) sum = divisor == 0 ? 0 : sum / as_divisor(divisor);
  }
  return true;
}

void store(Element element, Window window, std::uint8_t* row) {
  if (element == Element::f32) {
    std::memcpy(row + window.first * sizeof(float), window.sums.data(), window.sums.size_bytes());
    return;
  }
  std::size_t column = window.first;
  for (const float sum : window.sums) {
    const std::uint16_t bits = element == Element::f16 ? to_f16(sum) : to_bf16(sum);
    std::memcpy(row + column++ * sizeof bits, &bits, sizeof bits);
  }
}

// No float's square overflows or underflows in a double.
double squares_of(Window window) {
  double squares = 0;
  for (const double sum : window.sums) squares += sum * sum;
  return squares;
}

void divide_by_length(double squares, Window window) {
  if (squares == 0) return;
  const double length = __builtin_isinf(squares) ? NAN : ::sqrt(squares);
  for (float& sum : window.sums) sum = static_cast<float>(sum / length);
}

bool pool_bag(const Call& call, const Share& share, Range range, std::uint8_t* out,
              std::int64_t& skipped) {
  std::array<float, kWindow> sums;
  const auto dim = static_cast<std::size_t>(call.dim);
  const auto window_at = [&](std::size_t first) {
    return Window{first, {sums.data(), std::min(kWindow, dim - first)}};
  };
  // The first window is scaled by the length of the whole row, so the others are pooled twice.
  double squares = 0;
  for (std::size_t first = kWindow; share.normalize && first < dim; first += kWindow) {
    if (!pool_window(call, share.mask, range, window_at(first), skipped)) return false;
    squares += squares_of(window_at(first));
  }
  for (std::size_t first = 0; first < dim; first += kWindow) {
    const Window window = window_at(first);
    if (!pool_window(call, share.mask, range, window, skipped)) return false;
    if (share.normalize) {
      if (first == 0) squares += squares_of(window);
      divide_by_length(squares, window);
    }
    store(call.element, window, out);
  }
  return true;
}

bool pool(const Call& call, const Share& share, std::int64_t& skipped) {
  Cursor at = share.from;
  while (at.bag < share.to.bag) {
    const Range range{at.position, end_of(call, at)};
    if (!fits(call, range, share.to.position)) return false;
    std::uint8_t* out = share.out + (at.bag - share.from.bag) * call.out_stride;
    if (!pool_bag(call, share, range, out, skipped)) return false;
    at = {at.bag + 1, range.end};
  }
  return at.position == share.to.position;
}

constexpr kernstamp::detail::AxisValue kAxes[] = {
    {"table", "any"}, {"index", "any"}, {"dim", "any"}};

}  // namespace

constexpr CpuEntry kReferenceEntry = {pool, false};
constexpr kernstamp::detail::Reference kReference("embedding_bag", "embedding_bag.reference.scalar",
                                                  &kReferenceEntry, kAxes);

}  // namespace kernstamp::embedding_bag::detail
