// How a sum on the CPU is shared between threads, and what memory each needs.
#pragma once

#include "msm/schedule.h"

namespace kernstamp::msm::detail {

// Each task sums one share of the windows over one slice of the terms, a chunk at a time.
struct CpuSchedule {
  Windows windows;
  int windows_per_share;
  int windows_per_pass;
  std::size_t shares;
  std::size_t slices;
  std::size_t slice;
  std::size_t chunk;
  std::size_t pairs;  // that share an inversion
  double cost;

  [[nodiscard]] std::size_t tasks() const { return shares * slices; }
};

struct CpuTask {
  CpuScratch scratch;
  Total* total;
};

// `count` is not 0. It fails where not even a small chunk fits the plan's cap.
Result<CpuSchedule> schedule_cpu(const Engine& engine, std::size_t count, int copies);

CpuTask lay_out(core::Arena& arena, const Engine& engine, const CpuSchedule& schedule);

}  // namespace kernstamp::msm::detail
