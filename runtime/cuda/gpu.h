// A GPU context owns its driver, the account of its pool, and spare fault records.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/driver.h"
#include "kernstamp/detail/fault.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {

class Gpu final : public Device {
 public:
  Gpu(std::unique_ptr<Driver> driver, const cuda::Limits& limits);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() override;

  // The CPU's context gives an error.
  static Result<Gpu*> of(const Context& context) noexcept;

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] std::string model() const override { return driver_->properties().name; }
  Status load(const Kernel& kernel) override;

  [[nodiscard]] Driver& driver() const noexcept { return *driver_; }

  // These are stream-ordered, and count against the cap. `bytes` is not 0.
  Result<void*> allocate(std::size_t bytes, CUstream_st* stream) noexcept;
  void free(void* memory, std::size_t bytes, CUstream_st* stream) noexcept;
  // A stream's own few bytes get the same second try, and are freed through the driver.
  Result<void*> allocate_uncounted(std::size_t bytes, CUstream_st* stream) noexcept;
  Result<cuda::MemoryUse> memory_use() const;

  // Records are reused, since unpinning memory waits for the whole device.
  Result<FaultRecord*> take_record();
  void give_back(FaultRecord* record) noexcept;

 private:
  std::unique_ptr<Driver> driver_;
  std::size_t max_bytes_;
  std::atomic<std::size_t> claimed_bytes_ = 0;  // also by requests that may yet fail
  std::atomic<std::size_t> current_bytes_ = 0;
  std::atomic<std::size_t> peak_bytes_ = 0;

  std::mutex records_mutex_;
  std::size_t records_made_ = 0;
  std::vector<FaultRecord*> spare_records_;
};

inline Status moved_from(const char* what) noexcept {
  return Status(Code::invalid_argument, "it was moved from").about(what);
}

}  // namespace kernstamp::detail
