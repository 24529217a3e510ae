#include "cuda/gpu.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/queue.h"

namespace kernstamp {

struct detail::EventState {
  EventState(const Context& owner, Driver& its_driver, bool has_timing)
      : context(owner), driver(its_driver), timing(has_timing) {}
  EventState(const EventState&) = delete;
  EventState& operator=(const EventState&) = delete;
  ~EventState() {
    if (native != nullptr) driver.destroy(native);
  }

  Context context;
  Driver& driver;
  bool timing;
  std::atomic<bool> recorded = false;
  CUevent_st* native = nullptr;
};

namespace cuda {

using detail::moved_from;

Result<Stream> Stream::create(const Context& context) {
  KERNSTAMP_ASSIGN(auto queue, detail::Queue::make(context, nullptr));
  return Stream(std::move(queue));
}

Result<Stream> Stream::borrow(const Context& context, CUstream_st* stream) {
  if (stream == nullptr) {
    return Status(Code::invalid_argument,
                  "stream 0 means different streams in different source files; pass "
                  "cudaStreamLegacy or cudaStreamPerThread")
        .blame("stream");
  }
  KERNSTAMP_ASSIGN(auto queue, detail::Queue::make(context, stream));
  return Stream(std::move(queue));
}

CUstream_st* Stream::native() const noexcept { return queue_ ? queue_->native() : nullptr; }

Status Stream::copy_extent(const detail::Extent& from, const detail::Extent& to) const noexcept {
  if (!queue_) return moved_from("stream");
  const auto check = [this](const char* name, const detail::Extent& side) -> Status {
    const detail::Place place = side.place == detail::kHost ? side.place : queue_->place();
    return detail::is_usable(side, place, 1) ? Status() : detail::unusable(name, side, place, 1);
  };
  KERNSTAMP_TRY(check("from", from));
  KERNSTAMP_TRY(check("to", to));
  if (to.size < from.size) return detail::too_small("to", from.size, to.size);
  if (detail::overlap(from, {to.data, from.size, to.element_bytes})) {
    return {Code::invalid_argument, "the two sides of the copy overlap"};
  }
  if (from.size == 0) return {};
  return queue_->gpu().driver().copy(const_cast<void*>(to.data), from.data, from.bytes(),
                                     queue_->native());
}

Status Stream::wait(const Event& event) const noexcept {
  if (!queue_) return moved_from("stream");
  if (!event.state_) return moved_from("event");
  // CUDA would wait for nothing, and the caller would have a race.
  if (!event.state_->recorded)
    return Status(Code::invalid_argument, "the event was never recorded").blame("event");
  return queue_->gpu().driver().wait(queue_->native(), event.state_->native);
}

Status Stream::synchronize() const noexcept {
  return queue_ ? queue_->synchronize() : moved_from("stream");
}

Result<Event> Event::create(const Context& context, Timing timing) {
  KERNSTAMP_ASSIGN(detail::Gpu* const gpu, detail::Gpu::of(context));
  auto state = std::make_shared<detail::EventState>(context, gpu->driver(), timing == Timing::on);
  KERNSTAMP_ASSIGN(state->native, state->driver.create_event(state->timing));
  return Event(std::move(state));
}

Status Event::record(const Stream& stream) const noexcept {
  const detail::Queue* queue = detail::StreamAccess::queue(stream).get();
  if (!state_) return moved_from("event");
  if (queue == nullptr) return moved_from("stream");
  if (&queue->gpu().driver() != &state_->driver) {
    return Status(Code::invalid_argument, "it belongs to another context").about("stream");
  }
  KERNSTAMP_TRY(state_->driver.record(state_->native, queue->native()));
  state_->recorded = true;
  return {};
}

Status Event::synchronize() const noexcept {
  if (!state_) return moved_from("event");
  if (!state_->recorded) return {Code::invalid_argument, "the event was never recorded"};
  return state_->driver.synchronize(state_->native);
}

Result<double> Event::seconds_since(const Event& start) const noexcept {
  KERNSTAMP_TRY(start.synchronize());
  KERNSTAMP_TRY(synchronize());
  if (!state_->timing || !start.state_->timing) {
    return Status(Code::invalid_argument, "both events must be created with Timing::on");
  }
  return state_->driver.seconds_between(start.state_->native, state_->native);
}

}  // namespace cuda
}  // namespace kernstamp
