#pragma once

#include <cstddef>

namespace kernstamp::detail {

// How often this thread has called operator new.
std::size_t heap_allocations();

}  // namespace kernstamp::detail
