// Implements sparse.h on cusolverSp.
#define DISABLE_CUSOLVER_DEPRECATED
#include <cusolverSp.h>

#include <algorithm>

#include "cusolver/libraries.h"
#include "cusolver/sparse.h"

namespace kernstamp::cusolver {
namespace detail {
namespace {

constexpr char kCreating[] = "creating a sparse cuSOLVER handle";
constexpr char kBinding[] = "binding a sparse cuSOLVER handle";
using SparseApi = LibraryApi<cusolverSpContext, cusolverSpCreate, cusolverSpSetStream,
                             cusolverSpDestroy, kCreating, kBinding>;

// Calls `use(handle, description)`, where the latter is of a general matrix that counts from 0.
template <class Use>
Status with_handle(CUstream_st* stream, const Use& use) {
  KERNSTAMP_ASSIGN(const auto& handle, sparse_handle(stream));
  cusparseMatDescr_t description = nullptr;
  if (cusparseCreateMatDescr(&description) != CUSPARSE_STATUS_SUCCESS) {
    return {Code::out_of_memory, "cuSPARSE could not describe a matrix"};
  }
  Status status = use(handle.get(), description);
  cusparseDestroyMatDescr(description);
  return status;
}

}  // namespace

Status order_rows(const Pattern& pattern, std::span<std::int32_t> order, CUstream_st* stream) {
  return with_handle(stream, [&](cusolverSpHandle_t handle, cusparseMatDescr_t description) {
    return check(
        "ordering the rows",
        cusolverSpXcsrmetisndHost(handle, pattern.n, pattern.entries, description,
                                  pattern.row_offsets, pattern.columns, nullptr, order.data()));
  });
}

Result<std::optional<int>> factor_and_solve(const SparseCall& call, CUstream_st* stream) {
  int failed_row = -1;
  KERNSTAMP_TRY(with_handle(stream, [&](cusolverSpHandle_t handle, cusparseMatDescr_t description) {
    return with_vendor_type(call.type, [&]<class T>(T) {
      const auto routine = call.method == solve::Method::qr
                               ? KERNSTAMP_ROUTINE(cusolverSp, csrlsvqr)
                               : KERNSTAMP_ROUTINE(cusolverSp, csrlsvchol);
      const Pattern& pattern = call.pattern;
      return check("the sparse solver",
                   routine(handle, pattern.n, pattern.entries, description,
                           static_cast<const T*>(call.values), pattern.row_offsets, pattern.columns,
                           static_cast<const T*>(call.b), call.tolerance, /*reorder=*/0,
                           static_cast<T*>(call.x), &failed_row));
    });
  }));
  if (failed_row < 0) return std::optional<int>();
  // The GPU's Cholesky counts from 1, unlike its QR and both of the host's routines.
  return std::optional(call.method == solve::Method::qr ? failed_row : std::max(failed_row - 1, 0));
}

Status release_sparse_handles() noexcept { return HandleCache<SparseApi>::release(); }

}  // namespace detail

Result<Lease<cusolverSpContext>> sparse_handle(CUstream_st* stream) noexcept {
  return detail::HandleCache<detail::SparseApi>::lease(stream);
}

}  // namespace kernstamp::cusolver
