#include "msm/gpu_schedule.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "cuda/gpu.h"

namespace kernstamp::msm::detail {
namespace {

// Costs are in additions of a base to a bucket, with the whole device at work. They were measured
// on an H200.
constexpr double kSort = 0.1;        // for an entry
constexpr double kWideSort = 0.025;  // more for each bit above kNarrowBits
constexpr int kNarrowBits = 17;
constexpr double kAffineAddition = 0.72;
constexpr double kInversion = 3.3;
constexpr double kFirstPass = 18;         // for each thread, while no block has much to multiply
constexpr double kBucketVisit = 0.6;      // to clear it and to find it empty
constexpr double kBucketAdditions = 2.8;  // two of them
// A warp adds if any of its lanes does, so an empty bucket among full ones costs as much.
constexpr double kBucketsPerFilled = 8;
constexpr double kLaunch = 30000;  // the latency of one addition
constexpr double kLaunchesPerChunk = 22;
constexpr double kHostBit = 2500;  // a doubling and an addition on the host

constexpr std::size_t kVectorsTogether = 16;
// From this many terms, the upload goes in chunks so that most of it overlaps the work.
constexpr std::size_t kOverlappedTerms = std::size_t{1} << 19;
constexpr std::size_t kOverlappedChunks = 4;
constexpr int kMostLevels = 4;
// The entries of a thread's batch. More would save little, and fewer not repay an inversion.
constexpr std::size_t kLargestBatch = 1024;
constexpr std::size_t kSmallestBatch = 64;
// With this many entries a thread repays three rounds of segments, and with twice as many four.
// Two rounds would balance nothing.
constexpr double kThreeRounds = 800;

// This share of the scalars has this length.
struct Length {
  int bits;
  double share;
};

struct Load {
  double entries = 0;
  double filled = 0;  // buckets
};

// A digit reads the bit below its window, so a scalar reaches the window that begins at its length.
Load load_of(const Windows& windows, std::size_t count, const std::vector<Length>& lengths) {
  Load load;
  for (int window = 0; window < windows.count; ++window) {
    const int start = window * windows.bits;
    const auto buckets =
        static_cast<double>(1 << (std::min(windows.bits, windows.shift - start) - 1));
    double filled = 0;
    for (const Length& length : lengths) {
      if (length.bits < start) break;
      const int above = length.bits - start;
      const int copies = std::min(windows.copies, above / windows.shift + 1);
      const double entries = length.share * static_cast<double>(count * copies);
      load.entries += entries;
      filled += std::min(entries, above < windows.bits ? 1 << above : buckets);
    }
    load.filled += std::min(filled, buckets);
  }
  return load;
}

// The two passes of the sort share a bucket's bits about evenly. A block counts all windows' bins
// at once, so the widest windows need larger bins.
int bin_bits_of(int window_bits) {
  const int half = (window_bits + (window_bits > 20 ? 1 : 0)) / 2;
  return std::min(window_bits - 1, std::max(8, half));
}

std::size_t groups_of(const GpuSchedule& schedule) {
  const std::size_t padding = (std::size_t{1} << schedule.grouping.levels) - 1;
  const std::size_t filled = std::min(schedule.entries(), schedule.buckets());
  return (schedule.entries() + filled * padding) >> schedule.grouping.levels;
}

std::size_t threads_of(const GpuSchedule& schedule) {
  const std::size_t blocks = divide_up(groups_of(schedule), kShortestSegment * kGpuBlockThreads);
  return std::min(blocks * kGpuBlockThreads, schedule.resident_threads);
}

double cost_of(const GpuSchedule& schedule, std::size_t count, const Load& load) {
  const auto chunks = static_cast<double>(divide_up(count, schedule.chunk));
  const auto buckets = static_cast<double>(schedule.buckets());
  const double group = 1 << schedule.grouping.levels;
  const double runs = std::min(load.entries, load.filled * chunks);
  const double groups = std::max(runs, (load.entries + runs * (group - 1) / 2) / group);
  const int levels = schedule.grouping.levels;
  const double threads = chunks * static_cast<double>(schedule.resident_threads);
  const double batches =
      groups / static_cast<double>(schedule.grouping.batch) + threads * schedule.grouping.rounds;
  const double affine = levels == 0 ? 0 : batches * levels * kInversion + threads * kFirstPass;
  const double sort = kSort + kWideSort * std::max(0, schedule.windows.bits - kNarrowBits);
  return load.entries * sort + groups * (1 + (group - 1) * kAffineAddition) + affine +
         buckets * kBucketVisit +
         std::min(buckets, load.filled * kBucketsPerFilled) * kBucketAdditions +
         (chunks * kLaunchesPerChunk + schedule.windows.bits) * kLaunch +
         schedule.windows.shift * kHostBit;
}

// Offers the fewest chunks that fit, from as many as the schedule has.
void offer(const Engine& engine, GpuSchedule schedule, std::size_t count, const Load& load,
           ScheduleSearch<GpuSchedule>& search) {
  const std::size_t smallest = std::min(count, kSmallestChunk);
  GpuSchedule least = schedule;
  least.chunk = smallest;
  if (!search.fits(measure(engine, least))) return;
  for (std::size_t chunks = divide_up(count, schedule.chunk); !search.has_cheaper(schedule.cost);) {
    if (search.fits(measure(engine, schedule))) return search.offer(schedule);
    chunks += divide_up(chunks, 8);
    schedule.chunk = std::max(divide_up(count, chunks), smallest);
    schedule.cost = cost_of(schedule, count, load);
  }
}

// Calls `body` with each grouping that could suit threads with this many entries.
template <class Body>
void for_each_grouping(const Engine& engine, double thread_entries, const Body& body) {
  if (engine.grouping) return body(*engine.grouping);
  body({0, 1});
  if (thread_entries < kSmallestBatch) return;
  const int rounds = thread_entries < kThreeRounds ? 1 : thread_entries < 2 * kThreeRounds ? 3 : 4;
  for (int levels = 2; levels <= kMostLevels; ++levels) {
    for (std::size_t entries = kLargestBatch; entries >= kSmallestBatch; entries /= 2) {
      body({levels, entries >> levels, rounds});
    }
  }
}

// The lengths are in falling order.
Result<GpuSchedule> cheapest(const Engine& engine, const GpuWork& work,
                             const std::vector<Length>& lengths, std::size_t cap) {
  GpuSchedule schedule = {};
  schedule.vectors = std::min(work.batch, kVectorsTogether);
  schedule.uploads = work.uploads;
  schedule.multiprocessors =
      (*core::Gpu::of(engine.context))->driver().properties().multiprocessors;
  schedule.resident_threads =
      static_cast<std::size_t>(engine.entry.gpu->resident_threads) * schedule.multiprocessors;
  const std::size_t fewest = work.uploads && work.count >= kOverlappedTerms ? kOverlappedChunks : 1;

  std::vector<std::pair<GpuSchedule, Load>> candidates;
  for_each_width(engine, work.copies, [&](const Windows& windows) {
    const Load load = load_of(windows, work.count, lengths);
    const std::size_t digits = std::size_t{1} * windows.copies * windows.count;
    const std::size_t chunks = std::max(divide_up(work.count, kMaxEntries / digits), fewest);
    schedule.windows = windows;
    schedule.bin_bits = bin_bits_of(windows.bits);
    schedule.chunk = divide_up(work.count, chunks);
    const double threads = static_cast<double>(chunks * schedule.resident_threads);
    for_each_grouping(engine, load.entries / threads, [&](const Grouping& grouping) {
      schedule.grouping = grouping;
      schedule.cost = cost_of(schedule, work.count, load);
      candidates.emplace_back(schedule, load);
    });
  });
  // More chunks only cost more. So once the cheapest fits, no other needs to be measured.
  const auto cost = [](const auto& candidate) { return candidate.first.cost; };
  std::iter_swap(candidates.begin(), std::ranges::min_element(candidates, {}, cost));
  ScheduleSearch<GpuSchedule> search(cap);
  for (const auto& [candidate, load] : candidates) {
    if (!search.has_cheaper(candidate.cost)) offer(engine, candidate, work.count, load, search);
  }
  return search.result();
}

}  // namespace

Result<GpuSchedule> schedule_gpu(const Engine& engine, const GpuWork& work) {
  return cheapest(engine, work, {{engine.curve().scalar_bits - 1, 1}},
                  engine.problem.max_workspace_bytes);
}

Result<GpuSchedule> schedule_gpu(const Engine& engine, const GpuWork& work, const Survey& survey,
                                 std::size_t bytes) {
  std::array<int, UINT8_MAX + 1> counts = {};
  for (const std::uint8_t bits : survey) ++counts[bits];
  std::vector<Length> lengths;
  for (int bits = UINT8_MAX; bits > 0; --bits) {
    if (counts[bits] != 0) lengths.push_back({bits, counts[bits] / double{kSurveyedScalars}});
  }
  return cheapest(engine, work, lengths, bytes);
}

GpuScratch lay_out(core::Arena& arena, const Engine& engine, const GpuSchedule& schedule) {
  const auto points = [&](std::size_t count) {
    return arena.take<std::byte>(count * 4 * engine.element_bytes());
  };
  const std::size_t entries = schedule.entries();
  const std::size_t groups = groups_of(schedule);
  const std::size_t threads = threads_of(schedule);
  const std::size_t longest =
      divide_up(groups, schedule.grouping.rounds > 1 ? 2 * threads : threads);
  const std::size_t batch = std::min(schedule.grouping.batch, longest);
  const std::size_t pending =
      schedule.grouping.levels == 0 ? 0 : threads * batch << schedule.grouping.levels;

  GpuScratch scratch = {};
  scratch.sums = points(schedule.vectors * schedule.bit_sums());
  scratch.scalars = arena.take<std::uint8_t>(schedule.uploads ? schedule.chunk * kScalarBytes : 0);
  scratch.counters = arena.take<std::uint32_t>(schedule.counters());
  SortCall& sort = scratch.sort;
  sort.windows = schedule.windows;
  sort.bin_bits = schedule.bin_bits;
  sort.multiprocessors = schedule.multiprocessors;
  sort.tiles = arena.take<Tile>(entries / kTileEntries + std::min(entries, schedule.bins()));
  sort.sorted.entries = arena.take<std::uint32_t>(groups << schedule.grouping.levels);
  sort.sorted.buckets = arena.take<std::uint32_t>(groups);
  sort.sorted.levels = schedule.grouping.levels;
  // The bins are spent before the additions begin, so the two share their memory.
  constexpr std::size_t kBinnedBytes = sizeof(std::uint32_t) + sizeof(std::uint16_t);
  std::byte* const shared =
      arena.take<std::byte>(std::max(entries * kBinnedBytes, pending * engine.element_bytes()));
  AccumulateCall& accumulate = scratch.accumulate;
  accumulate.threads = static_cast<std::uint32_t>(threads);
  accumulate.rounds = schedule.grouping.rounds;
  accumulate.batch = static_cast<std::uint32_t>(batch);
  accumulate.buckets = points(schedule.buckets());
  accumulate.heads = points(threads * accumulate.rounds);
  accumulate.pairs = shared;
  if (shared == nullptr) return scratch;  // The arena only measures.
  sort.binned_entries = reinterpret_cast<std::uint32_t*>(shared);
  sort.binned_buckets = reinterpret_cast<std::uint16_t*>(sort.binned_entries + entries);
  std::uint32_t* const bins = scratch.counters + 4;
  sort.counters = {scratch.counters + 1, scratch.counters + 2, bins};
  sort.sorted.count = scratch.counters;
  sort.sorted.ends = bins + schedule.bins();
  accumulate.sorted = sort.sorted;
  accumulate.taken = scratch.counters + 3;
  return scratch;
}

}  // namespace kernstamp::msm::detail
