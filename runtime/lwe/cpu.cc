#include "lwe/cpu.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/team.h"
#include "kernstamp/lwe.h"

namespace kernstamp::lwe::detail {
namespace {

namespace core = kernstamp::detail;

constexpr std::int64_t kProductsInSlice = std::int64_t{1} << 31;  // for each thread
constexpr std::int64_t kCopyProducts = 32;  // A word takes about so long to reach fresh memory.
constexpr std::int64_t kBlock = 256;        // A kernel reads the key once for so many ciphertexts.
constexpr std::int64_t kLeastRange = 128;   // Fewer columns would not repay making the digits.
constexpr std::int64_t kRangeStep = 64;     // This is a whole number of every kernel's panels.

// Fewer products do not repay a thread. A small copy's words are often in the caller's cache.
constexpr std::int64_t kLeastKeyswitchTask = std::int64_t{1} << 18;
constexpr std::int64_t kLeastCopyTask = std::int64_t{1} << 24;

std::int64_t products_for_one(const Call& call) {
  const Shape& shape = call.shape;
  const std::int64_t rows = call.key != nullptr ? shape.input_dimension * shape.levels : 0;
  return rows * (shape.output_dimension + 1) + (shape.input_dimension + 1) * kCopyProducts;
}

void run_task(const CpuEntry& entry, Call call, Split split, int task) {
  const int group = task / split.ranges;
  const std::int64_t before = call.count * group / split.groups;
  call.first += before;
  call.count = call.count * (group + 1) / split.groups - before;
  if (call.key == nullptr) return entry.expand(call);

  const std::int64_t columns = call.shape.output_dimension + 1;
  const auto start = [&](int range) {
    const std::int64_t steps = (columns * range / split.ranges + kRangeStep / 2) / kRangeStep;
    return static_cast<int>(range == split.ranges ? columns : steps * kRangeStep);
  };
  const int range = task % split.ranges;
  entry.keyswitch(call, {start(range), start(range + 1) - start(range)});
}

}  // namespace

// Each group reads the key again, and each range makes the digits again. The key costs more, until
// the groups are so large that they would read it several times anyway.
Split split_of(const Call& call, int threads) noexcept {
  const std::int64_t least = call.key != nullptr ? kLeastKeyswitchTask : kLeastCopyTask;
  const auto capped = [](std::int64_t factor) { return std::min(factor, kProductsInSlice); };
  const std::int64_t repaid = capped(call.count) * capped(products_for_one(call)) / least;
  const auto tasks = std::clamp<std::int64_t>(repaid, 1, threads);
  const std::int64_t most_ranges =
      call.key != nullptr ? (call.shape.output_dimension + 1) / kLeastRange : 1;
  Split best;
  for (std::int64_t groups = 1; groups <= std::min(tasks, call.count); ++groups) {
    const std::int64_t ranges = std::max<std::int64_t>(1, std::min(tasks / groups, most_ranges));
    const std::int64_t gain = groups * ranges - std::int64_t{best.groups} * best.ranges;
    if (gain > 0 || (gain == 0 && call.count / groups >= kBlock)) {
      best = {static_cast<int>(groups), static_cast<int>(ranges)};
    }
  }
  return best;
}

Status check_threads(int threads) noexcept {
  return core::check_team("threads", threads, kMaxThreads);
}

// Work in place is interrupted only between slices, so that no ciphertext is left half made.
Status run_on_cpu(const CpuEntry& entry, Call call, int threads) noexcept {
  const int team = core::team_size(threads);
  std::int64_t slice = 1 + team * kProductsInSlice / products_for_one(call);
  if (call.key != nullptr && !call.add) {
    call.interrupted = core::interrupted;
    slice = call.count;
  }
  for (const std::int64_t end = call.first + call.count; call.first < end; call.first += slice) {
    call.count = std::min(slice, end - call.first);
    const Split split = split_of(call, team);
    const int tasks = split.groups * split.ranges;
    std::atomic<int> next = 0;
    core::run_team(tasks > 1 ? threads : 1, [&] {
      for (int task = next++; task < tasks; task = next++) run_task(entry, call, split, task);
    });
    if (core::interrupted()) break;
  }
  return core::unless_interrupted();
}

}  // namespace kernstamp::lwe::detail
