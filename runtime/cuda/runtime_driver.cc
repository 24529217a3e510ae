#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <utility>

#include "cuda/driver.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::detail {
namespace {

Status check(const char* what, cudaError_t error) {
  if (error == cudaSuccess) return {};
  cudaGetLastError();  // it is reported here, so the caller's own next check must not see it
  switch (error) {
    case cudaErrorMemoryAllocation:
      return Status(Code::out_of_memory, "CUDA is out of memory").about(what);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      return Status(Code::unavailable, cudaGetErrorString(error)).about(what);
    default:
      return Status(Code::device_error, cudaGetErrorString(error)).about(what);
  }
}

// Linking the driver's library would keep the program from starting where there is none, so its
// functions are looked up. They take a device's ordinal as its CUdevice.
struct DriverCalls {
  PFN_cuDeviceGetName_v2000 device_name = nullptr;
  PFN_cuPointerGetAttributes_v7000 pointer_attributes = nullptr;
  PFN_cuStreamGetCtx_v9020 stream_context = nullptr;
  PFN_cuCtxPushCurrent_v4000 push_context = nullptr;
  PFN_cuCtxPopCurrent_v4000 pop_context = nullptr;
  PFN_cuCtxGetDevice_v2000 current_device = nullptr;

  cudaError_t find() {
    cudaError_t error = cudaSuccess;
    const auto find_one = [&error](const char* name, auto& function) {
      if (error != cudaSuccess) return;
      error = cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(&function), 12000,
                                               cudaEnableDefault, nullptr);
      if (error == cudaSuccess && function == nullptr) error = cudaErrorCallRequiresNewerDriver;
    };
    find_one("cuDeviceGetName", device_name);
    find_one("cuPointerGetAttributes", pointer_attributes);
    find_one("cuStreamGetCtx", stream_context);
    find_one("cuCtxPushCurrent", push_context);
    find_one("cuCtxPopCurrent", pop_context);
    find_one("cuCtxGetDevice", current_device);
    return error;
  }

  // cudaStreamGetDevice does this, but needs driver 570.
  CUresult stream_device(CUstream stream, CUdevice* device) const {
    CUcontext context = nullptr;
    CUresult result = stream_context(stream, &context);
    if (result == CUDA_SUCCESS) result = push_context(context);
    if (result != CUDA_SUCCESS) return result;
    result = current_device(device);
    const CUresult popped = pop_context(&context);
    return result != CUDA_SUCCESS ? result : popped;
  }
};

// The runtime gives the driver's errors the same numbers.
cudaError_t from_driver(CUresult result) { return static_cast<cudaError_t>(result); }

class RuntimeDriver final : public Driver {
 public:
  explicit RuntimeDriver(int ordinal) { properties_.ordinal = ordinal; }
  RuntimeDriver(const RuntimeDriver&) = delete;
  RuntimeDriver& operator=(const RuntimeDriver&) = delete;

  ~RuntimeDriver() override {
    if (pool_ != nullptr) release([this] { return cudaMemPoolDestroy(pool_); });
  }

