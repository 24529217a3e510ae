// Implements dense.h on cuSOLVER and cuBLAS.
#include <cusolverDn.h>

#include <algorithm>

#include "cusolver/dense.h"
#include "cusolver/libraries.h"

namespace kernstamp::cusolver::detail {
namespace {

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;
// The batched routines give each system a small part of the GPU, and so suit many small ones.
constexpr int kMostBatchedRows = 512;
constexpr int kLeastBatch = 4;

template <class T>
class Routines {
  static constexpr bool kComplex = !std::is_floating_point_v<T>;
  static constexpr cublasOperation_t kAdjoint = kComplex ? CUBLAS_OP_C : CUBLAS_OP_T;

 public:
  Routines(const Packed& packed, cusolverDnHandle_t solver, cublasHandle_t blas)
      : p_(packed), solver_(solver), blas_(blas) {}

  Status measure(int& elements) const {
    const char* what = "sizing cuSOLVER's workspace";
    if (p_.lu) {
      return check(what, KERNSTAMP_ROUTINE(cusolverDn, getrf_bufferSize)(solver_, p_.n, p_.n,
                                                                         nullptr, p_.n, &elements));
    }
    if (p_.cholesky) {
      return check(what, KERNSTAMP_ROUTINE(cusolverDn, potrf_bufferSize)(solver_, kLower, p_.n,
                                                                         nullptr, p_.n, &elements));
    }
    KERNSTAMP_TRY(check(what, KERNSTAMP_ROUTINE(cusolverDn, geqrf_bufferSize)(
                                  solver_, p_.rows, p_.n, nullptr, p_.rows, &elements)));
    const auto measure_reflecting =
        for_type<T>(cusolverDnSormqr_bufferSize, cusolverDnDormqr_bufferSize,
                    cusolverDnCunmqr_bufferSize, cusolverDnZunmqr_bufferSize);
    int reflecting = 0;
    KERNSTAMP_TRY(
        check(what, measure_reflecting(solver_, CUBLAS_SIDE_LEFT, kAdjoint, p_.rows, p_.rhs, p_.n,
                                       nullptr, p_.rows, nullptr, nullptr, p_.rows, &reflecting)));
    elements = std::max(elements, reflecting);
    return {};
  }

  Status factor() const {
    if (is_batched()) return factor_batch();
    for (int system = 0; system < p_.systems; ++system) KERNSTAMP_TRY(factor_one(system));
    return {};
  }

  Status substitute() const {
    if (is_batched()) return substitute_batch();
    for (int system = 0; system < p_.systems; ++system) KERNSTAMP_TRY(substitute_one(system));
    return {};
  }

 private:
  [[nodiscard]] bool is_batched() const {
    return p_.systems >= kLeastBatch && p_.rows <= kMostBatchedRows;
  }

  static T one() {
    if constexpr (kComplex) {
      return {1, 0};
    } else {
      return 1;
    }
  }

  [[nodiscard]] T* a(std::int64_t system) const {
    return static_cast<T*>(p_.a) + system * p_.rows * p_.n;
  }
  [[nodiscard]] T* x(std::int64_t system) const {
    return static_cast<T*>(p_.x) + system * p_.rows * p_.rhs;
  }
  [[nodiscard]] int* pivots(std::int64_t system) const { return p_.pivots + system * p_.n; }
  [[nodiscard]] T** all_a() const { return reinterpret_cast<T**>(p_.a_pointers); }
  [[nodiscard]] T** all_x() const { return reinterpret_cast<T**>(p_.x_pointers); }
  [[nodiscard]] T* scratch() const { return static_cast<T*>(p_.scratch); }
  // This takes an `info` that can only repeat the returned status.
  [[nodiscard]] int* spare() const { return p_.infos + p_.systems; }

