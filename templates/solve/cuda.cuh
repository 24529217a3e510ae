// Walks a batch on a GPU. Each warp copies a few systems to shared memory, with its lanes on
// neighbouring addresses whatever the layout, and `Solver::kLanes` lanes then work on each.
#pragma once

#include <cuda_pipeline.h>

#include <cstdint>

#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/solve/call.h"
#include "templates/simd/scalar.h"
#include "templates/solve/steps.h"

namespace kernstamp::solve::detail {
namespace {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;
constexpr int kMostWarps = 4;
// Blocks of about this much leave little of a multiprocessor's shared memory unused.
constexpr int kBlockBytes = 24 << 10;

// These are distances in shared memory, in elements.
struct Spacing {
  int row;
  int matrix;  // from one system's to the next
  int line;    // the same for a column of b, and for the pivots
};

// A slot holds one system in shared memory.
template <class T>
struct Slot {
  T* matrix;
  T* column;
  std::int32_t* pivots;  // counting from 1

  // The result counts from 0. A pivot that is not valid swaps nothing.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int pivot(int k, int n) const {
    return pivots[k] > k && pivots[k] <= n ? pivots[k] - 1 : k;
  }
};

template <class T>
KERNSTAMP_SOLVE_INLINE T* shared_as() {
  return reinterpret_cast<T*>(kernstamp::detail::dynamic_shared);
}

// Tiles copy one warp's matrices between global and shared memory.
template <class T>
struct Tiles {
  // This indexes dynamic_shared. Given a pointer here, nvcc 13.0 takes `global` for shared too.
  int start;
  int row;
  int system;
  Strided global;  // at the warp's first system
  int systems;
  int rows;
  int columns;
  bool lower;

  KERNSTAMP_SOLVE_INLINE void start_loading() const {
    each([](T* smem, const T* gmem) { __pipeline_memcpy_async(smem, gmem, sizeof(T)); });
  }

  KERNSTAMP_SOLVE_INLINE void store() const {
    __syncwarp();
    each([](const T* smem, T* gmem) { *gmem = *smem; });
    __syncwarp();
  }

