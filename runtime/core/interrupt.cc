#include "core/interrupt.h"

#include <utility>

namespace kernstamp::detail {

Interrupt::Listener& Interrupt::listener() noexcept {
  thread_local Listener own;
  return own;
}

Interrupt::Interrupt() noexcept : outer_(std::exchange(listener(), {this, true})) {}

Interrupt::~Interrupt() { listener() = outer_; }

bool interrupted() noexcept {
  // To answer, Python takes its lock, for which another thread can keep it waiting 5 ms.
  constexpr std::chrono::milliseconds kInterval{200};
  const auto [interrupt, asks] = Interrupt::listener();
  if (interrupt == nullptr) return false;
  if (asks && !interrupt->stopped_) {
    const auto now = std::chrono::steady_clock::now();
    auto& next = interrupt->next_question_;
    if (next == std::chrono::steady_clock::time_point()) next = now + kInterval;
    if (now >= next) {
      next = now + kInterval;
      interrupt->stopped_ = interrupt->should_stop();
    }
  }
  return interrupt->stopped_;
}

Status unless_interrupted() noexcept {
  const Interrupt* interrupt = Interrupt::listener().interrupt;
  if (interrupt == nullptr || !interrupt->stopped()) return {};
  return {Code::unavailable, "the call was interrupted"};
}

}  // namespace kernstamp::detail
