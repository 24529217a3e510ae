// The error has many local minima. So the search starts from many ranges, and fits a line through
// each one's codes by least squares. The best few then alternate between codes and line, as in
// Lloyd's algorithm.
#include "embedding_bag/quantizer/search.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/interrupt.h"
#include "embedding_bag/quantizer/coders.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kCuts = 10;    // of each end of the range, where there is a bias
constexpr int kScales = 32;  // where there is none
constexpr std::size_t kKept = 4;
constexpr int kRefits = 6;
constexpr std::size_t kSummed = 512;  // Floats add up so many terms before a double takes over.

struct Fit {
  double scale = 0;  // of the codes' own values, whatever the Codebook's unit
  double bias = 0;
  double error = INFINITY;
};

// The sums are of residuals in steps of the grid. Those of the values themselves would cancel.
template <class Coder>
Fit refit(const Codebook& book, const Coder& coder, Floats block, Fit from) {
  const bool has_bias = book.format.bias != Real::none;
  const float middle = has_bias ? (book.lowest + book.highest) / 2 : 0;
  const Quad bias = splat(static_cast<float>(from.bias));
  const Quad factor = splat(static_cast<float>(1 / from.scale));
  double sum_q = 0, sum_r = 0, sum_qq = 0, sum_qr = 0, sum_rr = 0;
  for (std::size_t at = 0; at < block.size();) {
    Quad qs{}, rs{}, qq{}, qr{}, rr{};
    const auto add = [&](Quad x, QuadBits present) {
      const Quad exact = (x - bias) * factor, value = coder.nearest(exact);
      const auto q = Quad(QuadBits(value - middle) & present);
      const auto r = Quad(QuadBits(exact - value) & present);
      qs += q, rs += r, qq += q * q, qr += q * r, rr += r * r;
    };
    const std::size_t end = std::min(block.size(), at + kSummed);
    for (; at + 4 <= end; at += 4) add(quad_at(block.data() + at), ~QuadBits{});
    if (at < end) add(tail_of(block, at), QuadBits{0, 1, 2, 3} < static_cast<int>(end - at));
    at = end;
    sum_q += sum_of(qs), sum_r += sum_of(rs);
    sum_qq += sum_of(qq), sum_qr += sum_of(qr), sum_rr += sum_of(rr);
  }
  const double share = has_bias ? 1.0 / static_cast<double>(block.size()) : 0;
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
    const bool is_even = format.meaning == Meaning::integer;
    const double first = is_even ? 1 - 2 * most_cut - 0.02 : 0.7, last = is_even ? 1.1 : 1.9;
    const double step = (format.bits == 8 && is_even ? 1.05 - first : last - first) / kScales;
    for (int i = 0; i <= kScales; ++i) start(usual.scale * (first + step * i), 0);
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

Grid search_grid(const Codebook& book, Floats block, Extremes extremes, Grid usual) {
  const Fit found = with_coder(book, Rounding::nearest, usual, [&](const auto& coder) {
    std::array<Fit, kKept> best;
    for_each_start(book, extremes, usual, [&](double scale, double bias) {
      if (block.size() > kSummed * kSummed && kernstamp::detail::interrupted()) return;
      const Fit fit = refit(book, coder, block, {scale, bias});
      Fit& worst = *std::ranges::max_element(best, {}, &Fit::error);
      if (fit.error < worst.error) worst = fit;
    });
    for (Fit& fit : best) {
      for (int turn = 0; turn < kRefits; ++turn) {
        const Fit next = refit(book, coder, block, fit);
        if (!(next.error < fit.error)) break;
        fit = next;
      }
    }
    return *std::ranges::min_element(best, {}, &Fit::error);
  });
  return book.stored(found.scale / book.unit, found.bias);
}

}  // namespace kernstamp::embedding_bag::detail
