// What the tuner times: one value over one range, again and again.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <array>

#include "kernstamp/fill.h"

namespace kernstamp::family {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{256} << 20;  // past any cache

template <std::size_t kBytes>
void measure(Job& job) {
  using Element = std::array<std::uint8_t, kBytes>;
  if (job.number("bits") != 8 * kBytes) return;
  const std::size_t count = std::min(job.sizes({.batch = 1 << 18}).batch, kMaxBytes / kBytes);
  fill::Args<Element> args = {.out = job.output<Element>(count)};
  std::ranges::copy(job.random<std::uint8_t>(kBytes), args.value.begin());
  job.measure([&](const Options& options) { return fill::plan<Element>(job.context(), options); },
              args);
}

}  // namespace

void workload(Job& job) {
  for (const auto width : {measure<1>, measure<2>, measure<4>, measure<8>, measure<16>}) width(job);
}

}  // namespace kernstamp::family
