// The library holds this kernel whatever its manifest says, so that every group can be planned.
#include "embedding_bag/group_any.cuh"

#include "embedding_bag/group_choice.h"

namespace kernstamp::embedding_bag::detail {

const kernstamp::detail::KernelCode kAnyGroupCode = gpu::kGroupCode<gpu::embedding_bag_group_any>;

}  // namespace kernstamp::embedding_bag::detail
