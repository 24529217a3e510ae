// Shares a sorted batch's runs between threads. No run is split, so no bit depends on how.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/team.h"
#include "training/cpu.h"
#include "training/validate.h"

namespace kernstamp::training::detail {
namespace {

// Less work than so many elements would not repay the threads' start.
constexpr std::int64_t kFewestForThreads = 1 << 16;

void clear(const Destination& to, std::int64_t dim, int threads) {
  constexpr std::int64_t kPieceBytes = 1 << 20;
  const std::int64_t bytes = dim * (to.element == Element::f32 ? 4 : 2);
  const std::int64_t step = std::max<std::int64_t>(1, kPieceBytes / bytes);
  std::atomic<std::int64_t> next = 0;
  core::run_team(to.capacity > step ? threads : 1, [&] {
    for (std::int64_t row = 0; (row = next.fetch_add(step)) < to.capacity;) {
      const std::int64_t rows = std::min(step, to.capacity - row);
      const std::int64_t at_once = to.stride == bytes ? rows : 1;
      for (std::int64_t i = 0; i < rows; i += at_once) {
        std::memset(to.data + (row + i) * to.stride, 0, at_once * bytes);
      }
    }
  });
}

// Returns the first run that begins in this piece of the table, or in a later one.
std::uint32_t first_run(const SortedTable& table, std::uint32_t piece) {
  const std::uint32_t* found =
      std::lower_bound(table.starts, table.starts + table.runs, piece * kPiece);
  return static_cast<std::uint32_t>(found - table.starts);
}

}  // namespace

Status sum_on_cpu(const Layout& layout, const CpuEntry& entry, const Sums& sums,
                  std::span<const Destination> to, int threads) noexcept {
  const SortedTable* tables = sums.batch.tables;
  for (std::int64_t table = 0; table < std::ssize(to); ++table) {
    if (to[table].rows != nullptr && tables[table].runs > to[table].capacity) {
      return too_many_rows(table, tables[table].runs, to[table].capacity);
    }
  }
  for (std::size_t table = 0; entry.declaration == nullptr && table < to.size(); ++table) {
    if (to[table].rows == nullptr) clear(to[table], layout.problem.tables[table].dim, threads);
  }
  std::atomic<std::uint32_t> next = 0;
  core::run_team(sums.batch.entries * layout.widest_dim >= kFewestForThreads ? threads : 1, [&] {
    std::size_t number = 0;
    for (std::uint32_t piece = next++; piece < tables[to.size()].first_piece; piece = next++) {
      while (tables[number + 1].first_piece <= piece) ++number;
      if (to[number].data == nullptr) continue;
      const SortedTable& table = tables[number];
      const std::uint32_t own = piece - table.first_piece;
      entry.sum_runs(sums, to[number],
                     {table, first_run(table, own), first_run(table, own + 1),
                      layout.problem.tables[number].dim});
    }
  });
  return {};
}

}  // namespace kernstamp::training::detail