  Status factor_one(int system) const {
    int* info = p_.infos + system;
    if (p_.lu) {
      return check("getrf",
                   KERNSTAMP_ROUTINE(cusolverDn, getrf)(solver_, p_.n, p_.n, a(system), p_.n,
                                                        scratch(), pivots(system), info));
    }
    if (p_.cholesky) {
      return check("potrf",
                   KERNSTAMP_ROUTINE(cusolverDn, potrf)(solver_, kLower, p_.n, a(system), p_.n,
                                                        scratch(), p_.scratch_elements, info));
    }
    T* scales = static_cast<T*>(p_.scales);
    const auto reflect =
        for_type<T>(cusolverDnSormqr, cusolverDnDormqr, cusolverDnCunmqr, cusolverDnZunmqr);
    const T unit = one();
    KERNSTAMP_TRY(check("geqrf", KERNSTAMP_ROUTINE(cusolverDn, geqrf)(
                                     solver_, p_.rows, p_.n, a(system), p_.rows, scales, scratch(),
                                     p_.scratch_elements, spare())));
    KERNSTAMP_TRY(check("ormqr", reflect(solver_, CUBLAS_SIDE_LEFT, kAdjoint, p_.rows, p_.rhs, p_.n,
                                         a(system), p_.rows, scales, x(system), p_.rows, scratch(),
                                         p_.scratch_elements, spare())));
    return check("trsm",
                 KERNSTAMP_ROUTINE(cublas, trsm_v2)(blas_, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER,
                                                    CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, p_.n, p_.rhs,
                                                    &unit, a(system), p_.rows, x(system), p_.rows));
  }

  Status substitute_one(int system) const {
    if (p_.lu) {
      return check("getrs", KERNSTAMP_ROUTINE(cusolverDn, getrs)(solver_, CUBLAS_OP_N, p_.n, p_.rhs,
                                                                 a(system), p_.n, pivots(system),
                                                                 x(system), p_.n, spare()));
    }
    return check("potrs",
                 KERNSTAMP_ROUTINE(cusolverDn, potrs)(solver_, kLower, p_.n, p_.rhs, a(system),
                                                      p_.n, x(system), p_.n, spare()));
  }

  Status factor_batch() const {
    if (p_.lu) {
      return check("getrfBatched",
                   KERNSTAMP_ROUTINE(cublas, getrfBatched)(blas_, p_.n, all_a(), p_.n, p_.pivots,
                                                           p_.infos, p_.systems));
    }
    if (p_.cholesky) {
      return check("potrfBatched", KERNSTAMP_ROUTINE(cusolverDn, potrfBatched)(
                                       solver_, kLower, p_.n, all_a(), p_.n, p_.infos, p_.systems));
    }
    int bad_argument = 0;
    return check("gelsBatched", KERNSTAMP_ROUTINE(cublas, gelsBatched)(
                                    blas_, CUBLAS_OP_N, p_.rows, p_.n, p_.rhs, all_a(), p_.rows,
                                    all_x(), p_.rows, &bad_argument, p_.infos, p_.systems));
  }

  // potrsBatched would take only one right-hand side.
  Status substitute_batch() const {
    if (p_.lu) {
      int bad_argument = 0;
      return check("getrsBatched", KERNSTAMP_ROUTINE(cublas, getrsBatched)(
                                       blas_, CUBLAS_OP_N, p_.n, p_.rhs, all_a(), p_.n, p_.pivots,
                                       all_x(), p_.n, &bad_argument, p_.systems));
    }
    const T unit = one();
    for (const cublasOperation_t how : {CUBLAS_OP_N, kAdjoint}) {
      KERNSTAMP_TRY(
          check("trsmBatched", KERNSTAMP_ROUTINE(cublas, trsmBatched)(
                                   blas_, CUBLAS_SIDE_LEFT, kLower, how, CUBLAS_DIAG_NON_UNIT, p_.n,
                                   p_.rhs, &unit, all_a(), p_.n, all_x(), p_.n, p_.systems)));
    }
    return {};
  }

  const Packed& p_;
  cusolverDnHandle_t solver_;
  cublasHandle_t blas_;
};

template <class Use>
Status with_routines(solve::Type type, const Packed& packed, CUstream_st* stream, const Use& use) {
  KERNSTAMP_ASSIGN(const auto& solver, dense_handle(stream));
  KERNSTAMP_ASSIGN(const auto& blas, blas_handle(stream));
  return with_vendor_type(
      type, [&]<class T>(T) { return use(Routines<T>(packed, solver.get(), blas.get())); });
}

}  // namespace

Result<int> scratch_elements(solve::Type type, const Packed& packed, CUstream_st* stream) noexcept {
  int elements = 0;
  KERNSTAMP_TRY(with_routines(type, packed, stream, [&](auto on) { return on.measure(elements); }));
  return elements;
}

Status factor(solve::Type type, const Packed& packed, CUstream_st* stream) noexcept {
  return with_routines(type, packed, stream, [](auto on) { return on.factor(); });
}

Status substitute(solve::Type type, const Packed& packed, CUstream_st* stream) noexcept {
  return with_routines(type, packed, stream, [](auto on) { return on.substitute(); });
}

}  // namespace kernstamp::cusolver::detail
