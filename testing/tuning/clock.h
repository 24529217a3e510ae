// Times calls on the CPU, or by a GPU's own clock.
#pragma once

#include <chrono>
#include <cstddef>
#include <vector>

#include "kernstamp/cuda.h"

namespace kernstamp::detail {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Sums the spans from each start() to its stop(). A GPU may finish calls sooner than the host can
// launch them, so its stream is held from the first start() until take().
class Clock {
 public:
  // More calls than this could fill the queue of a held stream.
  static constexpr std::size_t kMostHeldCalls = 64;

  // The stream is null on the CPU.
  Clock(const Context& context, const cuda::Stream* stream) : context_(context), stream_(stream) {}

  void start();
  void stop();
  // Waits for the calls, returns their seconds, and starts again from 0.
  double take();

 private:
  void mark();

  Context context_;
  const cuda::Stream* stream_;
  Stopwatch watch_;
  double seconds_ = 0;
  std::vector<cuda::Event> events_;  // Starts and stops alternate.
  std::size_t marks_ = 0;
};

}  // namespace kernstamp::detail
