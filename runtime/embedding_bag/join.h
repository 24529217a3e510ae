// Joins the bags of several tables, each in arrays of its own, into the one batch of a group.
#pragma once

#include <cstdint>
#include <span>

#include "kernstamp/cuda.h"
#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

// The indices are a matrix with any steps. With no offsets, each of its rows is a bag.
struct BagList {
  const void* indices = nullptr;
  const void* offsets = nullptr;
  const float* weights = nullptr;  // dense
  std::int64_t count = 0;
  std::int64_t columns = 0;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
  std::int64_t first = 0;  // its place among the joined indices
  bool wide_indices = false;
  bool wide_offsets = false;
  bool open_end = false;  // as in a Call
};

struct JoinedBags {
  std::int64_t* indices;
  std::int64_t* offsets;
  float* weights;     // null if the lists have none
  std::int64_t bags;  // in each list, and not 0
};

// A bag that is unsound in its own list begins at -1, so that the group refuses it.
KERNSTAMP_HOST_DEVICE static inline std::int64_t joined_offset(const BagList& list,
                                                               std::int64_t bags, std::int64_t bag,
                                                               Fault& fault) {
  if (list.offsets == nullptr) return list.first + bag * list.columns;
  Call own{};
  own.bounds = list.offsets;
  own.wide_bounds = list.wide_offsets;
  own.open_end = list.open_end;
  own.index_count = own.longest_bag = list.count;
  own.bags = bags;
  const Range range = offset_range(own, bag);
  if (is_sound(own, bag, range)) return list.first + range.begin;
  fault = range_fault(own, bag, range);
  return -1;
}

// On the CPU.
void join(std::span<const BagList> lists, const JoinedBags& joined) noexcept;
// On a GPU. If it `reports`, the stream gets a bad offset's own fault before the group's.
Status join(std::span<const BagList> lists, const JoinedBags& joined, bool reports,
            const cuda::Stream& stream) noexcept;

// Returns a cudaError_t.
int launch_join(std::span<const BagList> lists, const JoinedBags& joined, bool reports,
                const Launch& launch);

}  // namespace kernstamp::embedding_bag::detail
