#include "embedding_bag/quantizer/table.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "core/team.h"
#include "embedding_bag/quantizer/rows.h"
#include "embedding_bag/threads.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

// A thread claims about this many columns at a time, and listens for an interrupt in between.
constexpr std::size_t kClaimed = std::size_t{1} << 17;
constexpr std::size_t kClaimedToSearch = std::size_t{1} << 13;

// `room` is empty for rows of f32.
Floats row_at(const Unpacked& rows, std::size_t number, std::span<float> room) {
  const auto* row = static_cast<const std::uint8_t*>(rows.first) + number * rows.stride_bytes;
  if (room.empty()) return {reinterpret_cast<const float*>(row), rows.dim};
  widen(rows.format, row, room);
  return room;
}

void lower(std::atomic<std::size_t>& least, std::size_t to) {
  std::size_t seen = least;
  while (to < seen && !least.compare_exchange_weak(seen, to)) {
  }
}

}  // namespace

Status pack_table(Table table, const Unpacked& rows, std::uint8_t* packed, float* scale_bias,
                  const Packing& how) {
  if (how.threads < 1 || how.threads > kMaxThreads) {
    return core::refuse("threads", "it is {value}, but must be from 1 to {limit}", how.threads,
                        kMaxThreads);
  }
  if (how.threads > 1 && !kHasThreads) {
    return Status(Code::unavailable, "this build has no OpenMP").about("threads");
  }
  const Format& format = format_of(table);
  const RowPacker packer(format, how.search);
  const std::size_t row_bytes = format.row_bytes(rows.dim), pair_at = format.pair_at(rows.dim);
  const auto pack = [&](Floats row, std::size_t number) {
    if (packed == nullptr) return packer.pack(row, nullptr, nullptr);
    std::uint8_t* const to = packed + number * row_bytes;
    return packer.pack(row, to + format.codes_at(),
                       format.has_pairs_apart()
                           ? reinterpret_cast<std::uint8_t*>(scale_bias + 2 * number)
                           : to + pair_at);
  };

  const std::size_t claim = (how.search ? kClaimedToSearch : kClaimed) / rows.dim + 1;
  const std::size_t workers = std::min<std::size_t>(how.threads, (rows.count + claim - 1) / claim);
  const std::size_t widened = rows.format == Table::f32 ? 0 : rows.dim;
  const std::size_t spacing = widened == 0 ? 0 : widened + 32;  // Workers share no cache line.
  std::vector<float> rooms(workers * spacing);
  std::atomic<std::size_t> next_worker = 0, next_row = 0, first_bad = rows.count;
  core::run_team(workers > 1 ? how.threads : 1, [&] {
    const std::size_t worker = next_worker++;
    if (worker >= workers) return;
    const std::span room(rooms.data() + worker * spacing, widened);
    for (std::size_t first = next_row.fetch_add(claim); first < first_bad && !core::interrupted();
         first = next_row.fetch_add(claim)) {
      const std::size_t end = std::min(first + claim, rows.count);
      std::size_t number = first;
      while (number < end && pack(row_at(rows, number, room), number)) ++number;
      if (number < end) lower(first_bad, number);
    }
  });
  KERNSTAMP_TRY(core::unless_interrupted());
  if (first_bad == rows.count) return {};
  return packer.refusal(row_at(rows, first_bad, {rooms.data(), widened}),
                        rows.first_number + first_bad);
}

}  // namespace kernstamp::embedding_bag::detail
