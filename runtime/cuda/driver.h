// A Driver makes the CUDA calls that the owners need, on one device. Only runtime_driver.cc
// includes CUDA's headers; tests put a model of the device here, to make each call fail in turn.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "kernstamp/cuda.h"
#include "kernstamp/status.h"

struct CUevent_st;

namespace kernstamp::detail {

struct GpuProperties {
  int ordinal = 0;
  std::string name;
  int architecture = 0;  // 90 for sm_90
  int multiprocessors = 0;
};

struct Allocation {
  enum class Kind : std::uint8_t { unknown, device, shared };  // shared: managed or pinned

  Kind kind = Kind::unknown;
  int ordinal = 0;
  std::size_t bytes_left = 0;  // from the pointer to the allocation's end
};

// Running out of memory is `out_of_memory`, code for another GPU is `unavailable`, and any other
// failure is `device_error`.
class Driver {
 public:
  virtual ~Driver() = default;

  [[nodiscard]] virtual const GpuProperties& properties() const = 0;

  // Calls `body(argument)`, which returns a cudaError_t, with the device current.
  virtual Status invoke(const char* what, int (*body)(const void*), const void* argument) = 0;
  template <class Body>
  Status call(const char* what, const Body& body) {
    const auto run = [](const void* own) { return (*static_cast<const Body*>(own))(); };
    return invoke(what, run, static_cast<const void*>(&body));
  }

  virtual Result<CUstream_st*> create_stream() = 0;
  virtual void destroy(CUstream_st* stream) = 0;
  virtual Result<int> ordinal_of(CUstream_st* stream) = 0;
  virtual Result<bool> is_capturing(CUstream_st* stream) = 0;
  virtual Status synchronize(CUstream_st* stream) = 0;
  virtual Status synchronize_device() = 0;

  virtual Result<CUevent_st*> create_event(bool timing) = 0;
  virtual void destroy(CUevent_st* event) = 0;
  virtual Status record(CUevent_st* event, CUstream_st* stream) = 0;
  virtual Status wait(CUstream_st* stream, CUevent_st* event) = 0;
  virtual Status synchronize(CUevent_st* event) = 0;
  virtual Result<double> seconds_between(CUevent_st* start, CUevent_st* stop) = 0;

  virtual Result<void*> allocate(std::size_t bytes, CUstream_st* stream) = 0;
  virtual void free(void* memory, CUstream_st* stream) = 0;
  // Gives the pool's idle memory back to the GPU, with what `stream` is about to free.
  virtual Status release_cached(CUstream_st* stream) = 0;
  virtual Result<std::size_t> reserved_bytes() = 0;
  virtual Result<void*> allocate_pinned(std::size_t bytes) = 0;
  virtual void free_pinned(void* memory) = 0;
  virtual Result<Allocation> allocation_of(const void* pointer) = 0;

  virtual Status copy(void* to, const void* from, std::size_t bytes, CUstream_st* stream) = 0;
  virtual Status zero(void* memory, std::size_t bytes, CUstream_st* stream) = 0;
};

// runtime_driver.cc defines this, or no_driver.cc in a build without CUDA.
Result<std::unique_ptr<Driver>> open_driver(int ordinal, const cuda::Limits& limits);

}  // namespace kernstamp::detail
