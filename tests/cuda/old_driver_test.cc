// The real Driver, over a stand-in for NVIDIA's driver 525 with two GPUs. The linker sends our
// calls of the CUDA runtime to the __wrap_ functions.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "cuda/driver.h"

struct CUctx_st {
  int device;
};

struct CUstream_st {
  CUctx_st* context;
};

namespace {

constexpr int kDriverVersion = 12000;
int runtime_version = CUDART_VERSION;
CUctx_st contexts[] = {{0}, {1}};
std::vector<CUctx_st*> context_stack;

CUresult device_name(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "Tesla T4 number %d", device);
  return CUDA_SUCCESS;
}

CUresult stream_context(CUstream stream, CUcontext* context) {
  if (stream == cudaStreamLegacy && context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stream == cudaStreamLegacy ? context_stack.back() : stream->context;
  return *context != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult push_context(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext* context) {
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult current_device(CUdevice* device) {
  *device = context_stack.back()->device;
  return CUDA_SUCCESS;
}

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

cudaError_t answer(int* to, int value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names
extern "C" {

cudaError_t __wrap_cudaStreamGetDevice(cudaStream_t, int*) {
  return cudaErrorCallRequiresNewerDriver;
}

cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                    unsigned version, unsigned long long,
                                                    cudaDriverEntryPointQueryResult*) {
  if (version > kDriverVersion) return cudaErrorInvalidValue;
  std::map<std::string, void*> known = {
      {"cuDeviceGetName", reinterpret_cast<void*>(device_name)},
      {"cuPointerGetAttributes", reinterpret_cast<void*>(unsupported)},
      {"cuStreamGetCtx", reinterpret_cast<void*>(stream_context)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)},
      {"cuCtxGetDevice", reinterpret_cast<void*>(current_device)}};
  *function = known[name];
  return cudaSuccess;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const std::map<cudaDeviceAttr, int> known = {{cudaDevAttrComputeCapabilityMajor, 7},
                                               {cudaDevAttrComputeCapabilityMinor, 5},
                                               {cudaDevAttrMultiProcessorCount, 40},
                                               {cudaDevAttrMemoryPoolsSupported, 1}};
  return answer(value, known.at(attribute));
}

cudaError_t __wrap_cudaSetDevice(int device) {
  context_stack = {&contexts[device]};
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDevice(int* device) {
  return answer(device, context_stack.empty() ? 0 : context_stack.back()->device);
}

cudaError_t __wrap_cudaGetDeviceCount(int* count) { return answer(count, 2); }

cudaError_t __wrap_cudaRuntimeGetVersion(int* version) { return answer(version, runtime_version); }

cudaError_t __wrap_cudaMemPoolCreate(cudaMemPool_t*, const cudaMemPoolProps*) {
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return cudaSuccess;
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace kernstamp::detail {
namespace {

TEST(OldDriver, DescribesTheGpu) {
  const GpuProperties gpu = open_driver(1, {}).value()->properties();
  EXPECT_EQ(gpu.name, "Tesla T4 number 1");
  EXPECT_EQ(gpu.architecture, 75);
  EXPECT_EQ(gpu.multiprocessors, 40);
}

TEST(OldDriver, FindsTheGpuOfAStreamAndLeavesTheContextAsItWas) {
  const std::unique_ptr<Driver> driver = open_driver(0, {}).value();
  context_stack = {&contexts[0]};
  for (CUctx_st& context : contexts) {
    CUstream_st stream = {&context};
    EXPECT_EQ(driver->ordinal_of(&stream).value(), context.device);
    EXPECT_EQ(context_stack, std::vector{&contexts[0]});
  }
  CUstream_st destroyed = {nullptr};
  EXPECT_EQ(driver->ordinal_of(&destroyed).status().code(), Code::device_error);
}

TEST(OldDriver, FindsTheLegacyStreamsGpuOnAThreadWithNoContext) {
  const std::unique_ptr<Driver> driver = open_driver(0, {}).value();
  context_stack.clear();
  EXPECT_EQ(driver->ordinal_of(cudaStreamLegacy).value(), 0);
}

TEST(OldDriver, ARuntimeOfAnotherMajorVersionIsNamed) {
  runtime_version = CUDART_VERSION + 1000;
  const Status status = open_driver(0, {}).status();
  runtime_version = CUDART_VERSION;
  EXPECT_EQ(status.code(), Code::unavailable);
  EXPECT_EQ(status.number("required"), CUDART_VERSION / 1000);
  EXPECT_EQ(status.number("have"), CUDART_VERSION / 1000 + 1);
}

}  // namespace
}  // namespace kernstamp::detail
