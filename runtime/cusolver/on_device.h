// A library takes its device from the thread, which a plan must leave as it was.
#pragma once

#include "kernstamp/detail/queue.h"

namespace kernstamp::cusolver::detail {

// Calls `body()` with the device current, and returns its Status or Result.
template <class Body>
auto on_device(kernstamp::detail::Queue& queue, const Body& body) -> decltype(body()) {
  decltype(body()) result = Status();
  KERNSTAMP_TRY(queue.launch(nullptr, [&](const kernstamp::detail::Launch&) {
    result = body();
    return 0;
  }));
  return result;
}

}  // namespace kernstamp::cusolver::detail
