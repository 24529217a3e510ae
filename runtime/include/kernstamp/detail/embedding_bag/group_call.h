// What a CUDA group kernel is given, beside its batch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/embedding_bag/encoding.h"
#include "kernstamp/detail/embedding_bag/gpu_call.h"

namespace kernstamp::embedding_bag::detail {

// A body pools the tables of one format and dim.
struct GroupBody {
  const char* format;    // null for any
  int dim;               // 0 for any that `columns` divides
  int slice;             // the number of its loop over rows, which other bodies may share
  int columns;           // of one lane
  int piece;             // the bytes in one load of the codes
  int pair_piece;        // and of the scale and bias
  bool shifted = false;  // as allows_loads takes it
};

struct GpuFeature {
  Call table;                // with no bags
  const Encoding* encoding;  // on the device; null for floats and for torch's rows
  std::int64_t size_before;  // the sum of the bag sizes of earlier features
  int column;                // its first in the output
  int number;
  int slice;        // as in its body
  int columns;      // likewise
  int slices;       // in a row
  int lanes;        // for one tile of a row, unless the bags are long
  int least_lanes;  // which still read whole sectors
};

// A kernel numbers its bags and tasks in 32 bits, and each warp counts a little past the last.
inline constexpr std::int64_t kMaxGroupTasks = (std::int64_t{1} << 32) - (1 << 24);

struct GroupLayout {
  const GpuFeature* features;
  const int* order;  // in which the features are taken; null for that of their numbers
  int count;
  bool general;      // Some feature is a max, or its rows or strides need over 32 bits.
  float warp_share;  // A row takes this much of a warp, in the mean over the features.
  std::uint32_t samples;
  std::uint32_t most_tasks;  // however the kernel divides the work
};

struct GroupEntry {
  const GroupBody* bodies;  // The first that fits a table is the best for it.
  std::size_t body_count;
  // Returns a cudaError_t.
  int (*pool)(const GroupLayout& layout, const GpuCall& batch, const Launch& launch);
};

}  // namespace kernstamp::embedding_bag::detail
