// Lets a binding stop a long call on the CPU, as Python must for Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>

#include "kernstamp/status.h"

namespace kernstamp::detail {

// While one exists, the calls of its thread ask it from time to time whether to stop.
class Interrupt {
 public:
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;

  // Each thread listens to one Interrupt or none. Only the thread that made it asks it.
  struct Listener {
    Interrupt* interrupt = nullptr;
    bool asks = false;
  };
  static Listener& listener() noexcept;

  [[nodiscard]] bool stopped() const noexcept { return stopped_; }

 protected:
  Interrupt() noexcept;
  ~Interrupt();

 private:
  friend bool interrupted() noexcept;

  virtual bool should_stop() noexcept = 0;

  Listener outer_;
  std::atomic<bool> stopped_ = false;
  std::chrono::steady_clock::time_point next_question_ = {};
};

// Work calls this at least every tenth of a second or so, and gives up once it is true. It reads
// the clock, and is always false in a program with no Interrupt.
bool interrupted() noexcept;

// Returns an error if interrupted() has been true in this call.
Status unless_interrupted() noexcept;

}  // namespace kernstamp::detail