  Status open(const cuda::Limits& limits) {
    KERNSTAMP_TRY(on_device("finding the driver", [this] { return calls_.find(); }));
    KERNSTAMP_TRY(read_properties());
    cudaMemPoolProps pool{};
    pool.allocType = cudaMemAllocationTypePinned;
    pool.location.type = cudaMemLocationTypeDevice;
    pool.location.id = properties_.ordinal;
    KERNSTAMP_TRY(on_device("creating a pool", [&] { return cudaMemPoolCreate(&pool_, &pool); }));
    // By default a pool empties at every synchronisation.
    std::uint64_t keep_bytes = limits.max_bytes;
    return on_device("creating a pool", [&] {
      return cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_bytes);
    });
  }

  [[nodiscard]] const GpuProperties& properties() const override { return properties_; }

  Status invoke(const char* what, int (*body)(const void*), const void* argument) override {
    return on_device(what, [&] { return static_cast<cudaError_t>(body(argument)); });
  }

  Result<CUstream_st*> create_stream() override {
    return produce<cudaStream_t>("creating a stream", [](cudaStream_t* stream) {
      return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    });
  }

  void destroy(CUstream_st* stream) override {
    release([&] { return cudaStreamDestroy(stream); });
  }

  Result<int> ordinal_of(CUstream_st* stream) override {
    return produce<int>("borrowing a stream", [&](int* ordinal) {
      // The legacy and per-thread streams are the current context's, and a new thread has none.
      cudaError_t error = from_driver(calls_.stream_device(stream, ordinal));
      if (error != cudaErrorDeviceUninitialized) return error;
      error = cudaSetDevice(properties_.ordinal);
      return error != cudaSuccess ? error : from_driver(calls_.stream_device(stream, ordinal));
    });
  }

  Result<bool> is_capturing(CUstream_st* stream) override {
    cudaStreamCaptureStatus capture{};
    KERNSTAMP_TRY(
        on_device("checking a stream", [&] { return cudaStreamIsCapturing(stream, &capture); }));
    return capture != cudaStreamCaptureStatusNone;
  }

  Status synchronize(CUstream_st* stream) override {
    return on_device("waiting for a stream", [&] { return cudaStreamSynchronize(stream); });
  }

  Status synchronize_device() override {
    return on_device("waiting for the device", [] { return cudaDeviceSynchronize(); });
  }

  Result<CUevent_st*> create_event(bool timing) override {
    return produce<cudaEvent_t>("creating an event", [&](cudaEvent_t* event) {
      return cudaEventCreateWithFlags(event, timing ? cudaEventDefault : cudaEventDisableTiming);
    });
  }

  void destroy(CUevent_st* event) override {
    release([&] { return cudaEventDestroy(event); });
  }

  Status record(CUevent_st* event, CUstream_st* stream) override {
    return on_device("recording an event", [&] { return cudaEventRecord(event, stream); });
  }

  Status wait(CUstream_st* stream, CUevent_st* event) override {
    return on_device("queueing a wait", [&] { return cudaStreamWaitEvent(stream, event); });
  }

  Status synchronize(CUevent_st* event) override {
    return on_device("waiting for an event", [&] { return cudaEventSynchronize(event); });
  }

  Result<double> seconds_between(CUevent_st* start, CUevent_st* stop) override {
    const Result<float> milliseconds = produce<float>("timing events", [&](float* elapsed) {
      return cudaEventElapsedTime(elapsed, start, stop);
    });
    KERNSTAMP_TRY(milliseconds.status());
    return *milliseconds / 1e3;
  }

  Result<void*> allocate(std::size_t bytes, CUstream_st* stream) override {
    return produce<void*>("allocating", [&](void** memory) {
      return cudaMallocFromPoolAsync(memory, bytes, pool_, stream);
    });
  }

  void free(void* memory, CUstream_st* stream) override {
    release([&] { return cudaFreeAsync(memory, stream); });
  }

  Status release_cached(CUstream_st* stream) override {
    const Result<bool> capturing = is_capturing(stream);
    if (!capturing.ok() || *capturing) return capturing.status();
    return on_device("releasing cached memory", [&] {
      // The pool can give back only what the host has seen freed.
      const cudaError_t error = cudaStreamSynchronize(stream);
      return error != cudaSuccess ? error : cudaMemPoolTrimTo(pool_, 0);
    });
  }

  Result<std::size_t> reserved_bytes() override {
    return produce<std::size_t>("measuring the pool", [this](std::size_t* bytes) {
      return cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, bytes);
    });
  }

  Result<void*> allocate_pinned(std::size_t bytes) override {
    return produce<void*>("pinning memory", [&](void** memory) {
      return cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    });
  }

  void free_pinned(void* memory) override {
    release([&] { return cudaFreeHost(memory); });
  }

  Result<Allocation> allocation_of(const void* pointer) override {
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    unsigned type = 0;
    unsigned managed = 0;
    int ordinal = 0;
    CUdeviceptr on_gpu = 0;
    CUdeviceptr start = 0;
    std::size_t bytes = 0;
    std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, names.size()> values = {&type, &managed, &ordinal, &on_gpu, &start, &bytes};
    KERNSTAMP_TRY(on_device("checking a pointer", [&] {
      // A thread that has made no CUDA call yet has no context for the driver to look in.
      const cudaError_t error = cudaSetDevice(properties_.ordinal);
      if (error != cudaSuccess) return error;
      const CUresult found =
          calls_.pointer_attributes(names.size(), names.data(), values.data(), address);
      return found == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
    }));
    // Unknown pointers succeed, with nulls.
    if (type == 0 || on_gpu != address || address - start > bytes) return Allocation{};
    const bool shared = managed != 0 || type == CU_MEMORYTYPE_HOST;
    return Allocation{shared ? Allocation::Kind::shared : Allocation::Kind::device, ordinal,
                      static_cast<std::size_t>(bytes - (address - start))};
  }

  Status copy(void* to, const void* from, std::size_t bytes, CUstream_st* stream) override {
    return on_device("copying",
                     [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream); });
  }

  Status zero(void* memory, std::size_t bytes, CUstream_st* stream) override {
    return on_device("clearing", [&] { return cudaMemsetAsync(memory, 0, bytes, stream); });
  }

 private:
  // cudaGetDeviceProperties has another symbol in each major version. With it, a program that is
  // linked to the wrong runtime would get the linker's error in place of check_runtime's.
  Status read_properties() {
    const int ordinal = properties_.ordinal;
    int major = 0;
    int minor = 0;
    int has_pools = 0;
    for (const auto& [attribute, value] :
         {std::pair{cudaDevAttrComputeCapabilityMajor, &major},
          {cudaDevAttrComputeCapabilityMinor, &minor},
          {cudaDevAttrMultiProcessorCount, &properties_.multiprocessors},
          {cudaDevAttrMemoryPoolsSupported, &has_pools}}) {
      KERNSTAMP_TRY(check("opening a GPU", cudaDeviceGetAttribute(value, attribute, ordinal)));
    }
    if (has_pools == 0) {
      return {Code::unavailable, "CUDA is unavailable: GPU {device} has no memory pools", ordinal};
    }
    properties_.architecture = major * 10 + minor;
    std::array<char, 256> name{};
    const CUresult named = calls_.device_name(name.data(), name.size() - 1, ordinal);
    properties_.name = name.data();
    return check("opening a GPU", from_driver(named));
  }

  // Makes the call with our device current, and then puts the caller's back.
  template <class Call>
  Status on_device(const char* what, const Call& call) {
    int previous = 0;
    KERNSTAMP_TRY(check(what, cudaGetDevice(&previous)));
    if (previous == properties_.ordinal) return check(what, call());
    KERNSTAMP_TRY(check(what, cudaSetDevice(properties_.ordinal)));
    Status status = check(what, call());
    const Status restored = check(what, cudaSetDevice(previous));
    return status.ok() ? restored : status;
  }

  template <class T, class Call>
  Result<T> produce(const char* what, const Call& call) {
    T value{};
    KERNSTAMP_TRY(on_device(what, [&] { return call(&value); }));
    return value;
  }

  // Destructors have no one to tell, and at process exit CUDA may be gone already.
  template <class Call>
  void release(const Call& call) {
    static_cast<void>(on_device("releasing", call));
  }

  GpuProperties properties_;
  cudaMemPool_t pool_ = nullptr;
  DriverCalls calls_;
};

