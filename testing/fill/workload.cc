// The tuner times one value over one range, again and again. It verifies the other forms too.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <array>

#include "kernstamp/fill.h"

namespace kernstamp::family {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{256} << 20;  // past any cache
constexpr std::size_t kUntimedElements = 50'000;

template <class Integer>
void verify_other_forms(Job& job, std::size_t count) {
  const auto plan = [&](const Options& with) { return fill::plan<Integer>(job.context(), with); };
  const std::vector<Integer> values = job.random<Integer>(2);

  const std::size_t pitch = count + 3;
  job.verify(plan, fill::Pitched<Integer>{job.in_place(job.random<Integer>(3 * pitch)), values[0],
                                          3, count, pitch});

  const View<Integer> out = job.in_place(job.random<Integer>(2 * pitch));
  job.verify(plan, std::array{fill::Args<Integer>{out.slice(1, count), values[0]},
                              fill::Args<Integer>{out.slice(pitch), values[1]}});

  const std::size_t length = sizeof(Integer) == 1 ? std::min<std::size_t>(count, 250) : count;
  job.verify(plan, fill::Sequence<Integer>{.out = job.output<Integer>(length), .first = 5});
}

template <class Integer>
void measure(Job& job) {
  constexpr std::size_t kBytes = sizeof(Integer);
  using Element = std::array<std::uint8_t, kBytes>;
  if (job.number("bits") != 8 * kBytes) return;
  const std::size_t count = std::min(job.sizes({.batch = 1 << 18}).batch, kMaxBytes / kBytes);
  fill::Args<Element> args = {.out = job.output<Element>(count)};
  std::ranges::copy(job.random<std::uint8_t>(kBytes), args.value.begin());
  job.measure([&](const Options& options) { return fill::plan<Element>(job.context(), options); },
              args);
  verify_other_forms<Integer>(job, std::min(count, kUntimedElements));
}

}  // namespace

void workload(Job& job) {
  for (const auto width : {measure<std::uint8_t>, measure<std::uint16_t>, measure<std::uint32_t>,
                           measure<std::uint64_t>, measure<__uint128_t>})
    width(job);
}

}  // namespace kernstamp::family
