#pragma once

#include <cublas_v2.h>
#include <cusolver_common.h>

#include "cusolver/handle_cache.h"

namespace kernstamp::cusolver::detail {

// `what` is a literal.
Status check(const char* what, cusolverStatus_t status) noexcept;
Status check(const char* what, cublasStatus_t status) noexcept;

Status current_context(ContextKey& key) noexcept;

// Gives a HandleCache one library's calls. `kCreating` and `kBinding` name them in errors.
template <class Own, auto kCreate, auto kBind, auto kDestroy, auto& kCreating, auto& kBinding>
struct LibraryApi {
  using Handle = Own;
  static Status current(ContextKey& key) { return current_context(key); }
  static Status create(Handle*& handle) { return check(kCreating, kCreate(&handle)); }
  static Status bind(Handle* handle, CUstream_st* stream) {
    return check(kBinding, kBind(handle, stream != nullptr ? stream : cudaStreamPerThread));
  }
  static void destroy(Handle* handle) { kDestroy(handle); }
};

Result<Lease<cublasContext>> blas_handle(CUstream_st* stream) noexcept;

Status release_sparse_handles() noexcept;

// Picks the overload for T, from four in the order of solve::Type.
template <class T, class S, class D, class C, class Z>
constexpr auto for_type(S single, D twice, C complex, Z wide) {
  if constexpr (std::is_same_v<T, float>) {
    return single;
  } else if constexpr (std::is_same_v<T, double>) {
    return twice;
  } else if constexpr (std::is_same_v<T, cuComplex>) {
    return complex;
  } else {
    return wide;
  }
}

// Names the routine `prefix`?`name` for the type T that is in scope.
#define KERNSTAMP_ROUTINE(prefix, name) \
  for_type<T>(prefix##S##name, prefix##D##name, prefix##C##name, prefix##Z##name)

// Returns `visit(T())`, with the vendor's complex types.
template <class Visit>
auto with_vendor_type(solve::Type type, const Visit& visit) {
  if (type == solve::Type::f32) return visit(float());
  if (type == solve::Type::f64) return visit(double());
  if (type == solve::Type::c64) return visit(cuComplex());
  return visit(cuDoubleComplex());
}

}  // namespace kernstamp::cusolver::detail
