// A library takes its device from the thread, which a plan must leave as it was.
#pragma once

#include "kernstamp/detail/queue.h"

namespace kernstamp::cusolver::detail {

// Calls `body()`, which returns a Status, with the device current.
template <class Body>
Status on_device(kernstamp::detail::Queue& queue, const Body& body) {
  Status status;
  KERNSTAMP_TRY(queue.launch(nullptr, [&](const kernstamp::detail::Launch&) {
    status = body();
    return 0;
  }));
  return status;
}

}  // namespace kernstamp::cusolver::detail
