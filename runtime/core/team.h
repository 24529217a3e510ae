// Runs work on OpenMP's threads, which a process such as PyTorch's has started already.
#pragma once

#include <atomic>
#include <cfenv>

#include "core/interrupt.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::detail {

// Returns how many of the wanted threads OpenMP can be asked for. It would hang in a forked child,
// and end the process if a thread could not start.
int team_size(int wanted) noexcept;

// Checks a caller's number of threads. Each family is compiled with OpenMP or without, and the core
// never is, so this is static.
[[maybe_unused]] static Status check_team(const char* name, int threads, int most) noexcept {
  if (threads < 1 || threads > most) {
    return refuse(name, "it is {value}, but must be from 1 to {limit}", threads, most);
  }
#ifndef _OPENMP
  if (threads > 1) return Status(Code::unavailable, "this build has no OpenMP").about("threads");
#endif
  return {};
}

// Returns once `busy` is 0, and listens for an interrupt until then.
void wait_for_team(const std::atomic<int>& busy) noexcept;

// Calls `body` on up to `threads` threads, the caller's among them, so it must claim its work piece
// by piece. All have the caller's floating-point mode. The team is never cut to fit the work, since
// OpenMP would end the spare threads, and start them again for the next full team.
template <class Body>
static void run_team([[maybe_unused]] int threads, const Body& body) {
#ifdef _OPENMP
  if (const int size = team_size(threads); size > 1) {
    std::fenv_t mode;
    std::fegetenv(&mode);
    Interrupt::Listener* const caller = &Interrupt::listener();
    Interrupt* const interrupt = caller->interrupt;
    std::atomic<int> busy = 0;
#pragma omp parallel num_threads(size)
    if (Interrupt::Listener& own = Interrupt::listener(); &own == caller) {
      body();
      if (interrupt != nullptr) wait_for_team(busy);
    } else {
      ++busy;
      std::fenv_t before;
      std::fegetenv(&before);
      std::fesetenv(&mode);
      own = {interrupt, false};
      body();
      own = {};
      std::fesetenv(&before);
      --busy;
    }
    return;
  }
#endif
  body();
}

}  // namespace kernstamp::detail
