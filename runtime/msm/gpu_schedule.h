// How a sum on a GPU is cut into chunks, windows and groups, and what memory it needs.
#pragma once

#include <array>
#include <cstdint>

#include "kernstamp/detail/msm/gpu_call.h"
#include "msm/schedule.h"

namespace kernstamp::msm::detail {

struct GpuWork {
  std::size_t count;  // not 0
  int copies = 1;
  std::size_t batch = 1;
  bool uploads = false;
};

// These are the lengths of SurveyCall. They decide a sum's speed, and never its value.
using Survey = std::array<std::uint8_t, kSurveyedScalars>;

// Entries are numbered in 32 bits, with room for their padding and a segment past the last.
inline constexpr std::size_t kMaxEntries = std::size_t{1} << 30;

// Its memory has room for any scalars, whichever it was chosen for.
struct GpuSchedule {
  Windows windows;
  std::size_t chunk;
  int bin_bits;
  Grouping grouping;
  std::size_t vectors;  // whose sums wait on the device together
  bool uploads;
  int multiprocessors;
  std::size_t resident_threads;
  double cost;

  [[nodiscard]] std::size_t entries() const { return chunk * windows.copies * windows.count; }
  [[nodiscard]] std::size_t buckets() const {
    return static_cast<std::size_t>(windows.count) << (windows.bits - 1);
  }
  [[nodiscard]] std::size_t bins() const { return buckets() >> bin_bits; }
  [[nodiscard]] std::size_t counters() const { return buckets() + bins() + 4; }
  [[nodiscard]] std::size_t bit_sums() const {
    return static_cast<std::size_t>(windows.count) * windows.bits;
  }
};

// The calls lack only what differs between chunks.
struct GpuScratch {
  std::byte* sums;
  std::uint8_t* scalars;
  std::uint32_t* counters;
  SortCall sort;
  AccumulateCall accumulate;
};

// This is for scalars of full length. It fails where not even a small chunk fits the plan's cap.
Result<GpuSchedule> schedule_gpu(const Engine& engine, const GpuWork& work);
// This is for the surveyed scalars, within the bytes that the other needs.
Result<GpuSchedule> schedule_gpu(const Engine& engine, const GpuWork& work, const Survey& survey,
                                 std::size_t bytes);

GpuScratch lay_out(core::Arena& arena, const Engine& engine, const GpuSchedule& schedule);

}  // namespace kernstamp::msm::detail
