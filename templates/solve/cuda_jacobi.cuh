// A CUDA thread holds one matrix and its vectors in registers, for eigh or the SVD. They come and
// go through shared memory, so that a warp reads and writes neighbouring addresses.
#pragma once

#include <cstdint>

#include "templates/solve/cuda_tiles.cuh"
#include "templates/solve/jacobi.h"

namespace kernstamp::solve::detail {
namespace {

constexpr int kJacobiWarps = 2;

// The distance is odd, so that each lane finds its element in a bank of its own.
template <class Method>
constexpr int kJacobiSlot = (Method::kN * Method::kN) | 1;

// `Sweep` is printed by the generator, and has the order of the pairs.
template <class Name, class Method, class Sweep>
__global__ void __launch_bounds__(kJacobiWarps* kWarp) diagonalise(const Call call) {
  using T = Method::Lanes::Scalar;
  constexpr int kN = Method::kN;
  constexpr int kSlot = kJacobiSlot<Method>;
  const int warp = static_cast<int>(threadIdx.x / kWarp);
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const std::int64_t first = (std::int64_t{blockIdx.x} * kJacobiWarps + warp) * kWarp;
  if (first >= call.batch) return;
  const int systems = call.batch - first < kWarp ? static_cast<int>(call.batch - first) : kWarp;
  const int start = warp * kWarp * kSlot;
  const auto tiles_of = [&](Strided global, int columns, bool lower) {
    global.data = static_cast<T*>(global.data) + first * global.system;
    return Tiles<T, 1>{start, columns, kSlot, global, systems, kN, columns, lower};
  };
  T* const slot = shared_as<T>() + start + lane * kSlot;

  tiles_of(call.a, kN, Method::kIsSymmetric).start_loading();
  finish_loading();
  Method own;
  unrolled<kN * kN>([&](int at) {
    if (!Method::kIsSymmetric || at % kN <= at / kN) own.a[at] = lane < systems ? slot[at] : 0;
  });
  own.start();
  // A branch in each rotation would keep neighbouring ones from overlapping.
#pragma unroll 1
  for (int sweep = 0; sweep < kMostSweeps && own.is_unsettled(); ++sweep) {
    Sweep::run([&](int p, int q) { own.rotate(p, q, own.rotation_of(p, q), true); });
  }
  const T info = own.finish(true);

  unrolled<kN>([&](int k) { slot[k] = own.values[k]; });
  tiles_of(call.values, 1, false).store();
  if (call.u.data != nullptr) {
    unrolled<kN * kN>([&](int at) { slot[at] = Method::kIsSymmetric ? own.v[at] : own.a[at]; });
    tiles_of(call.u, kN, false).store();
  }
  if (!Method::kIsSymmetric && call.vt.data != nullptr) {
    unrolled<kN * kN>([&](int at) { slot[at] = own.v[at]; });
    tiles_of(call.vt, kN, false).store();
  }
  if (lane < systems) call.info[first + lane] = static_cast<std::int32_t>(info);
  report_if(info != 0, call);
}

template <class Name, class Method, class Sweep>
int launch_jacobi(const Call& call, const kernstamp::detail::Launch& launch) {
  constexpr int kThreads = kJacobiWarps * kWarp;
  constexpr std::size_t kBytes =
      sizeof(typename Method::Lanes::Scalar) * kThreads * kJacobiSlot<Method>;
  return launch_grid(diagonalise<Name, Method, Sweep>,
                     {(call.batch - 1) / kThreads + 1, kThreads, kBytes}, launch, call);
}

template <class Name, class Method, class Sweep>
int load_jacobi() {
  return kernstamp::detail::load_kernels(diagonalise<Name, Method, Sweep>);
}

template <class Name, class Method, class Sweep>
constexpr kernstamp::detail::KernelCode kCudaJacobi = {
    &kEntryOf<launch_jacobi<Name, Method, Sweep>>, load_jacobi<Name, Method, Sweep>,
    KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::solve::detail
