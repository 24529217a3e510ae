#include "msm/cpu_schedule.h"

#include <algorithm>
#include <cmath>

namespace kernstamp::msm::detail {
namespace {

// Costs are in field multiplications.
constexpr double kRunningSums = 27;  // for a row or a column
constexpr double kDoubling = 10;
constexpr double kVisit = 0.3;                              // to a term or a bucket
constexpr double kTaskStart = 1000;                         // waking a thread
constexpr std::size_t kPassBytes = std::size_t{256} << 10;  // half of a second-level cache

double cpu_cost(const Engine& engine, const CpuSchedule& schedule) {
  const Windows& windows = schedule.windows;
  const std::size_t buckets = std::size_t{1} << (windows.bits - 1);
  const auto entries = static_cast<double>(schedule.chunk * windows.copies);
  const auto filled = static_cast<double>(buckets) * -std::expm1(-entries / double(buckets));
  const std::size_t bytes = buckets * engine.native_bytes();
  const double misses = bytes > 64 * kPassBytes ? 1.15 : bytes > 2 * kPassBytes ? 1.03 : 1;
  const double window =
      (entries + filled) * engine.entry.cpu->addition_cost * misses +
      (entries + static_cast<double>(buckets)) * kVisit +
      static_cast<double>(slots_per_window(windows.bits) - buckets) * kRunningSums;
  const double chunk = window * schedule.windows_per_share + static_cast<double>(schedule.chunk) +
                       windows.shift * kDoubling;
  return chunk * static_cast<double>(divide_up(schedule.slice, schedule.chunk)) +
         static_cast<double>(schedule.tasks()) * kTaskStart;
}

void offer_cpu(const Engine& engine, CpuSchedule schedule, ScheduleSearch<CpuSchedule>& search) {
  schedule.chunk = schedule.slice;
  if (search.has_cheaper(cpu_cost(engine, schedule))) return;
  const std::size_t cap = engine.problem.max_workspace_bytes / schedule.tasks();
  const std::size_t window_bytes = slots_per_window(schedule.windows.bits) * engine.native_bytes();
  schedule.windows_per_pass = 1;
  schedule.pairs = kFewestPairs;
  schedule.chunk = std::min(schedule.slice, kSmallestChunk);
  const std::size_t least = measure(engine, schedule);
  if (!search.fits(least * schedule.tasks())) return;
  // What is left goes to a larger batch, to longer chunks, and then to more windows in a pass.
  const std::size_t slack = 2 * core::Arena::kAlignment;
  std::size_t room = cap - std::min(cap, least + slack);
  const CpuOps& ops = *engine.entry.cpu;
  for (; schedule.pairs < ops.most_pairs && 2 * schedule.pairs * ops.pair_bytes <= room;
       schedule.pairs *= 2) {
    room -= schedule.pairs * ops.pair_bytes;
  }
  const std::size_t longest = schedule.chunk + room / kScalarBytes;
  const std::size_t chunk = divide_up(schedule.slice, divide_up(schedule.slice, longest));
  room -= (std::max(chunk, schedule.chunk) - schedule.chunk) * kScalarBytes;
  schedule.chunk = chunk;
  const std::size_t more = std::min(room / 2, kPassBytes) / window_bytes;
  schedule.windows_per_pass =
      static_cast<int>(std::min<std::size_t>(schedule.windows_per_share, 1 + more));
  schedule.cost = cpu_cost(engine, schedule);
  search.offer(schedule);
}

}  // namespace

CpuTask lay_out(core::Arena& arena, const Engine& engine, const CpuSchedule& schedule) {
  const std::size_t slots = slots_per_window(schedule.windows.bits) * schedule.windows_per_pass;
  return {{arena.take<std::byte>(schedule.chunk * kScalarBytes),
           arena.take<std::byte>(slots * engine.native_bytes()), arena.take<std::uint8_t>(slots),
           arena.take<std::byte>(schedule.pairs * engine.entry.cpu->pair_bytes), schedule.pairs},
          arena.take<Total>(1)};
}

Result<CpuSchedule> schedule_cpu(const Engine& engine, std::size_t count, int copies) {
  ScheduleSearch<CpuSchedule> search(engine.problem.max_workspace_bytes);
  for_each_width(engine, copies, [&](const Windows& windows) {
    // Fewer threads may fit the cap, or be all that a small sum repays.
    for (std::size_t threads = engine.problem.threads; threads != 0; threads /= 2) {
      for (std::size_t shares = 1; shares <= threads; ++shares) {
        CpuSchedule schedule = {};
        schedule.windows = windows;
        schedule.windows_per_share = static_cast<int>(divide_up(windows.count, shares));
        schedule.shares = divide_up(windows.count, schedule.windows_per_share);
        schedule.slice = divide_up(count, threads / shares);
        schedule.slices = divide_up(count, schedule.slice);
        if (schedule.shares == shares) offer_cpu(engine, schedule, search);
        if (schedule.windows_per_share == 1) break;
      }
    }
  });
  return search.result();
}

}  // namespace kernstamp::msm::detail
