#include "msm/schedule.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "cuda/gpu.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::msm::detail {
namespace {

// A cap that leaves room for fewer terms is refused.
constexpr std::size_t kSmallestChunk = 64;
constexpr std::size_t kMaxCopies = 64;
// A base's position shares 32 bits with a sign.
constexpr std::size_t kMaxTablePoints = std::size_t{1} << 31;

// The search keeps the cheapest schedule that fits, and the least room that any asked for.
template <class Schedule>
class ScheduleSearch {
 public:
  explicit ScheduleSearch(const Engine& engine) : cap_(engine.problem.max_workspace_bytes) {}

  bool fits(std::size_t bytes) {
    least_ = std::min(least_, bytes);
    return bytes <= cap_;
  }

  [[nodiscard]] bool has_cheaper(double cost) const { return best_ && best_->cost <= cost; }

  void offer(const Schedule& schedule) {
    if (!has_cheaper(schedule.cost)) best_ = schedule;
  }

  [[nodiscard]] Result<Schedule> result() const {
    if (best_) return *best_;
    return Status(Code::invalid_argument, "it is {have}, but this call needs at least {required}",
                  cap_, least_)
        .about("max_workspace_bytes");
  }

 private:
  std::size_t cap_;
  std::size_t least_ = SIZE_MAX;
  std::optional<Schedule> best_;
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

// ---- The CPU. Costs are in field multiplications. ----

constexpr double kBatchedAddition = 7.5;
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
      (entries + filled) * kBatchedAddition * misses +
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
  schedule.chunk = std::min(schedule.slice, kSmallestChunk);
  const std::size_t least = measure(engine, schedule);
  if (!search.fits(least * schedule.tasks())) return;
  // What is left goes to longer chunks, and then to more windows in a pass.
  const std::size_t slack = 2 * core::Arena::kAlignment;
  std::size_t room = cap - std::min(cap, least + slack);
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

// ---- The GPU. Costs are in additions of a base, with the whole device at work. They come from the
// H100's rates of multiplying and copying, and there pick within 6% of the best width. ----

constexpr double kSortPass = 0.04;  // of 8 bits, for an entry
constexpr double kBucket = 3.2;     // clearing it, and two full additions
constexpr double kLaunch = 30000;   // the latency of one addition
constexpr double kLaunchesPerChunk = 22;
constexpr double kHostBit = 2500;  // a doubling and an addition on the host
// Shorter segments leave more heads to join, and longer ones a longer tail of idle processors.
constexpr std::size_t kShortestSegment = 4;
constexpr std::size_t kLongestSegment = 256;
constexpr std::size_t kVectorsTogether = 16;
// From this many terms, the upload goes in chunks so that most of it overlaps the work.
constexpr std::size_t kOverlappedTerms = std::size_t{1} << 19;
constexpr std::size_t kOverlappedChunks = 4;

double gpu_cost(const GpuSchedule& schedule, std::size_t count) {
  const Windows& windows = schedule.windows;
  const auto passes = static_cast<double>(divide_up(windows.bits, 8));
  const auto chunks = static_cast<double>(divide_up(count, schedule.chunk));
  return static_cast<double>(schedule.entries(count)) * (1 + kSortPass * passes) +
         static_cast<double>(schedule.buckets()) * kBucket +
         (chunks * kLaunchesPerChunk + windows.bits) * kLaunch + windows.shift * kHostBit;
}

// Sets what follows from the length of a chunk.
Status fit_to_chunk(const Engine& engine, GpuSchedule& schedule) {
  core::Driver& driver = (*core::Gpu::of(engine.context))->driver();
  const std::size_t resident = static_cast<std::size_t>(engine.entry.gpu->resident_threads) *
                               driver.properties().multiprocessors;
  const std::size_t entries = schedule.entries(schedule.chunk);
  // Segments fill whole waves of resident threads.
  const std::size_t threads = divide_up(entries, resident * kLongestSegment) * resident;
  schedule.segment = std::max(kShortestSegment, divide_up(entries, threads));
  const auto count = static_cast<std::uint32_t>(entries);
  return driver.call("measuring a sort", [&] {
    return core::measure_sort(count, schedule.windows.bits, schedule.sort_bytes);
  });
}

Status offer_gpu(const Engine& engine, GpuSchedule schedule, std::size_t count,
                 ScheduleSearch<GpuSchedule>& search) {
  const std::size_t smallest = std::min(count, kSmallestChunk);
  std::size_t chunks =
      std::max(divide_up(count, kMaxEntries / schedule.entries(1)),
               schedule.uploads && count >= kOverlappedTerms ? kOverlappedChunks : 1);
  for (; schedule.chunk != smallest; chunks += divide_up(chunks, 8)) {
    schedule.chunk = std::max(divide_up(count, chunks), smallest);
    schedule.cost = gpu_cost(schedule, count);
    if (search.has_cheaper(schedule.cost)) break;
    KERNSTAMP_TRY(fit_to_chunk(engine, schedule));
    if (!search.fits(measure(engine, schedule))) continue;
    search.offer(schedule);
    break;
  }
  return {};
}

}  // namespace

CpuTask lay_out(core::Arena& arena, const Engine& engine, const CpuSchedule& schedule) {
  const std::size_t slots = slots_per_window(schedule.windows.bits) * schedule.windows_per_pass;
  const std::size_t pair_words = kPairElements * engine.curve().limbs + kPairWords;
  return {{arena.take<std::byte>(schedule.chunk * kScalarBytes),
           arena.take<std::byte>(slots * engine.native_bytes()), arena.take<std::uint8_t>(slots),
           arena.take<std::uint64_t>(kBatch * pair_words)},
          arena.take<Total>(1)};
}

GpuScratch lay_out(core::Arena& arena, const Engine& engine, const GpuSchedule& schedule) {
  const std::size_t entries = schedule.entries(schedule.chunk);
  const auto points = [&](std::size_t count) {
    return arena.take<std::byte>(count * 4 * engine.element_bytes());
  };
  const auto words = [&] { return arena.take<std::uint32_t>(entries); };
  return {points(schedule.buckets()),
          points(divide_up(entries, schedule.segment)),
          points(schedule.vectors * schedule.bit_sums()),
          arena.take<std::uint8_t>(schedule.uploads ? schedule.chunk * kScalarBytes : 0),
          {words(), words()},
          {words(), words()},
          arena.take<std::byte>(schedule.sort_bytes)};
}

Result<CpuSchedule> schedule_cpu(const Engine& engine, std::size_t count, int copies) {
  ScheduleSearch<CpuSchedule> search(engine);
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

Result<GpuSchedule> schedule_gpu(const Engine& engine, std::size_t count, int copies,
                                 std::size_t batch, bool uploads) {
  ScheduleSearch<GpuSchedule> search(engine);
  Status status;
  for_each_width(engine, copies, [&](const Windows& windows) {
    GpuSchedule schedule = {};
    schedule.windows = windows;
    schedule.vectors = std::min(batch, kVectorsTogether);
    schedule.uploads = uploads;
    if (status.ok()) status = offer_gpu(engine, schedule, count, search);
  });
  KERNSTAMP_TRY(status);
  return search.result();
}

int choose_copies(const Engine& engine, std::size_t count, std::size_t most) {
  constexpr double kWorthwhile = 0.98;
  const auto cost_of = [](const auto& schedule) {
    return schedule.ok() ? schedule->cost : HUGE_VAL;
  };
  const auto limit = static_cast<int>(std::min({most, kMaxCopies, kMaxTablePoints / count}));
  int best = 1;
  double lowest = HUGE_VAL;
  for (int copies = 1; copies <= limit; ++copies) {
    const double cost = engine.entry.gpu != nullptr
                            ? cost_of(schedule_gpu(engine, count, copies, 1, false))
                            : cost_of(schedule_cpu(engine, count, copies));
    if (cost >= kWorthwhile * lowest) continue;
    best = copies;
    lowest = cost;
  }
  return best;
}

}  // namespace kernstamp::msm::detail
