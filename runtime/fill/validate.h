// The checks that come before any write.
#pragma once

#include "kernstamp/detail/fill/plan.h"

namespace kernstamp::fill::detail {

Status validate(const RangeRequest& request, Memory memory) noexcept;
Status validate(const PitchedRequest& request, Memory memory) noexcept;
Status validate(const SequenceRequest& request, Memory memory) noexcept;
Status validate(const ListRequest& request, Memory memory) noexcept;

}  // namespace kernstamp::fill::detail
