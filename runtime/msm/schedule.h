// The CPU and the GPU each choose window widths and chunks from a model of their costs. They share
// this search.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "kernstamp/detail/workspace.h"
#include "msm/engine.h"

namespace kernstamp::msm::detail {

// A cap that leaves room for fewer terms is refused.
inline constexpr std::size_t kSmallestChunk = 64;

inline std::size_t divide_up(std::size_t a, std::size_t b) { return a / b + (a % b != 0 ? 1 : 0); }

// Returns the bits between one copy of a base and the next.
inline int shift_of(const Constants& curve, int copies) {
  return static_cast<int>(divide_up(curve.scalar_bits, copies));
}

// The search keeps the cheapest schedule that fits, and the least room that any asked for.
template <class Schedule>
class ScheduleSearch {
 public:
  explicit ScheduleSearch(std::size_t cap) : cap_(cap) {}

  bool fits(std::size_t bytes) {
    least_ = std::min(least_, bytes);
    return bytes <= cap_;
  }

  [[nodiscard]] bool has_cheaper(double cost) const { return lowest_ <= cost; }

  void offer(const Schedule& schedule) {
    if (has_cheaper(schedule.cost)) return;
    best_ = schedule;
    lowest_ = schedule.cost;
  }

  [[nodiscard]] Result<Schedule> result() const {
    if (lowest_ != HUGE_VAL) return best_;
    return Status(Code::invalid_argument, "it is {have}, but this call needs at least {required}",
                  cap_, least_)
        .about("max_workspace_bytes");
  }

 private:
  std::size_t cap_;
  std::size_t least_ = SIZE_MAX;
  double lowest_ = HUGE_VAL;
  Schedule best_ = {};
};

// Calls `body` with the forced width, or with the narrowest that gives each number of windows.
template <class Body>
void for_each_width(const Engine& engine, int copies, const Body& body) {
  const int shift = shift_of(engine.curve(), copies);
  const auto windows_of = [&](int bits) {
    return Windows{copies, shift, bits, static_cast<int>(divide_up(shift, bits))};
  };
  if (engine.problem.window_bits != 0)
    return body(windows_of(std::min(engine.problem.window_bits, shift)));
  for (int bits = std::min(kMaxWindowBits, shift); bits >= 2; --bits) {
    if (windows_of(bits).count != windows_of(bits - 1).count) body(windows_of(bits));
  }
}

// Each kind of schedule has a lay_out(arena, engine, schedule).
template <class Schedule>
std::size_t measure(const Engine& engine, const Schedule& schedule) {
  // The limits on bases, windows and entries keep it from overflowing.
  return *core::Workspace::bytes_for([&](core::Arena& arena) { lay_out(arena, engine, schedule); });
}

// Returns the fewest copies, up to `most`, with which a sum over all bases is about the quickest.
int choose_copies(const Engine& engine, std::size_t count, std::size_t most);

}  // namespace kernstamp::msm::detail
