#include "embedding_bag/quantizer/table.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "core/team.h"
#include "embedding_bag/quantizer/batches.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

// A thread claims about this many columns at a time, and listens for an interrupt in between.
constexpr std::size_t kClaimed = std::size_t{1} << 17;
constexpr std::size_t kClaimedToSearch = std::size_t{1} << 13;
constexpr std::int64_t kColumnsAhead = 4096;  // Rows are prefetched about so far ahead.

// No store to these is split between two lines, and no two threads share one.
struct alignas(64) CacheLine {
  float values[16];
};

class TablePacker {
 public:
  TablePacker(const Format& format, const Unpacked& rows, std::uint8_t* packed, float* scale_bias,
              bool search)
      : format_(format),
        rows_(rows),
        dim_(static_cast<std::int64_t>(rows.dim)),
        packed_(packed),
        scale_bias_(scale_bias),
        spans_(format, format.block != 0 ? format.block : dim_, search) {}

  // Rows of 16 bits are widened into so many floats, a batch at a time.
  [[nodiscard]] std::size_t room() const {
    return rows_.format == Table::f32 ? 0 : rows_at_once() * rows_.dim;
  }

  // Returns the number of the first row that the format cannot hold, or else `end`.
  std::size_t pack(std::size_t first, std::size_t end, float* room) const {
    for (; first < end; first += rows_at_once()) {
      const std::size_t count = std::min(rows_at_once(), end - first);
      Spans spans = floats(first, count, room);
      if (format_.block != 0)
        spans = {spans.first, format_.block, dim_ / format_.block, format_.block, spans.ahead};
      const std::int64_t sound = spans_.pack(spans, destination(first));
      if (sound < spans.count) return format_.block != 0 ? first : first + sound;
    }
    return end;
  }

  Status refusal(std::size_t row, float* room) const {
    const float* values = floats(row, 1, room).first;
    const std::size_t number = rows_.first_number + row;
    for (std::size_t column = 0; column < rows_.dim; ++column) {
      if (::fabsf(values[column]) < overflow_of(format_)) continue;
      return {Code::invalid_argument,
              __builtin_isfinite(values[column]) ? "row {row}, column {column} is too large for it"
                                                 : "row {row}, column {column} is NaN or infinite",
              number, column};
    }
    return {Code::invalid_argument, "the scale or bias of row {row} is too large for it", number};
  }

 private:
  [[nodiscard]] std::size_t rows_at_once() const { return format_.block != 0 ? 1 : spans_.batch(); }

  Spans floats(std::size_t first, std::size_t count, float* room) const {
    const auto* row = static_cast<const std::uint8_t*>(rows_.first) + first * rows_.stride_bytes;
    const auto spans = static_cast<std::int64_t>(count);
    if (rows_.format == Table::f32) {
      const auto stride = static_cast<std::int64_t>(rows_.stride_bytes / sizeof(float));
      return {reinterpret_cast<const float*>(row), stride, spans, dim_,
              (kColumnsAhead + dim_ - 1) / dim_ * stride};
    }
    const Meaning from = format_of(rows_.format).meaning;
    const std::int64_t together = rows_.stride_bytes == 2 * rows_.dim ? spans : 1;
    for (std::int64_t i = 0; i < spans; i += together) {
      widest_.widen(from, row + i * rows_.stride_bytes, together * dim_, room + i * dim_);
    }
    return {room, dim_, spans, dim_, 0};
  }

  [[nodiscard]] Destination destination(std::size_t row) const {
    if (packed_ == nullptr) return {};
    const auto bytes = static_cast<std::int64_t>(format_.row_bytes(dim_));
    std::uint8_t* const to = packed_ + row * bytes;
    if (format_.has_pairs_apart()) {
      return {to, bytes, reinterpret_cast<std::uint8_t*>(scale_bias_ + 2 * row), 2 * sizeof(float)};
    }
    const std::int64_t stride = format_.block != 0 ? format_.block_bytes : bytes;
    return {to + format_.codes_at(), stride, to + format_.pair_at(dim_), stride};
  }

  const Format& format_;
  const Unpacked& rows_;
  std::int64_t dim_;
  std::uint8_t* packed_;
  float* scale_bias_;
  SpanPacker spans_;
  const Quantizer& widest_ = quantizer_for(kMaxDim);
};

void lower(std::atomic<std::size_t>& least, std::size_t to) {
  std::size_t seen = least;
  while (to < seen && !least.compare_exchange_weak(seen, to)) {
  }
}

}  // namespace

Status pack_table(Table table, const Unpacked& rows, std::uint8_t* packed, float* scale_bias,
                  const Packing& how) {
  KERNSTAMP_TRY(core::check_team("threads", how.threads, kMaxThreads));
  const Format& format = format_of(table);
  const TablePacker packer(format, rows, packed, scale_bias, how.search);
  const std::size_t claim = (how.search ? kClaimedToSearch : kClaimed) / rows.dim + 1;
  const std::size_t workers = std::min<std::size_t>(how.threads, (rows.count + claim - 1) / claim);
  const std::size_t lines = (packer.room() + 15) / 16;
  std::vector<CacheLine> rooms(workers * lines);
  const auto room_of = [&](std::size_t worker) {
    return reinterpret_cast<float*>(rooms.data() + worker * lines);
  };
  std::atomic<std::size_t> next_worker = 0, next_row = 0, first_bad = rows.count;
  core::run_team(workers > 1 ? how.threads : 1, [&] {
    const std::size_t worker = next_worker++;
    if (worker >= workers) return;
    for (std::size_t first = next_row.fetch_add(claim); first < first_bad && !core::interrupted();
         first = next_row.fetch_add(claim)) {
      const std::size_t end = std::min(first + claim, rows.count);
      const std::size_t number = packer.pack(first, end, room_of(worker));
      if (number < end) lower(first_bad, number);
    }
  });
  KERNSTAMP_TRY(core::unless_interrupted());
  if (first_bad == rows.count) return {};
  return packer.refusal(first_bad, room_of(0)).about(format.name).blame("rows");
}

}  // namespace kernstamp::embedding_bag::detail
