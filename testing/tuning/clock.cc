#include "testing/tuning/clock.h"

#include <atomic>
#include <stdexcept>
#include <thread>
#include <utility>

// It is declared here so that the timer needs none of CUDA's headers. It returns a cudaError_t.
extern "C" int cudaLaunchHostFunc(CUstream_st* stream, void (*function)(void*), void* argument);

namespace kernstamp::detail {
namespace {

// A call that waits for its own stream would otherwise wait for ever.
constexpr double kLongestHoldSeconds = 0.01;

std::atomic<bool> held = false;

void hold([[maybe_unused]] const cuda::Stream& stream) {
  held = true;
  [[maybe_unused]] const auto wait = [](void*) {
    for (const Stopwatch watch; held && watch.seconds() < kLongestHoldSeconds;) {
      std::this_thread::yield();
    }
  };
#if KERNSTAMP_HAS_CUDA
  if (cudaLaunchHostFunc(stream.native(), wait, nullptr) != 0) {
    throw std::runtime_error("the GPU's stream cannot be held");
  }
#endif
}

}  // namespace

void Clock::start() {
  if (stream_ == nullptr) {
    watch_ = {};
    return;
  }
  if (marks_ == 0) hold(*stream_);
  mark();
}

void Clock::stop() {
  if (stream_ == nullptr) {
    seconds_ += watch_.seconds();
  } else {
    mark();
  }
}

double Clock::take() {
  if (stream_ != nullptr) {
    held = false;
    stream_->synchronize().throw_if_error();
    for (; marks_ != 0; marks_ -= 2) {
      seconds_ += events_[marks_ - 1].seconds_since(events_[marks_ - 2]).value();
    }
  }
  return std::exchange(seconds_, 0);
}

void Clock::mark() {
  if (marks_ == events_.size()) {
    events_.push_back(cuda::Event::create(context_, cuda::Event::Timing::on).value());
  }
  events_[marks_++].record(*stream_).throw_if_error();
}

}  // namespace kernstamp::detail
