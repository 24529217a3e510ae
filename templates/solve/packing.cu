// These kernels give the vendor's routines the layouts and the `info` of ours.
#include <cmath>

#include "cusolver/packed.h"
#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/solve/singular.h"
#include "kernstamp/detail/solve/warp.cuh"

namespace kernstamp::cusolver::detail {
namespace {

using kernstamp::detail::Launch;
using solve::detail::Call;
using solve::detail::Complex;
using solve::detail::Strided;
using solve::detail::Warp;

constexpr int kThreads = 256;

__device__ std::int64_t thread_number() {
  return std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

// Returns the real part. Any imaginary part follows it.
template <class Real>
__device__ Real* element(const Strided& in, int parts, std::int64_t system, int i, int j) {
  return static_cast<Real*>(in.data) + (system * in.system + i * in.row + j * in.column) * parts;
}

KERNSTAMP_HOST_DEVICE Strided strides_of(const Packed& packed, void* data, int columns) {
  return {data, std::int64_t{packed.rows} * columns, 1, packed.rows};
}

struct Copy {
  Strided from;  // null for the identity
  Strided to;
  int rows;
  int columns;
  int columns_each;  // in one of the caller's systems
  bool lower;
  bool packing;
};

template <class Real>
__global__ void copy_matrices(const Copy copy, const Packed packed) {
  const std::int64_t line = thread_number() / copy.rows;
  const auto i = static_cast<int>(thread_number() % copy.rows);
  const auto j = static_cast<int>(line % copy.columns);
  const std::int64_t own = line / copy.columns;
  if (own >= packed.systems || (copy.lower && j > i && !copy.packing)) return;
  const std::int64_t theirs = packed.first + own + j / copy.columns_each;
  const int their_j = j % copy.columns_each;
  const auto in = [&](const Strided& matrices, bool is_packed) {
    return element<Real>(matrices, packed.parts, is_packed ? own : theirs, i,
                         is_packed ? j : their_j);
  };
  Real* to = in(copy.to, copy.packing);
  for (int part = 0; part < packed.parts; ++part) {
    // A Hermitian matrix's diagonal is real, whatever was stored.
    if (copy.from.data == nullptr || (copy.lower && j + part > i)) {
      to[part] = i == their_j && part == 0 ? 1 : 0;
    } else {
      to[part] = in(copy.from, !copy.packing)[part];
    }
  }
}

template <class Real>
__global__ void point_at_systems(const Packed packed) {
  const std::int64_t own = thread_number();
  if (own >= packed.systems) return;
  packed.a_pointers[own] =
      element<Real>(strides_of(packed, packed.a, packed.n), packed.parts, own, 0, 0);
  packed.x_pointers[own] =
      element<Real>(strides_of(packed, packed.x, packed.rhs), packed.parts, own, 0, 0);
  packed.infos[own] = packed.lost[own] = 0;
}

// Scales each extreme column of A and b, so that QR's norms stay in range. A warp has a column.
template <class Real>
__global__ void scale_columns(const Packed packed) {
  const std::int64_t column = thread_number() / Warp::kSize;
  const std::int64_t own = column / (packed.n + packed.rhs);
  const auto j = static_cast<int>(column % (packed.n + packed.rhs));
  if (own >= packed.systems) return;
  Real* parts = j < packed.n
                    ? element<Real>(strides_of(packed, packed.a, packed.n), packed.parts, own, 0, j)
                    : element<Real>(strides_of(packed, packed.x, packed.rhs), packed.parts, own, 0,
                                    j - packed.n);
  const std::int64_t count = std::int64_t{packed.rows} * packed.parts;
  Real largest = 0;
  for (std::int64_t i = Warp::rank(); i < count; i += Warp::kSize) {
    largest = solve::detail::larger(largest, solve::detail::magnitude(parts[i]));
  }
  const int exponent =
      solve::detail::excess_of<Real>(solve::detail::exponent_of(Warp::max(largest)));
  for (std::int64_t i = Warp::rank(); i < count; i += Warp::kSize) {
    parts[i] = solve::detail::shifted(parts[i], -exponent);
  }
  if (Warp::rank() == 0) packed.exponents[column] = exponent;
}

template <class T>
__device__ solve::detail::PivotRule<T, Warp> rule_for(const Call& call, const Packed& packed,
                                                      std::int64_t own) {
  using enum solve::detail::Factoring;
  return {packed.lu         ? lu
          : packed.cholesky ? cholesky
                            : qr,
          packed.n,
          packed.rows,
          solve::detail::elements_of<T>(strides_of(packed, packed.a, packed.n), own),
          solve::detail::elements_of<T>(call.a, packed.first + own),
          static_cast<T*>(packed.vectors) + own * packed.n};
}

// A warp has a pivot.
template <class T>
__global__ void screen_pivots(const Call call, const Packed packed) {
  const std::int64_t pivot = thread_number() / Warp::kSize;
  const std::int64_t own = pivot / packed.n;
  if (own >= packed.systems) return;
  const bool small = rule_for<T>(call, packed, own).is_small(static_cast<int>(pivot % packed.n));
  if (small && Warp::rank() == 0) atomicExch(&packed.lost[own], 1);
}

// A warp has a system.
template <class T>
__global__ void find_lost_pivots(const Call call, const Packed packed) {
  const std::int64_t own = thread_number() / Warp::kSize;
  if (own >= packed.systems || packed.lost[own] == 0) return;
  Warp::store(packed.lost[own], rule_for<T>(call, packed, own).lost_pivot());
}

// Returns minus the place of the first that is not valid, or 0.
__device__ int settle_pivots(const Call& call, const Packed& packed, std::int64_t own) {
  std::int32_t* ours = packed.pivots + own * packed.n;
  std::int32_t* theirs =
      call.pivots != nullptr ? call.pivots + (packed.first + own) * packed.n : nullptr;
  int info = 0;
  for (int k = packed.n - 1; k >= 0; --k) {
    const std::int32_t pivot = call.factored ? theirs[k] : ours[k];
    const bool valid = pivot > k && pivot <= packed.n;
    ours[k] = valid ? pivot : k + 1;
    if (!valid && call.factored) info = -k - 1;
    if (theirs != nullptr && !call.factored) theirs[k] = ours[k];
  }
  return info;
}

template <class Real>
__global__ void judge_factors(const Call call, const Packed packed) {
  const std::int64_t own = thread_number();
  if (own >= packed.systems) return;
  const Strided factors = strides_of(packed, packed.a, packed.n);
  int info = packed.lu ? settle_pivots(call, packed, own) : 0;
  double logs = 0;
  double sign[2] = {1, 0};
  for (int k = 0; k < packed.n; ++k) {
    Real* diagonal = element<Real>(factors, packed.parts, own, k, k);
    // potrf may leave anything where it stopped.
    if (packed.cholesky && packed.infos[own] == k + 1) diagonal[0] = NAN;
    const double real = diagonal[0];
    const double imaginary = packed.parts == 2 ? diagonal[1] : 0;
    const double size = hypot(real, imaginary);
    const bool known = size < INFINITY && (!packed.cholesky || real > 0);
    if (info == 0 && !(known && size > 0)) info = k + 1;
    if (!has_determinant(call)) continue;
    logs += known ? log(size) * (packed.cholesky ? 2 : 1) : NAN;
    const bool swapped = packed.lu && packed.pivots[own * packed.n + k] != k + 1;
    const double divisor = !known ? NAN : size == 0 ? 1 : swapped ? -size : size;
    const double next_real = sign[0] * (real / divisor) - sign[1] * (imaginary / divisor);
    sign[1] = sign[0] * (imaginary / divisor) + sign[1] * (real / divisor);
    sign[0] = next_real;
  }
  if (info == 0 && packed.lost[own] != 0) {
    info = packed.lost[own];
    logs = packed.cholesky ? double{NAN} : -HUGE_VAL;
    sign[0] = sign[1] = packed.cholesky ? NAN : 0;
  }
  const std::int64_t system = packed.first + own;
  packed.infos[own] = info;
  for (int i = 0; i < packed.sharers; ++i) call.info[system + i] = info;
  if (call.log_abs != nullptr) static_cast<Real*>(call.log_abs)[system] = static_cast<Real>(logs);
  for (int part = 0; call.sign != nullptr && part < packed.parts; ++part) {
    const double value = solve::detail::times_size(sign[part], call.log_abs ? 1 : exp(logs));
    static_cast<Real*>(call.sign)[system * packed.parts + part] = static_cast<Real>(value + 0);
  }
}

template <class Real>
__global__ void judge_columns(const Call call, const Packed packed) {
  const std::int64_t own = thread_number() / packed.rhs;
  if (own >= packed.systems) return;
  const auto j = static_cast<int>(thread_number() % packed.rhs);
  Real* x = element<Real>(strides_of(packed, packed.x, packed.rhs), packed.parts, own, 0, j);
  const int count = packed.n * packed.parts;
  const std::int32_t* exponents = packed.exponents + own * (packed.n + packed.rhs);
  for (int i = 0; packed.is_qr() && i < count; ++i) {
    x[i] = solve::detail::shifted(x[i], exponents[packed.n + j] - exponents[i / packed.parts]);
  }
  bool finite = true;
  for (int i = 0; i < count; ++i) finite = finite && std::fabs(x[i]) < INFINITY;
  if (packed.infos[own] == 0) {
    if (finite) return;
    atomicExch(&call.info[packed.first + own + j / call.rhs], packed.n + 1);
  }
  for (int i = 0; i < count; ++i) x[i] = NAN;
}

// Queues kernels until one fails.
class Steps {
 public:
  Steps(const Packed& packed, const Launch& launch) : packed_(packed), launch_(launch) {}

  // Each system gets `each` threads. `packed` is the kernel's last argument.
  template <class Kernel, class... Arguments>
  void add(Kernel narrow, Kernel wide, std::int64_t each, const Arguments&... arguments) {
    if (error_ != cudaSuccess || each == 0) return;
    const std::int64_t blocks = (each * packed_.systems + kThreads - 1) / kThreads;
    error_ = launch_kernel(packed_.wide ? wide : narrow, blocks, kThreads, launch_, arguments...,
                           packed_);
  }

  void copy(const Copy& copy) {
    add(copy_matrices<float>, copy_matrices<double>, std::int64_t{copy.rows} * copy.columns, copy);
  }

  [[nodiscard]] int error() const { return error_; }

 private:
  const Packed& packed_;
  const Launch& launch_;
  cudaError_t error_ = cudaSuccess;
};

template <class Real>
int load_for() {
  return kernstamp::detail::load_kernels(
      copy_matrices<Real>, point_at_systems<Real>, scale_columns<Real>, screen_pivots<Real>,
      screen_pivots<Complex<Real>>, find_lost_pivots<Real>, find_lost_pivots<Complex<Real>>,
      judge_factors<Real>, judge_columns<Real>);
}

int load() {
  const int error = load_for<float>();
  return error != 0 ? error : load_for<double>();
}

template <class Narrow, class Wide>
void apply_pivot_rule(Steps& steps, const Call& call) {
  steps.add(screen_pivots<Narrow>, screen_pivots<Wide>, std::int64_t{call.n} * Warp::kSize, call);
  steps.add(find_lost_pivots<Narrow>, find_lost_pivots<Wide>, Warp::kSize, call);
}

}  // namespace

int pack(const Call& call, const Packed& packed, const Launch& launch) {
  Steps steps(packed, launch);
  steps.add(point_at_systems<float>, point_at_systems<double>, 1);
  steps.copy({call.a, strides_of(packed, packed.a, packed.n), packed.rows, packed.n, packed.n,
              packed.cholesky, true});
  steps.copy({call.b, strides_of(packed, packed.x, packed.rhs), packed.rows, packed.rhs, call.rhs,
              false, true});
  const std::int64_t columns = packed.is_qr() ? std::int64_t{packed.n} + packed.rhs : 0;
  steps.add(scale_columns<float>, scale_columns<double>, columns * Warp::kSize);
  return steps.error();
}

int unpack_factors(const Call& call, const Packed& packed, const Launch& launch) {
  Steps steps(packed, launch);
  if (!call.factored && packed.parts == 1) apply_pivot_rule<float, double>(steps, call);
  if (!call.factored && packed.parts == 2) {
    apply_pivot_rule<Complex<float>, Complex<double>>(steps, call);
  }
  steps.add(judge_factors<float>, judge_factors<double>, 1, call);
  if (call.factors.data != nullptr) {
    steps.copy({strides_of(packed, packed.a, packed.n), call.factors, packed.n, packed.n, packed.n,
                packed.cholesky, false});
  }
  return steps.error();
}

int unpack_solutions(const Call& call, const Packed& packed, const Launch& launch) {
  Steps steps(packed, launch);
  steps.add(judge_columns<float>, judge_columns<double>, packed.rhs, call);
  steps.copy({strides_of(packed, packed.x, packed.rhs), call.x, packed.n, packed.rhs, call.rhs,
              false, false});
  return steps.error();
}

const kernstamp::detail::KernelCode kPackingCode = {nullptr, load, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace kernstamp::cusolver::detail
