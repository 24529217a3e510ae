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
    call.normalize = args.normalize;
    if (args.mask || args.normalize) [[unlikely]] {
      return prepare_with_options(place, call);
    }
    return make_call(problem, args, place, call);
  }
  [[gnu::noinline]] Status prepare_with_options(kernstamp::detail::Place place,
                                                TableCall& call) const {
    KERNSTAMP_TRY(make_call(problem, args, place, call));
    // A mean has the direction of its sum, unless it is divided by weights.
    if (args.normalize) call.mean = call.by_weight;
    return args.mask ? set_mask(*args.mask, call) : Status();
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
