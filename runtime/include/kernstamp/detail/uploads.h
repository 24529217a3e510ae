// Holds the arrays that a plan owns on a GPU.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "kernstamp/cuda.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::detail {

class Uploads {
 public:
  explicit Uploads(const Context& context) : context_(context) {}
  Uploads(const Uploads&) = delete;
  Uploads& operator=(const Uploads&) = delete;
  // This waits for the device, since launches on any stream may still be reading the arrays.
  ~Uploads();

  // Copies the values, and waits. On the CPU it returns their own address.
  template <class T>
  Result<const T*> add(const std::vector<T>& values) {
    KERNSTAMP_ASSIGN(const void* const copy, add_bytes(std::as_bytes(std::span(values))));
    return static_cast<const T*>(copy);
  }

 private:
  Result<const void*> add_bytes(View<const std::byte> bytes);

  Context context_;
  std::optional<cuda::Stream> stream_;
  std::vector<cuda::Buffer<std::byte>> buffers_;
};

}  // namespace kernstamp::detail
