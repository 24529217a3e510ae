// A plan's call takes these steps on either device.
#pragma once

#include "embedding_bag/mask.h"
#include "embedding_bag/trace.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/skeleton.h"

namespace kernstamp::embedding_bag::detail {

struct CommonSteps {
  const Problem& problem;
  const Args& args;

  Status prepare(kernstamp::detail::Place place, TableCall& call) const {
    Status why = make_call(problem, args, place, call);
    call.normalize = args.normalize;
    // A mean has the direction of its sum, unless it is divided by weights.
    if (args.normalize && why.ok()) call.mean = call.by_weight;
    if (args.mask && why.ok()) why = set_mask(*args.mask, call);
    return why;
  }
  static void note(kernstamp::detail::Trace& trace, const Call& call) {
    note_bags(trace, call, call, call.bags, {0, call.index_count});
  }
  static void note(kernstamp::detail::Trace& trace, const Call& call,
                   kernstamp::detail::Queue& queue) {
    note_bags(trace, call, queue);
  }
};

}  // namespace kernstamp::embedding_bag::detail
