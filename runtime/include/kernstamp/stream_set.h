// Several streams, on one GPU or several, that share a batch.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "kernstamp/cuda.h"

namespace kernstamp::cuda {

// Used by one thread at a time.
class StreamSet {
 public:
  static constexpr std::size_t kMaxStreams = 1024;

  struct Part {
    const Stream& stream;
    std::size_t context;  // position in the list given to create()
    std::size_t first;
    std::size_t count;
  };

  static Result<StreamSet> create(std::span<const Context> contexts,
                                  std::size_t streams_per_context);

  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }

  // Cuts [0, count) into near-equal parts and has `queue_part` queue each non-empty one on its own
  // stream. The parts follow what `origin` holds now, and what it gets later follows them, even if
  // `queue_part` fails or throws. The host does not wait. origin.synchronize() reports their
  // faults.
  Status split(const Stream& origin, std::size_t count,
               const std::function<Status(const Part&)>& queue_part) const;

 private:
  struct Member {
    Stream stream;
    Event done;
    std::size_t context;
  };

  explicit StreamSet(std::vector<Member> members) : members_(std::move(members)) {}

  std::vector<Member> members_;
};

}  // namespace kernstamp::cuda
