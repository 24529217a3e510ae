// The steps of each call on the CPU. Their arguments have been checked, but for the size of
// `memory`.
#pragma once

#include <span>

#include "training/layout.h"

namespace kernstamp::training::detail {

// Threads take the sorted entries in pieces of this many, moved to the ends of runs.
inline constexpr std::uint32_t kPiece = 1024;

Result<std::size_t> cpu_batch_bytes(const Layout& layout, std::size_t entries) noexcept;

// Of the result, it sets only the pointers into the memory's parts.
Result<Sorted> sort_on_cpu(const Layout& layout, const BagsCall& call, View<std::byte> memory,
                           int threads) noexcept;

// It is never interrupted, since that would leave a table half updated.
Status sum_on_cpu(const Layout& layout, const CpuEntry& entry, const Sums& sums,
                  std::span<const Destination> to, int threads) noexcept;

Status read_on_cpu(const Layout& layout, const RowsCall& call, int threads) noexcept;

}  // namespace kernstamp::training::detail
