// A model of a machine's GPUs, so that the owners' logic is tested where there is none.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/driver.h"
#include "kernstamp/cuda.h"

namespace kernstamp::detail {

// Streams are as lazy as CUDA allows: work runs only when something waits for it, so a missing
// wait gives a wrong result every time. Must outlive its contexts.
class Model {
 public:
  Context open(int ordinal = 0, const cuda::Limits& limits = {});
  std::unique_ptr<Driver> driver(int ordinal);

  // A stream such as a caller would bring.
  CUstream_st* foreign_stream(int ordinal);
  // Queues `work`, as a kernel launch would.
  void enqueue(CUstream_st* stream, std::function<void()> work);

  // The streams, events and allocations that have not been given back.
  [[nodiscard]] std::size_t live() const { return handles_ + allocations_.size(); }

  std::size_t capacity = std::size_t{1} << 24;  // freed memory counts until the cache is released
  std::size_t cached = 0;
  std::size_t calls = 0;         // of those that can fail
  std::size_t failing_call = 0;  // counting from 1
  Code failure = Code::device_error;
  std::size_t releases = 0;  // of the cache
  bool capturing = false;
  // For emulated kernels, which run at once: so does all other work, and each allocation ends at a
  // page that cannot be touched.
  bool emulating = false;
  std::function<void()> during_next_allocation;

 private:
  class ModelDriver;

  struct Stream {
    int ordinal = 0;
    std::vector<std::function<void()>> work;
    std::size_t done = 0;

    void run_until(std::size_t end);
  };

  std::recursive_mutex mutex_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::map<const std::byte*, Allocation> allocations_;
  std::size_t handles_ = 0;
  std::size_t used_ = 0;
};

}  // namespace kernstamp::detail
