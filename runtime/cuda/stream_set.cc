#include "kernstamp/stream_set.h"

#include <algorithm>

#include "cuda/gpu.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp::cuda {

Result<StreamSet> StreamSet::create(std::span<const Context> contexts,
                                    std::size_t streams_per_context) {
  if (contexts.empty() || streams_per_context == 0) {
    return Status(Code::invalid_argument, "a stream set needs at least one stream");
  }
  if (streams_per_context > kMaxStreams / contexts.size()) {
    return Status(Code::length_too_large, "a stream set has at most {limit} streams", kMaxStreams)
        .blame("streams_per_context");
  }
  std::vector<Member> members;
  // Contexts take turns, so that a batch of few items still spreads over every GPU.
  for (std::size_t i = 0; i < contexts.size() * streams_per_context; ++i) {
    const std::size_t context = i % contexts.size();
    KERNSTAMP_ASSIGN(Stream stream, Stream::create(contexts[context]));
    KERNSTAMP_ASSIGN(Event done, Event::create(contexts[context]));
    members.push_back({std::move(stream), std::move(done), context});
  }
  return StreamSet(std::move(members));
}

Status StreamSet::split(const Stream& origin, std::size_t count,
                        const std::function<Status(const Part&)>& queue_part) const {
  const std::shared_ptr<detail::Queue>& queue = detail::StreamAccess::queue(origin);
  if (members_.empty()) return detail::moved_from("stream set");
  if (!queue) return detail::moved_from("origin");
  if (!queue_part)
    return Status(Code::invalid_argument, "the function that queues a part is empty")
        .blame("queue_part");
  if (count == 0) return {};

  KERNSTAMP_ASSIGN(const Event& fork, Event::create(queue->context()));
  KERNSTAMP_TRY(fork.record(origin));
  const auto join = [&](const Member& member) -> Status {
    if (&member.stream == &origin) return {};
    const std::shared_ptr<detail::Queue>& part = detail::StreamAccess::queue(member.stream);
    queue->adopt_faults_of(part);
    Status joined = member.done.record(member.stream);
    if (joined.ok()) joined = origin.wait(member.done);
    // Otherwise the caller could free, in `origin`'s order, memory that the part still uses.
    if (!joined.ok()) static_cast<void>(part->gpu().driver().synchronize(part->native()));
    return joined;
  };

  const std::size_t parts = std::min(count, members_.size());
  std::size_t first = 0;
  for (std::size_t i = 0; i < parts; ++i) {
    const Member& member = members_[i];
    const std::size_t share = count / parts + (i < count % parts ? 1 : 0);
    KERNSTAMP_TRY(member.stream.wait(fork));
    Status queued;
    try {
      queued = queue_part({member.stream, member.context, first, share});
    } catch (...) {
      static_cast<void>(join(member));  // unwinding is about to free buffers on `origin`
      throw;
    }
    const Status joined = join(member);
    KERNSTAMP_TRY(queued);
    KERNSTAMP_TRY(joined);
    first += share;
  }
  return {};
}

}  // namespace kernstamp::cuda
