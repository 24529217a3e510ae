// Chooses window widths, chunks and precomputation, from a model of each machine's costs.
#pragma once

#include <cstddef>

#include "kernstamp/detail/workspace.h"
#include "msm/engine.h"

namespace kernstamp::msm::detail {

inline std::size_t divide_up(std::size_t a, std::size_t b) { return a / b + (a % b != 0 ? 1 : 0); }

// Returns the bits between one copy of a base and the next.
inline int shift_of(const Constants& curve, int copies) {
  return static_cast<int>(divide_up(curve.scalar_bits, copies));
}

// Each task sums one share of the windows over one slice of the terms, a chunk at a time.
struct CpuSchedule {
  Windows windows;
  int windows_per_share;
  int windows_per_pass;
  std::size_t shares;
  std::size_t slices;
  std::size_t slice;
  std::size_t chunk;
  double cost;

  [[nodiscard]] std::size_t tasks() const { return shares * slices; }
};

struct CpuTask {
  CpuScratch scratch;
  Total* total;
};

struct GpuSchedule {
  Windows windows;
  std::size_t chunk;
  std::size_t segment;
  std::size_t vectors;  // whose sums wait on the device together
  std::size_t sort_bytes;
  bool uploads;
  double cost;

  [[nodiscard]] std::size_t entries(std::size_t terms) const {
    return terms * windows.copies * windows.count;
  }
  [[nodiscard]] std::size_t buckets() const {
    return static_cast<std::size_t>(windows.count) << (windows.bits - 1);
  }
  [[nodiscard]] std::size_t bit_sums() const {
    return static_cast<std::size_t>(windows.count) * windows.bits;
  }
};

struct GpuScratch {
  std::byte* buckets;
  std::byte* heads;
  std::byte* sums;
  std::uint8_t* scalars;
  Entries entries;
  Entries spare;
  std::byte* sorting;
};

// Entries are numbered in 32 bits, with room for a segment past the last.
inline constexpr std::size_t kMaxEntries = std::size_t{1} << 30;

// `count` is not 0. They fail where not even a small chunk fits the plan's cap.
Result<CpuSchedule> schedule_cpu(const Engine& engine, std::size_t count, int copies);
Result<GpuSchedule> schedule_gpu(const Engine& engine, std::size_t count, int copies,
                                 std::size_t batch, bool uploads);

CpuTask lay_out(core::Arena& arena, const Engine& engine, const CpuSchedule& schedule);
GpuScratch lay_out(core::Arena& arena, const Engine& engine, const GpuSchedule& schedule);

template <class... Arguments>
std::size_t measure(const Arguments&... arguments) {
  // The limits on bases, windows and entries keep it from overflowing.
  return *core::Workspace::bytes_for([&](core::Arena& arena) { lay_out(arena, arguments...); });
}

// Returns the fewest copies, up to `most`, with which a sum over all bases is about the quickest.
int choose_copies(const Engine& engine, std::size_t count, std::size_t most);

}  // namespace kernstamp::msm::detail
