#include "embedding_bag/quantizer/batches.h"

#include <algorithm>
#include <cstring>

#include "embedding_bag/quantizer/search.h"
#include "embedding_bag/quantizers.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::int64_t kMostInBatch = 32;
constexpr std::int64_t kBatchColumns = 2048;

Spans part_of(const Spans& spans, std::int64_t first, std::int64_t count) {
  return {spans.first + first * spans.stride, spans.stride, count, spans.columns, spans.ahead};
}

Destination from_span(const Destination& to, std::int64_t span) {
  return {to.codes + span * to.stride, to.stride, to.pairs + span * to.pair_stride, to.pair_stride};
}

// This is the error that a caller will see, since it reads the bytes back.
double squared_error(const Format& format, Spans span, const Destination& packed) {
  const RowReader reader(format, packed.codes, packed.pairs);
  double sum = 0;
  for (std::int64_t column = 0; column < span.columns; ++column) {
    const double error = double{reader.decoded(column)} - span.first[column];
    sum += error * error;
  }
  return sum;
}

}  // namespace

const Quantizer& quantizer_for(std::int64_t columns) {
  const Context cpu;
  const Quantizer* best = &quantizer_scalar;
  for (const auto& [target, own] : kQuantizers) {
    if (kernstamp::detail::ContextAccess::state(cpu).runs(target) &&
        own->least_columns <= columns) {
      best = own;
    }
  }
  return *best;
}

SpanPacker::SpanPacker(const Format& format, std::int64_t columns, bool search)
    : loops_(quantizer_for(columns)),
      book_(codebook_of(format)),
      batch_(std::clamp<std::int64_t>(kBatchColumns / columns, 1, kMostInBatch)),
      search_(search && format.scale != Real::none) {}

std::int64_t SpanPacker::pack(const Spans& spans, const Destination& to) const {
  Extremes extremes[kMostInBatch];
  Grid grids[kMostInBatch];
  for (std::int64_t first = 0; first < spans.count; first += batch_) {
    const Spans some = part_of(spans, first, std::min(batch_, spans.count - first));
    loops_.find_extremes(some, extremes);
    const std::int64_t sound = choose_grids(book_, some, extremes, grids);
    if (sound < some.count) return first + sound;
    if (to.codes == nullptr) continue;
    write(book_.format.rounding, some, grids, from_span(to, first));
    for (std::int64_t i = 0; search_ && i < some.count; ++i) {
      improve(part_of(some, i, 1), extremes[i], grids[i], from_span(to, first + i));
    }
  }
  return spans.count;
}

void SpanPacker::write(Rounding rounding, const Spans& spans, const Grid* grids,
                       const Destination& to) const {
  const Format& format = book_.format;
  if (format.meaning == Meaning::f32) {
    for (std::int64_t i = 0; i < spans.count; ++i) {
      std::memcpy(to.codes + i * to.stride, spans.first + i * spans.stride,
                  spans.columns * sizeof(float));
    }
    return;
  }
  write_pairs(format, grids, spans.count, to.pairs + format.pair_in_block, to.pair_stride);
  loops_.encode(book_, rounding, spans, grids, to.codes + format.codes_in_block, to.stride);
}

void SpanPacker::improve(Spans span, Extremes extremes, Grid usual, const Destination& to) const {
  const double to_beat = squared_error(book_.format, span, to);
  if (to_beat == 0) return;
  const std::optional<Grid> found = search_grid(loops_, book_, span, extremes, usual);
  if (!found) return;
  write(Rounding::nearest, span, &*found, to);
  if (!(squared_error(book_.format, span, to) < to_beat))
    write(book_.format.rounding, span, &usual, to);
}

}  // namespace kernstamp::embedding_bag::detail
