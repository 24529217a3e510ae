// The error has many local minima. So the search starts from many ranges, and fits a line through
// each one's codes by least squares. The best few then alternate between codes and line, as in
// Lloyd's algorithm.
#include "embedding_bag/quantizer/search.h"

#include <cmath>

#include "core/interrupt.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kCuts = 10;    // of each end of the range, where there is a bias
constexpr int kScales = 32;  // where there is none
constexpr std::size_t kKept = 4;
constexpr int kRefits = 6;
constexpr std::int64_t kBriefColumns = 1 << 16;  // A longer span listens for an interrupt.

struct Fit {
  double scale = 0;  // of the codes' own values, whatever the Codebook's unit
  double bias = 0;
  double error = INFINITY;
};

Fit refit(const Quantizer& loops, const Codebook& book, Spans span, Fit from) {
  if (span.columns > kBriefColumns && kernstamp::detail::interrupted()) return {};
  const auto [sum_q, sum_r, sum_qq, sum_qr, sum_rr] =
      loops.measure(book, span.first, span.columns, static_cast<float>(from.bias),
                    static_cast<float>(1 / from.scale));
  const bool has_bias = book.format.bias != Real::none;
  const float middle = has_bias ? (book.lowest + book.highest) / 2 : 0;
  const double share = has_bias ? 1.0 / static_cast<double>(span.columns) : 0;
  const double spread = sum_qq - share * sum_q * sum_q, joint = sum_qr - share * sum_q * sum_r;
  const double slope = spread > 0 && book.format.scale != Real::e8m0 ? joint / spread : 0;
  const double shift = share * (sum_r - slope * sum_q) - slope * middle;
  return {from.scale * (1 + slope), from.bias + from.scale * shift,
          from.scale * from.scale * (sum_rr - share * sum_r * sum_r - slope * joint)};
}

// Calls `start(scale, bias)` for each range that is tried.
template <class Start>
void for_each_start(const Codebook& book, Extremes extremes, Grid usual, const Start& start) {
  const Format& format = book.format;
  // The fewer the codes, the more of the range it pays to give up at each end.
  const double most_cut = format.bits == 2 ? 0.36 : format.bits == 4 ? 0.16 : 0.006;
  if (format.scale == Real::e8m0) {
    for (const double times : {0.5, 1.0, 2.0}) start(usual.scale * book.unit * times, 0);
  } else if (format.bias == Real::none) {
    // Uneven codes may fit better on a much wider range too.
    const bool is_even = format.meaning == Meaning::integer;
    const double first = is_even ? 0.98 - 2 * most_cut : 0.7;
    const double last = !is_even ? 1.9 : format.bits == 8 ? 1.05 : 1.1;
    for (int i = 0; i <= kScales; ++i)
      start(usual.scale * (first + (last - first) * i / kScales), 0);
  } else {
    const double step = (double{extremes.high} - extremes.low) * most_cut / (kCuts - 1);
    for (int i = 0; i < kCuts * kCuts; ++i) {
      const int below = i / kCuts, above = i % kCuts;
      const double low = extremes.low + step * below, high = extremes.high - step * above;
      const double scale = (high - low) / (book.highest - book.lowest);
      start(scale, low - book.lowest * scale);
    }
  }
}

}  // namespace

std::optional<Grid> search_grid(const Quantizer& loops, const Codebook& book, Spans span,
                                Extremes extremes, Grid usual) {
  Fit kept[kKept];
  for_each_start(book, extremes, usual, [&](double scale, double bias) {
    const Fit fit = refit(loops, book, span, {scale, bias});
    Fit* worst = kept;
    for (Fit& each : kept) worst = each.error > worst->error ? &each : worst;
    if (fit.error < worst->error) *worst = fit;
  });
  Fit best;
  for (Fit& fit : kept) {
    for (int turn = 0; turn < kRefits; ++turn) {
      const Fit next = refit(loops, book, span, fit);
      if (!(next.error < fit.error)) break;
      fit = next;
    }
    if (fit.error < best.error) best = fit;
  }
  const Grid found{static_cast<float>(best.scale / book.unit), static_cast<float>(best.bias)};
  if (best.scale == 0 || !can_store(book.format, found)) return std::nullopt;
  return stored(book.format, found.scale, found.bias);
}

}  // namespace kernstamp::embedding_bag::detail
