#include "msm/schedule.h"

#include <algorithm>
#include <cmath>

#include "msm/cpu_schedule.h"
#include "msm/gpu_schedule.h"

namespace kernstamp::msm::detail {

int choose_copies(const Engine& engine, std::size_t count, std::size_t most) {
  constexpr double kWorthwhile = 0.98;
  constexpr std::size_t kMaxCopies = 64;
  // A base's position shares 32 bits with a sign, and no entry may look like padding.
  constexpr std::size_t kMaxTablePoints = kPadding / 2;
  const auto cost_of = [](const auto& schedule) {
    return schedule.ok() ? schedule->cost : HUGE_VAL;
  };
  const auto limit = static_cast<int>(std::min({most, kMaxCopies, kMaxTablePoints / count}));
  int best = 1;
  double lowest = HUGE_VAL;
  for (int copies = 1; copies <= limit; ++copies) {
    const double cost = engine.entry.gpu != nullptr ? cost_of(schedule_gpu(engine, {count, copies}))
                                                    : cost_of(schedule_cpu(engine, count, copies));
    if (cost >= kWorthwhile * lowest) continue;
    best = copies;
    lowest = cost;
  }
  return best;
}

}  // namespace kernstamp::msm::detail
