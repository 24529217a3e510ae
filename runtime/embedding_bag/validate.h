// Checks of the arguments before a kernel runs. None of them reads the arrays.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

Status check_problem(const Problem& problem) noexcept;

// Fills `call` if the arguments fit the problem and one another.
Status make_call(const Problem& problem, const Args& args, kernstamp::detail::Place place,
                 Call& call) noexcept;

// The same for a group, leaving out all that belongs to a feature. The dim of `whole`, and the
// bag_size of `args`, are sums over the features.
Status make_batch(const Problem& whole, std::int64_t features, const Args& args,
                  kernstamp::detail::Place place, Call& call) noexcept;

// The same with no output. The call writes `written`, which has this name.
Status make_bags(const Problem& whole, std::int64_t features, const Args& args,
                 kernstamp::detail::Place place, const char* name,
                 const kernstamp::detail::Extent& written, Call& call) noexcept;

// Sets what the indices stand for, in a call whose `rows` are known.
Status make_ids(std::optional<std::int64_t> padding_index, const Pruning& pruning,
                Call& call) noexcept;

inline kernstamp::detail::Extent out_of(Output output, const Args& args) {
  using kernstamp::detail::extent;
  return output == Output::f32 ? extent(args.out) : extent(args.out16);
}

inline bool is_serial(const Threads& threads) { return threads.count == 1 && !threads.share; }

inline bool takes_weights(Mode mode) { return mode != Mode::max && mode != Mode::unpooled; }

// An unpooled row is the max of a bag of one, which is exact where a sum would round twice.
inline void set_pooling(Mode mode, bool weighted, Call& call) {
  call.pooling = !takes_weights(mode) ? Pooling::max : weighted ? Pooling::weighted : Pooling::sum;
  call.mean = mode == Mode::mean || mode == Mode::mean_by_weight;
  call.by_weight = mode == Mode::mean_by_weight && weighted;
}

}  // namespace kernstamp::embedding_bag::detail
