// What a plan passes to a curve's GPU kernels. Kernels include this, so it is plain data.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/fault.h"
#include "kernstamp/detail/msm/call.h"

namespace kernstamp::msm::detail {

inline constexpr int kGpuBlockThreads = 128;

// ---- The survey, from which a call chooses its windows ----

inline constexpr std::size_t kSurveyedScalars = 512;

// Scalar i of vector v is at v * pitch + i.
struct SurveyCall {
  const std::uint8_t* scalars;
  bool on_host;  // and so are the lengths
  ScalarForm form;
  std::size_t vectors;
  std::size_t pitch;
  std::size_t count;
  std::uint8_t* lengths;  // the bits of min(s, r - s), for kSurveyedScalars of the scalars
};

// ---- The sort ----

// Each digit that is not zero makes an entry: the base's position, above the digit's sign. A
// bucket's entries lie together, and are padded to whole groups of 2^levels.
struct Entries {
  std::uint32_t* entries;
  std::uint32_t* buckets;  // one for each group
  std::uint32_t* ends;     // of each bucket that has entries, before its padding
  std::uint32_t* count;    // with the padding. Only the device knows it.
  int levels;
};
inline constexpr std::uint32_t kPadding = UINT32_MAX;

// Shared memory limits the destinations of each pass of the sort.
inline constexpr std::uint32_t kMostBinsPerWindow = 1U << 10;
inline constexpr std::uint32_t kMostBucketsPerBin = 1U << 11;

// A block of the second pass takes up to kTileEntries of one bin.
inline constexpr std::uint32_t kTileEntries = 7680;
struct Tile {
  std::uint32_t bin;
  std::uint32_t start;
  std::uint32_t count;
};

// All that `counters` points to begins as zeros, and so do `sorted.ends` and `sorted.count`.
struct SortCall {
  struct Counters {
    std::uint32_t* binned;  // one number
    std::uint32_t* tiles;   // one number
    std::uint32_t* bins;
  };

  Terms terms;
  Windows windows;
  int bin_bits;  // The first pass sorts into bins of 2^bin_bits buckets, and the second sorts each.
  int multiprocessors;
  Counters counters;
  Tile* tiles;
  std::uint32_t* binned_entries;
  std::uint16_t* binned_buckets;  // within the bin
  Entries sorted;
};

// ---- The sums ----

// A group is summed in affine coordinates, by `levels` rounds of additions in pairs. A thread does
// that for `batch` groups at once, with one inversion a round.
struct AccumulateCall {
  const void* bases;
  Entries sorted;
  std::uint32_t threads;  // whole blocks
  std::uint32_t rounds;   // of segments
  std::uint32_t batch;
  std::uint32_t* taken;  // counts the segments past the first round, from 0
  bool fresh;            // every bucket is still empty
  void* buckets;
  void* heads;  // a point for each segment
  void* pairs;  // a field element for each entry of each thread's batch
};

// Shorter segments would leave more heads to join than they save additions.
inline constexpr std::uint32_t kShortestSegment = 4;

// Each returns a cudaError_t.
struct GpuOps {
  using Launch = kernstamp::detail::Launch;

  int resident_threads;  // of `accumulate`, on one multiprocessor
  int (*survey)(const SurveyCall& call, const Launch&);
  int (*sort)(const SortCall& call, const Launch&);
  int (*accumulate)(const AccumulateCall& call, const Launch&);
  // Leaves `bits` points for each window: the sum of all its buckets, then for each bit of a
  // bucket's position, the sum of those that have it set. Spoils the buckets.
  int (*reduce)(void* buckets, const Windows& windows, void* sums, const Launch&);
  int (*shift)(const void* from, void* to, std::size_t count, int bits, const Launch&);
};

}  // namespace kernstamp::msm::detail
