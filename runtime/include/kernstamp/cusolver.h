// The solvers of cuSOLVER and cuBLAS. Link kernstamp::cusolver; docs/cusolver.md is the manual.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/solve.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

struct cusolverDnContext;  // a cusolverDnHandle_t points to one
struct cusolverSpContext;

namespace kernstamp::cusolver {

// Lets solve::plan on this context take any size, complex numbers and QR.
Status register_kernels(const Context& context);

// A square system in compressed sparse rows, counting from 0. Columns rise within each row. Each
// array may be in host memory or the GPU's, and has exactly its length.
struct SparseSystem {
  // Method::qr, or Method::cholesky, for which the upper triangle may be left out. With none, the
  // matrix is taken as it is: Cholesky solves it if it can, and otherwise QR does.
  std::optional<solve::Method> method = {};
  View<const std::int32_t> row_offsets = {};  // one more than there are rows
  View<const std::int32_t> columns = {};
  solve::Input values = {};
  solve::Input b = {};
  solve::Output x = {};
};

// Waits for the result. A matrix that is malformed, singular or unfit for the method is an error
// with the number "row", and x is then untouched.
Status solve_sparse(const SparseSystem& system, const cuda::Stream& stream) noexcept;

namespace detail {
template <class Api>
class HandleCache;
}

// A handle that nobody else uses until this is destroyed. Do not destroy the handle itself, and put
// back any setting that you change, other than its stream.
template <class Handle>
class Lease {
 public:
  // Null once moved from.
  [[nodiscard]] Handle* get() const noexcept { return owner_ ? handle_ : nullptr; }

 private:
  template <class Api>
  friend class detail::HandleCache;
  Lease(Handle* handle, void* owner, void (*give_back)(void*))
      : handle_(handle), owner_(owner, give_back) {}

  Handle* handle_;
  std::unique_ptr<void, void (*)(void*)> owner_;
};

// For calls of your own, in this thread's current CUDA context. The handle is bound to `stream`, or
// to cudaStreamPerThread if that is null.
Result<Lease<cusolverDnContext>> dense_handle(CUstream_st* stream = nullptr) noexcept;
Result<Lease<cusolverSpContext>> sparse_handle(CUstream_st* stream = nullptr) noexcept;

// Destroys the current context's idle handles, but for those that other living threads keep.
// Nothing else destroys any, so call this to get their memory back, or to satisfy a leak checker.
Status release_handles() noexcept;

}  // namespace kernstamp::cusolver