  // A lane keeps its place in the matrix and steps through the systems, so that a copy costs two
  // additions. Several matrices that are smaller than the warp go at once.
  template <class Copy>
  KERNSTAMP_SOLVE_INLINE void each(const Copy& copy) const {
    const unsigned size = rows * columns;
    const unsigned lane = threadIdx.x % kWarp;
    const int together = size < kWarp ? static_cast<int>(kWarp / size) : 1;
    const int first = size < kWarp ? static_cast<int>(lane / size) : 0;
    if (first >= together) return;
#pragma unroll 2
    for (unsigned element = lane - first * size; element < size; element += kWarp) {
      const unsigned slow = element / columns;
      const unsigned fast = element % columns;
      const bool by_rows = columns == 1 || global.column == 1;
      const unsigned i = by_rows ? slow : fast;
      const unsigned j = by_rows ? fast : slow;
      if (lower && j > i) continue;
      T* smem = shared_as<T>() + start + first * system + i * row + j;
      T* gmem =
          static_cast<T*>(global.data) + first * global.system + i * global.row + j * global.column;
#pragma unroll 4
      for (int s = first; s < systems; s += together) {
        copy(smem, gmem);
        smem += together * system;
        gmem += together * global.system;
      }
    }
  }
};

KERNSTAMP_SOLVE_INLINE void finish_loading() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

template <class Solver>
KERNSTAMP_HOST_DEVICE constexpr int warp_bytes(int n) {
  const Spacing spacing = Solver::spacing(n);
  const int slot = (spacing.matrix + spacing.line) * int{sizeof(typename Solver::T)} +
                   (Solver::kCholesky ? 0 : spacing.line * int{sizeof(std::int32_t)});
  return (kWarp / Solver::kLanes * slot + 15) / 16 * 16;
}

// Warps never wait for one another. Slots past the end of the batch work on what shared memory
// happens to hold, and write nothing.
template <class Name, class Solver>
__global__ void __launch_bounds__(kMostWarps* kWarp) solve_batch(const Call call) {
  using T = Solver::T;
  constexpr int kSystems = kWarp / Solver::kLanes;
  constexpr bool kCholesky = Solver::kCholesky;
  const int n = Solver::kN != 0 ? Solver::kN : call.n;
  const unsigned warp = threadIdx.x / kWarp;
  const std::int64_t first = (std::int64_t{blockIdx.x} * (blockDim.x / kWarp) + warp) * kSystems;
  if (first >= call.batch) return;
  const int systems =
      call.batch - first < kSystems ? static_cast<int>(call.batch - first) : kSystems;

  const Spacing spacing = Solver::spacing(n);
  const int matrices = static_cast<int>(warp * (warp_bytes<Solver>(n) / sizeof(T)));
  const int columns = matrices + kSystems * spacing.matrix;
  const int pivots = (columns + kSystems * spacing.line) * int{sizeof(T) / sizeof(std::int32_t)};
  const auto from = [first](Strided strided, int column) {
    strided.data = static_cast<T*>(strided.data) + first * strided.system + column * strided.column;
    return strided;
  };
  const auto matrix_of = [&](const Strided& global) {
    return Tiles<T>{matrices, spacing.row, spacing.matrix, from(global, 0), systems,
                    n,        n,           kCholesky};
  };
  const auto column_of = [&](const Strided& global, int column) {
    return Tiles<T>{columns, 1, spacing.line, from(global, column), systems, n, 1, false};
  };
  const auto pivot_tiles = [&] {
    const Strided global{call.pivots + first * n, n, 1, 0};
    return Tiles<std::int32_t>{pivots, 1, spacing.line, global, systems, n, 1, false};
  };

  matrix_of(call.a).start_loading();
  if (call.b.data != nullptr) column_of(call.b, 0).start_loading();
  if (!kCholesky && call.factored) pivot_tiles().start_loading();
  finish_loading();

  const int own = static_cast<int>(threadIdx.x % kWarp / Solver::kLanes);
  const bool leads = threadIdx.x % Solver::kLanes == 0 && own < systems;
  const Slot<T> slot{shared_as<T>() + matrices + own * spacing.matrix,
                     shared_as<T>() + columns + own * spacing.line,
                     shared_as<std::int32_t>() + pivots + (kCholesky ? 0 : own * spacing.line)};
  Solver solver(slot, n);
  T factor_info = 0;
  if (call.factored) {
    factor_info = first_failure<OneLane<T>, kCholesky>(slot.matrix, spacing.row + 1, n);
    for (int k = n - 1; !kCholesky && k >= 0; --k) {
      if (slot.pivot(k, n) + 1 != slot.pivots[k]) factor_info = static_cast<T>(-k - 1);
    }
    solver.adopt();
  } else if (const bool stopped = !solver.factor() && own < systems; __any_sync(kAllLanes, stopped))
      [[unlikely]] {
    solver.publish();
    // The rule works in b's column, since a kernel with any stack at all is up to 8% slower.
    if (stopped && leads) {
      const Elements<T> a = elements_of<T>(call.a, first + own);
      factor_info = judge_factor<T, kCholesky>({slot.matrix, spacing.row, 1}, a, n, slot.column);
    }
    __syncwarp();
    if (call.b.data != nullptr) column_of(call.b, 0).start_loading();
    finish_loading();
    factor_info = __shfl_sync(kAllLanes, factor_info, 0, Solver::kLanes);
    solver.reload();
  }

  if (call.rhs == 0) {
    solver.publish();
    if (call.factors.data != nullptr) matrix_of(call.factors).store();
    if (call.factors.data != nullptr && !kCholesky) pivot_tiles().store();
    if (call.log_abs != nullptr && leads) {
      write_log_determinant<T, kCholesky>(
          call, first + own, factor_info, [&](int k) { return slot.matrix[k * (spacing.row + 1)]; },
          [&](int k) { return !kCholesky && slot.pivots[k] != k + 1; });
    }
  }

  T info = factor_info;
#pragma unroll 1
  for (int column = 0; column < call.rhs; ++column) {
    if (column != 0 && call.b.data != nullptr) {
      column_of(call.b, column).start_loading();
      finish_loading();
    }
    solver.solve(call.b.data != nullptr ? -1 : column, factor_info, info);
    column_of(call.x, column).store();
  }
  if (leads) call.info[first + own] = static_cast<std::int32_t>(info);
}

template <class Name, class Solver, class... Larger>
int launch_batch(const Call& call, const kernstamp::detail::Launch& launch) {
  if constexpr (sizeof...(Larger) != 0) {
    if (call.n > Solver::kCapacity) return launch_batch<Name, Larger...>(call, launch);
  }
  static_assert(warp_bytes<Solver>(Solver::kCapacity) <= 48 << 10);
  const int bytes = warp_bytes<Solver>(call.n);
  const int fitting = kBlockBytes / bytes;
  const int warps = fitting < 1 ? 1 : fitting < kMostWarps ? fitting : kMostWarps;
  const std::int64_t blocks = (call.batch - 1) / (warps * (kWarp / Solver::kLanes)) + 1;
  const auto shared = static_cast<std::size_t>(bytes) * warps;
  return launch_grid(solve_batch<Name, Solver>, {blocks, warps * kWarp, shared}, launch, call);
}

template <class Name, class... Solvers>
int load_solvers() {
  return kernstamp::detail::load_kernels(solve_batch<Name, Solvers>...);
}

template <class Name, class... Solvers>
constexpr CudaEntry kCudaEntry = {launch_batch<Name, Solvers...>};

// The first solver that has room for a problem serves it.
template <class Name, class... Solvers>
constexpr kernstamp::detail::KernelCode kCudaCode = {
    &kCudaEntry<Name, Solvers...>, load_solvers<Name, Solvers...>, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::solve::detail
