// A plan's call takes these steps on either device.
#pragma once

#include "embedding_bag/sizes.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/skeleton.h"

namespace kernstamp::embedding_bag::detail {

struct CommonSteps {
  const Problem& problem;
  const Args& args;

  Status prepare(kernstamp::detail::Place place, Call& call) const {
    return make_call(problem, args, place, call);
  }
  static Sizes sizes(const Call& call) { return sizes_of(call.bags, call.rows, call.index_count); }
};

}  // namespace kernstamp::embedding_bag::detail
