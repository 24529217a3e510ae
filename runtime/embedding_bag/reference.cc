// The plain scalar kernel. Its sums take torch's steps in torch's order, and so give torch's bits.
#include "embedding_bag/reference.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "embedding_bag/format.h"
#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {
namespace {

void add_row(const Call& call, const RowReader& row, float weight, std::span<float> out) {
  const bool scaled = format_of(static_cast<Table>(call.format)).pair_bytes != 0;
  for (std::size_t c = 0; c < out.size(); ++c) {
    if (scaled) {
      out[c] = std::fma(weight * row.scale(), row.stored(c), out[c] + weight * row.bias());
    } else {
      out[c] = weight == 1 ? out[c] + row.stored(c) : std::fma(weight, row.stored(c), out[c]);
    }
  }
}

void max_row(const RowReader& row, bool first, std::span<float> out) {
  for (std::size_t c = 0; c < out.size(); ++c) {
    const float x = row.decoded(c);
    if (first || x > out[c] || std::isnan(x)) out[c] = x;
  }
}

bool pool(const Call& call) {
  Range range{0, 0};
  for (std::int64_t bag = 0; bag < call.bags; ++bag) {
    range = range_of(call, bag, range.end);
    if (!is_sound(call, bag, range)) return false;
    const std::span<float> out(call.out + bag * call.dim, call.dim);
    std::fill(out.begin(), out.end(), 0.0F);
    std::int64_t count = 0;
    for (std::int64_t p = range.begin; p < range.end; ++p) {
      const std::int64_t index = integer_at(call.indices, call.wide_indices, p);
      if (index < 0 || index >= call.rows) return false;
      if (index == call.padding) continue;
      const RowReader row(static_cast<Table>(call.format), call.table + index * call.row_stride,
                          call.pairs + index * call.pair_stride);
      if (call.pooling == Pooling::max) {
        max_row(row, count == 0, out);
      } else if (call.pooling == Pooling::weighted) {
        add_row(call, row, call.weights[call.positional ? p - range.begin : p], out);
      } else {
        add_row(call, row, 1, out);
      }
      ++count;
    }
    if (call.mean && count > 0) {
      for (float& sum : out) sum /= static_cast<float>(count);
    }
  }
  return true;
}

constexpr CpuEntry kEntry = {pool};
constexpr kernstamp::detail::KernelCode kCode = {&kEntry};
constexpr kernstamp::detail::AxisValue kAxes[] = {
    {"table", "any"}, {"index", "any"}, {"dim", "any"}};
constexpr kernstamp::detail::Kernel kKernel = {"embedding_bag.reference.scalar", Target::scalar,
                                               kAxes, std::size(kAxes), &kCode};

}  // namespace

const kernstamp::detail::Pack kReference = {kernstamp::detail::kPackVersion, "reference",
                                            "embedding_bag", &kKernel, 1};

}  // namespace kernstamp::embedding_bag::detail
