#include "embedding_bag/readback.h"

#include "cuda/gpu.h"

namespace kernstamp::embedding_bag::detail {

std::vector<std::vector<std::byte>> read_back(kernstamp::detail::Queue& queue, const void* array,
                                              bool wide, std::span<const Range> parts) {
  kernstamp::detail::Driver& driver = queue.gpu().driver();
  const Result<bool> capturing = driver.is_capturing(queue.native());
  if (!capturing.ok() || *capturing) return {};

  // Nothing may throw once a copy is queued, since its memory would be freed.
  const std::int64_t width = wide ? 8 : 4;
  std::vector<std::vector<std::byte>> copies;
  copies.reserve(parts.size());
  for (const Range& part : parts) copies.emplace_back((part.end - part.begin) * width);

  bool copied = true;
  for (std::size_t i = 0; copied && i < parts.size(); ++i) {
    if (copies[i].empty()) continue;
    const std::byte* from = static_cast<const std::byte*>(array) + parts[i].begin * width;
    copied = driver.copy(copies[i].data(), from, copies[i].size(), queue.native()).ok();
  }
  // The queue's own wait would take the faults that the caller has yet to see.
  if (!driver.synchronize(queue.native()).ok() || !copied) return {};
  return copies;
}

}  // namespace kernstamp::embedding_bag::detail
