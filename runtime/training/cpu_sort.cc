// Sorts a batch by row on the CPU. A thread takes a whole table, whose entries then stay in its
// cache.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>

#include "core/team.h"
#include "embedding_bag/threads.h"
#include "training/cpu.h"
#include "training/cpu_bags.h"

namespace kernstamp::training::detail {
namespace {

constexpr std::size_t kShortestRadixSort = 48;
constexpr std::int64_t kFewestForThreads = 8192;

struct Parts {
  std::int64_t* feature_starts;  // one more than there are features
  std::int64_t* table_starts;
  SortedTable* tables;
  std::uint64_t* entries;
  std::uint64_t* spare;
  Scaled* scaled;
};

Parts lay_out(core::Arena& arena, const Layout& layout, std::size_t entries) {
  const std::size_t tables = layout.problem.tables.size();
  return {arena.take<std::int64_t>(layout.features.size() + 1),
          arena.take<std::int64_t>(tables),
          arena.take<SortedTable>(tables + 1),
          arena.take<std::uint64_t>(entries),
          arena.take<std::uint64_t>(entries),
          arena.take<Scaled>(entries)};
}

// Sorts stably on the `bits` above the low 32, and returns the array that has the result.
std::uint64_t* sort_by_row(std::span<std::uint64_t> entries, std::uint64_t* spare, int bits) {
  if (entries.size() < kShortestRadixSort) {
    std::ranges::sort(entries);
    return entries.data();
  }
  constexpr int kMostDigitBits = 11;
  const int most = std::min(kMostDigitBits, static_cast<int>(std::bit_width(entries.size())));
  const int passes = (bits + most - 1) / most;
  const int digit_bits = passes == 0 ? 0 : (bits + passes - 1) / passes;
  const std::uint64_t mask = (1U << digit_bits) - 1;
  std::array<std::uint32_t, 1 << kMostDigitBits> places;
  for (int shift = 32; shift < 32 + bits; shift += digit_bits) {
    std::fill_n(places.begin(), mask + 1, 0);
    for (const std::uint64_t entry : entries) ++places[entry >> shift & mask];
    std::exclusive_scan(places.begin(), places.begin() + mask + 1, places.begin(), 0U);
    for (const std::uint64_t entry : entries) spare[places[entry >> shift & mask]++] = entry;
    entries = {std::exchange(spare, entries.data()), entries.size()};
  }
  return entries.data();
}

// Returns the number of runs. `starts` has room for two numbers an entry.
std::uint32_t find_runs(std::span<const std::uint64_t> entries, std::uint32_t* starts) {
  std::uint32_t runs = 0;
  std::uint64_t previous = UINT64_MAX;
  for (std::uint32_t i = 0; i < entries.size(); ++i) {
    starts[runs] = i;
    runs += std::exchange(previous, entries[i] >> 32) != entries[i] >> 32 ? 1 : 0;
  }
  starts[runs] = static_cast<std::uint32_t>(entries.size());
  return runs;
}

class Sorter {
 public:
  Sorter(const Layout& layout, const BagsCall& call, const Parts& parts)
      : layout_(layout), call_(call), parts_(parts), has_scales_(layout.needs_scales(call)) {}

  // Finds where each feature's entries begin, and where each table's will.
  [[nodiscard]] bool divide() const {
    if (!forward::starts_soundly(call_.bags)) return false;
    Cursor at{0, 0};
    parts_.feature_starts[0] = 0;
    for (std::uint32_t number = 0; number < call_.feature_count; ++number) {
      const Cursor next =
          call_.samples == 0 ? at : cursor_before(call_, at, at.bag + call_.samples);
      if (next.position < at.position || next.position > call_.bags.index_count) return false;
      parts_.feature_starts[number + 1] = (at = next).position;
    }
    std::int64_t start = 0;
    for (std::size_t table = 0; table < layout_.features_of.size(); ++table) {
      parts_.table_starts[table] = start;
      for (const std::uint32_t number : layout_.features_of[table]) {
        start += parts_.feature_starts[number + 1] - parts_.feature_starts[number];
      }
    }
    return at.position == call_.bags.index_count;
  }

