// A CUDA thread takes one piece of a least-squares system, and reads its rows through the cache.
#pragma once

#include <cstdint>

#include "templates/solve/cuda_tiles.cuh"
#include "templates/solve/householder.h"

namespace kernstamp::solve::detail {
namespace {

constexpr int kQrThreads = 64;

KERNSTAMP_HOST_DEVICE inline int shares_of_columns(const Call& call) {
  return (call.rhs - 1) / call.columns_each + 1;
}

// Only the first `leaders` systems are factored. Each thread then steps through the batch by that.
template <class Name, class Qr>
__global__ void __launch_bounds__(kQrThreads) solve_qr(const Call call, std::int64_t leaders) {
  using T = Qr::T;
  constexpr int kN = Qr::kN;
  const std::int64_t thread = std::int64_t{blockIdx.x} * kQrThreads + threadIdx.x;
  const int shares = shares_of_columns(call);
  const int first_column = static_cast<int>(thread % shares) * call.columns_each;
  const int end_column = first_column + min(call.columns_each, call.rhs - first_column);
  const std::int64_t piece = thread / shares % call.pieces;
  const std::int64_t leader = thread / shares / call.pieces;
  if (leader >= leaders) return;
  const auto in = [](const Strided& matrices, std::int64_t system, std::int64_t i, int j) -> T& {
    return static_cast<T*>(
        matrices.data)[system * matrices.system + i * matrices.row + j * matrices.column];
  };

  Qr qr(call.equations);
  bool has_failed = false;
#pragma unroll 1
  for (int row = 0; row < call.rows; row += kBlockRows) {
    const auto given = [&](const Strided& matrices, std::int64_t system, int i, int j) {
      return row + i < call.rows ? in(matrices, system, piece * call.rows + row + i, j) : T(0);
    };
    unrolled<kBlockRows * kN>(
        [&](int at) { qr.block[at] = given(call.a, leader, at / kN, at % kN); });
    qr.absorb();
    const bool solves = row + kBlockRows >= call.rows && call.factors.data == nullptr;
    const T factor_info = solves ? qr.judge(call.equations) : 0;
#pragma unroll 1
    for (std::int64_t system = leader; system < call.batch; system += leaders) {
      T info = factor_info;
#pragma unroll 1
      for (int column = first_column; column < end_column; ++column) {
        T x[kN];
        T b[kBlockRows];
        unrolled<kN>(
            [&](int i) { x[i] = row == 0 ? 0 : in(call.x, system, piece * kN + i, column); });
        unrolled<kBlockRows>([&](int i) { b[i] = given(call.b, system, i, column); });
        qr.reflect_column(x, b);
        if (solves) qr.substitute(x, factor_info, info);
        unrolled<kN>([&](int i) { in(call.x, system, piece * kN + i, column) = x[i]; });
      }
      if (solves && (shares == 1 || info != 0)) call.info[system] = static_cast<std::int32_t>(info);
      has_failed |= info != 0;
    }
  }
  if (call.factors.data != nullptr && first_column == 0 && (leader == 0 || !call.shares_factor)) {
    unrolled<kN * kN>(
        [&](int at) { in(call.factors, leader, piece * kN + at / kN, at % kN) = qr.r[at]; });
  }
  report_if(has_failed, call);
}

template <class Name, class Qr>
int launch_qr(const Call& call, const kernstamp::detail::Launch& launch) {
  const std::int64_t each = std::int64_t{shares_of_columns(call)} * call.pieces;
  const std::int64_t enough = std::int64_t{launch.multiprocessors} * kSharingThreads / each + 1;
  const std::int64_t leaders = call.shares_factor && enough < call.batch ? enough : call.batch;
  return launch_kernel(solve_qr<Name, Qr>, (leaders * each - 1) / kQrThreads + 1, kQrThreads,
                       launch, call, leaders);
}

template <class Name, class Qr>
int load_qr() {
  return kernstamp::detail::load_kernels(solve_qr<Name, Qr>);
}

template <class Name, class Qr>
constexpr kernstamp::detail::KernelCode kCudaQr = {&kEntryOf<launch_qr<Name, Qr>>,
                                                   load_qr<Name, Qr>, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::solve::detail
