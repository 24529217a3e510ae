#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "embedding_bag/format.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag {
namespace {

namespace core = kernstamp::detail;
using detail::kHugePage;

constexpr std::size_t kCacheLine = 64;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// The least stride at which a row that begins as late in a line as any still needs no extra one.
std::size_t stride_for(std::size_t row) {
  std::size_t stride = row;
  while (kCacheLine - std::gcd(stride, kCacheLine) + row > round_up(row, kCacheLine)) ++stride;
  return stride;
}

// A table of less than half a huge page would waste more of one than it used.
Result<core::Block> map_pages(std::size_t bytes) {
  if (bytes == 0) return core::Block{};
  const bool huge = bytes >= kHugePage / 2;
  const std::size_t mapped = huge ? round_up(bytes, kHugePage) + kHugePage : bytes;
  void* pages = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    return Status(Code::out_of_memory, "the host cannot map {bytes} bytes", bytes);
  }
  auto* first = static_cast<std::byte*>(pages);
  if (huge) {
    first += -reinterpret_cast<std::uintptr_t>(pages) % kHugePage;
#ifdef MADV_HUGEPAGE
    madvise(first, mapped - kHugePage, MADV_HUGEPAGE);  // if refused, small pages serve
#endif
  }
  return core::Block{{first, [pages, mapped](void*) { munmap(pages, mapped); }}, bytes};
}

}  // namespace

Result<TableMemory> TableMemory::allocate(Table table, std::int64_t dim, std::size_t rows) {
  KERNSTAMP_ASSIGN(const std::size_t row, row_bytes(table, dim));
  const std::size_t stride = stride_for(row);
  if (!core::size_fits(rows, stride)) return core::too_large("table", rows, stride);
  KERNSTAMP_ASSIGN(core::Block block, map_pages(rows * stride));
  return TableMemory(std::move(block), row, stride);
}

Status TableMemory::write(std::size_t first_row, View<const std::uint8_t> packed) noexcept {
  const core::Extent from = core::extent(packed);
  if (!packed.on_host()) return core::refuse("packed", "it must be in host memory");
  if (!is_usable(from, core::kHost, 1)) return unusable("packed", from, core::kHost, 1);
  if (overlap(from, core::extent(view()))) return core::refuse("packed", "it overlaps the table");
  if (packed.size() % row_ != 0) {
    return core::refuse("packed", "its {have} bytes are not whole rows of {row_bytes}",
                        packed.size(), row_);
  }
  const std::size_t count = packed.size() / row_;
  const std::size_t rows = view().size() / stride_;
  if (first_row > rows || count > rows - first_row) {
    return Status(Code::index_out_of_range,
                  "{count} rows from row {row} run past the table's {rows} rows", count, first_row,
                  rows)
        .blame("first_row");
  }
  for (std::size_t r = 0; r < count; ++r) {
    std::memcpy(view().data() + (first_row + r) * stride_, packed.data() + r * row_, row_);
  }
  return {};
}

}  // namespace kernstamp::embedding_bag
