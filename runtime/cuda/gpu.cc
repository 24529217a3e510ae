#include "cuda/gpu.h"

#include <sstream>

#include "kernstamp/detail/checks.h"

namespace kernstamp {
namespace detail {
namespace {

// "800,900" becomes "sm_80, sm_90".
std::string architecture_names(const char* list) {
  std::istringstream items(list);
  std::string names;
  for (std::string item; std::getline(items, item, ',');) {
    names += (names.empty() ? "sm_" : ", sm_") + item.substr(0, item.size() - 1);
  }
  return names;
}

}  // namespace

Gpu::Gpu(std::unique_ptr<Driver> driver, const cuda::Limits& limits)
    : driver_(std::move(driver)), max_bytes_(limits.max_bytes) {}

Gpu::~Gpu() {
  for (FaultRecord* record : spare_records_) driver_->free_pinned(record);
}

Result<Gpu*> Gpu::of(const Context& context) noexcept {
  auto* gpu = static_cast<Gpu*>(ContextAccess::state(context).device.get());
  if (gpu != nullptr) return gpu;
  return Status(Code::invalid_argument, "the context is the CPU's; cuda::open gives a GPU's");
}

std::string Gpu::name() const {
  const GpuProperties& gpu = driver_->properties();
  return "GPU " + std::to_string(gpu.ordinal) + " (" + gpu.name + ", sm_" +
         std::to_string(gpu.architecture) + ")";
}

Status Gpu::load(const Kernel& kernel) {
  if (kernel.code->load == nullptr) return {};
  Status status = driver_->call("loading a kernel", kernel.code->load);
  if (status.code() != Code::unavailable) return status;
  return Status::with_text(
      Code::unavailable, std::string(kernel.name) + " was compiled for " +
                             architecture_names(kernel.code->architectures) + ", which " + name() +
                             " cannot run; add it to CMAKE_CUDA_ARCHITECTURES (" +
                             status.message() + ")");
}

Result<void*> Gpu::allocate_uncounted(std::size_t bytes, CUstream_st* stream) noexcept {
  Result<void*> memory = driver_->allocate(bytes, stream);
  if (memory.status().code() != Code::out_of_memory) return memory;
  const Status released = driver_->release_cached(stream);
  memory = released.ok() ? driver_->allocate(bytes, stream) : released;
  if (memory.status().code() != Code::out_of_memory) return memory;
  // A pool keeps what it gathered for a request that failed, which is all of the GPU's memory.
  static_cast<void>(driver_->release_cached(stream));
  return Status(Code::out_of_memory,
                "the GPU has no room for {bytes} bytes, with {in_use} in use by this context",
                bytes, current_bytes_.load());
}

Result<void*> Gpu::allocate(std::size_t bytes, CUstream_st* stream) noexcept {
  // The bytes are counted first, so that threads cannot pass the cap together.
  std::size_t before = claimed_bytes_;
  do {
    if (bytes > max_bytes_ - before) {
      return Status(Code::out_of_memory,
                    "{bytes} bytes were asked for, but {in_use} of the {limit} allowed are in use",
                    bytes, before, max_bytes_);
    }
  } while (!claimed_bytes_.compare_exchange_weak(before, before + bytes));

  Result<void*> memory = allocate_uncounted(bytes, stream);
  if (!memory.ok()) {
    claimed_bytes_ -= bytes;
    return memory;
  }
  const std::size_t now = current_bytes_ += bytes;
  std::size_t peak = peak_bytes_;
  while (peak < now && !peak_bytes_.compare_exchange_weak(peak, now)) {
  }
  return memory;
}

void Gpu::free(void* memory, std::size_t bytes, CUstream_st* stream) noexcept {
  driver_->free(memory, stream);
  current_bytes_ -= bytes;
  claimed_bytes_ -= bytes;
}

Result<cuda::MemoryUse> Gpu::memory_use() const {
  KERNSTAMP_ASSIGN(const std::size_t reserved, driver_->reserved_bytes());
  return cuda::MemoryUse{current_bytes_, peak_bytes_, reserved};
}

Result<FaultRecord*> Gpu::take_record() {
  const std::scoped_lock lock(records_mutex_);
  if (spare_records_.empty()) {
    spare_records_.reserve(records_made_ + 1);  // so that give_back cannot fail
    KERNSTAMP_ASSIGN(void* const memory, driver_->allocate_pinned(sizeof(FaultRecord)));
    ++records_made_;
    spare_records_.push_back(static_cast<FaultRecord*>(memory));
  }
  FaultRecord* record = spare_records_.back();
  spare_records_.pop_back();
  *record = {};
  return record;
}

void Gpu::give_back(FaultRecord* record) noexcept {
  const std::scoped_lock lock(records_mutex_);
  spare_records_.push_back(record);
}

}  // namespace detail

namespace cuda {

Result<MemoryUse> memory_use(const Context& context) {
  KERNSTAMP_ASSIGN(detail::Gpu* const gpu, detail::Gpu::of(context));
  return gpu->memory_use();
}

}  // namespace cuda
}  // namespace kernstamp
