// The lists travel as a kernel's parameters, so that joining them takes no copy from the host.
#include <algorithm>

#include "embedding_bag/join.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kMostBlocks = 256;  // for one list
constexpr std::size_t kListsAtOnce = 48;   // Parameters may take 4 KiB.

struct Lists {
  BagList each[kListsAtOnce];
  std::int64_t before;  // in earlier launches
  bool ends;            // It has the last list.
  bool reports;
};

__global__ void __launch_bounds__(kThreads)
    join_lists(const __grid_constant__ Lists lists, const JoinedBags joined,
               const kernstamp::detail::FaultSink faults) {
  const BagList& list = lists.each[blockIdx.y];
  const std::int64_t start = blockIdx.x * kThreads + threadIdx.x, step = gridDim.x * kThreads;
  const std::int64_t first_bag = (lists.before + blockIdx.y) * joined.bags;
  for (std::int64_t bag = start; bag < joined.bags; bag += step) {
    Fault fault{};
    joined.offsets[first_bag + bag] = joined_offset(list, joined.bags, bag, fault);
    if (fault.kind != kNoFault && lists.reports) report(faults, first_bag + bag, fault);
  }
  if (lists.ends && blockIdx.y == gridDim.y - 1 && start == 0) {
    joined.offsets[first_bag + joined.bags] = list.first + list.count;
  }
  for (std::int64_t i = start; i < list.count; i += step) {
    const std::int64_t row = i < list.columns ? 0 : i / list.columns;
    const std::int64_t at = row * list.row_step + (i - row * list.columns) * list.column_step;
    joined.indices[list.first + i] = integer_at(list.indices, list.wide_indices, at);
    if (joined.weights != nullptr) joined.weights[list.first + i] = list.weights[i];
  }
}

}  // namespace

int launch_join(std::span<const BagList> lists, const JoinedBags& joined, bool reports,
                const Launch& launch) {
  for (std::size_t before = 0; before < lists.size(); before += kListsAtOnce) {
    const auto part = lists.subspan(before, std::min(kListsAtOnce, lists.size() - before));
    Lists own{{}, static_cast<std::int64_t>(before), before + part.size() == lists.size(), reports};
    std::int64_t most = joined.bags;
    for (std::size_t i = 0; i < part.size(); ++i) {
      own.each[i] = part[i];
      most = std::max(most, part[i].count);
    }
    const dim3 blocks(static_cast<unsigned>(std::min((most - 1) / kThreads + 1, kMostBlocks)),
                      static_cast<unsigned>(part.size()));
    const int error =
        launch_blocks(join_lists, blocks, dim3(kThreads), 0, launch, own, joined, launch.faults);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace kernstamp::embedding_bag::detail
