#include "embedding_bag/join.h"

#include <algorithm>

#include "embedding_bag/faults.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::embedding_bag::detail {
namespace {

template <class Index>
void copy_indices(const BagList& list, std::int64_t* to) {
  for (std::int64_t row = 0, done = 0; done < list.count; ++row, done += list.columns) {
    const Index* from = static_cast<const Index*>(list.indices) + row * list.row_step;
    for (std::int64_t i = 0; i < list.columns; ++i) to[done + i] = from[i * list.column_step];
  }
}

}  // namespace

void join(std::span<const BagList> lists, const JoinedBags& joined) noexcept {
  std::int64_t* offset = joined.offsets;
  for (const BagList& list : lists) {
    (list.wide_indices ? copy_indices<std::int64_t>
                       : copy_indices<std::int32_t>)(list, joined.indices + list.first);
    if (joined.weights != nullptr)
      std::copy_n(list.weights, list.count, joined.weights + list.first);
    Fault ignored{};
    for (std::int64_t bag = 0; bag < joined.bags; ++bag) {
      *offset++ = joined_offset(list, joined.bags, bag, ignored);
    }
    *offset = list.first + list.count;
  }
}

Status join(std::span<const BagList> lists, const JoinedBags& joined, bool reports,
            const cuda::Stream& stream) noexcept {
  return kernstamp::detail::StreamAccess::queue(stream)->launch(
      describe, [&](const Launch& launch) { return launch_join(lists, joined, reports, launch); });
}

}  // namespace kernstamp::embedding_bag::detail
