// The steps of each call on a GPU, as cpu.h has them for the CPU.
#pragma once

#include <span>

#include "training/layout.h"

namespace kernstamp::training::detail {

// Loads the kernels that every call may need. Does nothing on the CPU.
Status load_helpers(const Context& context);

Result<std::size_t> gpu_batch_bytes(const Layout& layout, std::size_t entries,
                                    std::size_t bags) noexcept;
Result<Sorted> sort_on_gpu(const Layout& layout, const BagsCall& call, View<std::byte> memory,
                           core::Queue& queue) noexcept;
Status read_on_gpu(const Layout& layout, const RowsCall& call, core::Queue& queue) noexcept;

std::size_t gpu_workspace_bytes(const Layout& layout, const Sorted& batch) noexcept;
Status count_on_gpu(const Layout& layout, const Sorted& batch, std::int64_t* counts,
                    const Site& site) noexcept;
Status sum_on_gpu(const Layout& layout, const GpuEntry& entry, const Sums& sums,
                  std::span<const Destination> to, const Site& site) noexcept;

}  // namespace kernstamp::training::detail
