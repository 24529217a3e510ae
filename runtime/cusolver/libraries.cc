#include "cusolver/libraries.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>

namespace kernstamp::cusolver {
namespace detail {
namespace {

// Linking the driver's library would keep the program from starting where there is none.
struct DriverCalls {
  DriverCalls() {
    find("cuCtxGetCurrent", get_current);
    find("cuCtxGetId", get_id);
  }

  template <class Function>
  void find(const char* name, Function& function) {
    if (error != cudaSuccess) return;
    error = cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(&function), 12000,
                                             cudaEnableDefault, nullptr);
    if (error == cudaSuccess && function == nullptr) error = cudaErrorInsufficientDriver;
  }

  bool read(ContextKey& key) const {
    CUcontext context = nullptr;
    unsigned long long id = 0;
    const bool alive = get_current(&context) == CUDA_SUCCESS && context != nullptr &&
                       get_id(context, &id) == CUDA_SUCCESS;
    key = {context, id};
    return alive;
  }

  cudaError_t error = cudaSuccess;
  PFN_cuCtxGetCurrent_v4000 get_current = nullptr;
  PFN_cuCtxGetId_v12000 get_id = nullptr;
};

constexpr char kCreatingDense[] = "creating a cuSOLVER handle";
constexpr char kBindingDense[] = "binding a cuSOLVER handle";
using DenseApi = LibraryApi<cusolverDnContext, cusolverDnCreate, cusolverDnSetStream,
                            cusolverDnDestroy, kCreatingDense, kBindingDense>;

constexpr char kCreatingBlas[] = "creating a cuBLAS handle";
constexpr char kBindingBlas[] = "binding a cuBLAS handle";
using BlasApi = LibraryApi<cublasContext, cublasCreate, cublasSetStream, cublasDestroy,
                           kCreatingBlas, kBindingBlas>;

}  // namespace

Status check(const char* what, cusolverStatus_t status) noexcept {
  if (status == CUSOLVER_STATUS_SUCCESS) return {};
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) {
    return Status(Code::out_of_memory, "cuSOLVER is out of memory").about(what);
  }
  return Status(Code::device_error, "cuSOLVER returned status {status}", static_cast<int>(status))
      .about(what);
}

Status check(const char* what, cublasStatus_t status) noexcept {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  const Code code = status == CUBLAS_STATUS_ALLOC_FAILED ? Code::out_of_memory : Code::device_error;
  return Status(code, cublasGetStatusString(status)).about(what);
}

Status current_context(ContextKey& key) noexcept {
  static const DriverCalls driver;
  if (driver.error == cudaSuccess && driver.read(key)) [[likely]] {
    return {};
  }
  // A new thread has no context until its first call of the runtime; nor has any after a reset.
  const cudaError_t error = driver.error != cudaSuccess ? driver.error : cudaFree(nullptr);
  if (error == cudaSuccess && driver.read(key)) return {};
  cudaGetLastError();
  return Status(Code::unavailable,
                error != cudaSuccess ? cudaGetErrorString(error) : "this thread has no context")
      .about("CUDA is unavailable");
}

Result<Lease<cublasContext>> blas_handle(CUstream_st* stream) noexcept {
  return HandleCache<BlasApi>::lease(stream);
}

}  // namespace detail

Result<Lease<cusolverDnContext>> dense_handle(CUstream_st* stream) noexcept {
  return detail::HandleCache<detail::DenseApi>::lease(stream);
}

Status release_handles() noexcept {
  KERNSTAMP_TRY(detail::HandleCache<detail::DenseApi>::release());
  KERNSTAMP_TRY(detail::HandleCache<detail::BlasApi>::release());
  return detail::release_sparse_handles();
}

}  // namespace kernstamp::cusolver