// CMake refuses a toolkit of another major version, but pkg-config cannot.
Status check_runtime() {
  int linked = 0;
  if (cudaRuntimeGetVersion(&linked) != cudaSuccess) cudaGetLastError();
  if (linked == 0 || linked / 1000 == CUDART_VERSION / 1000) return {};
  return {Code::unavailable,
          "CUDA is unavailable: kernstamp was built with CUDA {required}, but this program was "
          "linked to the runtime of CUDA {have}",
          CUDART_VERSION / 1000, linked / 1000};
}

}  // namespace

Result<std::unique_ptr<Driver>> open_driver(int ordinal, const cuda::Limits& limits) {
  KERNSTAMP_TRY(check_runtime());
  int count = 0;  // left unwritten where there is no driver
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    cudaGetLastError();
    int version = 0;
    const bool has_driver = cudaDriverGetVersion(&version) == cudaSuccess && version != 0;
    return Status(Code::unavailable,
                  has_driver ? cudaGetErrorString(error) : "no NVIDIA driver is installed")
        .about("CUDA is unavailable");
  }
  if (ordinal >= count) {
    return Status(Code::unavailable, "there is no GPU {device}: this machine has {count}", ordinal,
                  count);
  }
  auto driver = std::make_unique<RuntimeDriver>(ordinal);
  KERNSTAMP_TRY(driver->open(limits));
  return std::unique_ptr<Driver>(std::move(driver));
}

}  // namespace kernstamp::detail