  [[nodiscard]] bool sort(std::size_t table) const {
    std::uint64_t* const entries = parts_.entries + parts_.table_starts[table];
    std::uint64_t* const spare = parts_.spare + parts_.table_starts[table];
    std::uint64_t* end = entries;
    for (const std::uint32_t number : layout_.features_of[table]) {
      if (!gather(number, end)) return false;
    }
    parts_.tables[table] = {};
    if (end == entries) return true;
    const auto last_row = static_cast<std::uint64_t>(layout_.problem.tables[table].rows - 1);
    const std::span sorted(
        sort_by_row({entries, end}, spare, static_cast<int>(std::bit_width(last_row))),
        end - entries);
    // The array that the sort has left free takes the runs.
    auto* starts =
        new (sorted.data() == entries ? spare : entries) std::uint32_t[2 * sorted.size()];
    parts_.tables[table] = {sorted.data(), starts, find_runs(sorted, starts), 0};
    return true;
  }

 private:
  // Appends the feature's entries that name a row.
  bool gather(std::uint32_t number, std::uint64_t*& end) const {
    // No store can change these copies, so the loop does not read them again.
    const BagsCall call = call_;
    const FeatureLayout feature = call.features[number];
    Scaled* const scaled = has_scales_ ? parts_.scaled : nullptr;
    const Cursor from{std::int64_t{number} * call.samples, parts_.feature_starts[number]};
    const Cursor to{from.bag + call.samples, parts_.feature_starts[number + 1]};
    return for_each_bag(call, from, to, [&](std::uint32_t, std::uint32_t sample, Range range) {
      const std::uint32_t name = sample << call.feature_bits | number;
      const float divisor = feature.mean ? divisor_of(call, feature, range) : 1;
      for (std::int64_t at = range.begin; at < range.end; ++at) {
        const Verdict verdict = verdict_on(call, feature, at);
        if (verdict.fault != forward::kNoFault) return false;
        if (verdict.row < 0 || feature.frozen) continue;
        const std::uint32_t source = scaled != nullptr ? static_cast<std::uint32_t>(at) : name;
        *end++ = static_cast<std::uint64_t>(verdict.row) << 32 | source;
        if (scaled != nullptr)
          scaled[at] = {name, divided(weight_at(call.bags, range, at), divisor)};
      }
      return true;
    });
  }

  const Layout& layout_;
  const BagsCall& call_;
  const Parts& parts_;
  bool has_scales_;
};

}  // namespace

Result<std::size_t> cpu_batch_bytes(const Layout& layout, std::size_t entries) noexcept {
  return core::Workspace::bytes_for([&](core::Arena& arena) { lay_out(arena, layout, entries); });
}

Result<Sorted> sort_on_cpu(const Layout& layout, const BagsCall& call, View<std::byte> memory,
                           int threads) noexcept {
  const auto entries = static_cast<std::size_t>(call.bags.index_count);
  KERNSTAMP_ASSIGN(const std::size_t bytes, cpu_batch_bytes(layout, entries));
  if (memory.size() < bytes) return core::too_small("memory", bytes, memory.size());
  core::Arena arena(memory.data());
  const Parts parts = lay_out(arena, layout, entries);
  const Sorter sorter(layout, call, parts);
  const std::size_t tables = layout.problem.tables.size();

  std::atomic<bool> sound = sorter.divide();
  std::atomic<std::size_t> next = 0;
  core::run_team(tables > 1 && call.bags.index_count >= kFewestForThreads ? threads : 1, [&] {
    for (std::size_t table = next++; sound && table < tables; table = next++) {
      if (!sorter.sort(table)) sound = false;
    }
  });
  if (!sound) return first_fault(call);

  std::uint32_t pieces = 0;
  for (SortedTable& table : std::span(parts.tables, tables)) {
    table.first_piece = pieces;
    pieces += table.runs == 0 ? 0 : (table.starts[table.runs] + kPiece - 1) / kPiece;
  }
  parts.tables[tables] = {nullptr, nullptr, 0, pieces};
  Sorted sorted{};
  sorted.features = layout.features.data();
  sorted.scaled = layout.needs_scales(call) ? parts.scaled : nullptr;
  sorted.tables = parts.tables;
  return sorted;
}

}  // namespace kernstamp::training::detail
