// Walks a batch on a GPU, for LU or Cholesky. Each warp copies a few systems to shared memory, with
// its lanes on neighbouring addresses whatever the layout, and `Solver::kLanes` lanes then work on
// each.
#pragma once

#include <cstdint>

#include "kernstamp/detail/solve/warp.cuh"
#include "templates/solve/cuda_tiles.cuh"
#include "templates/solve/steps.h"

namespace kernstamp::solve::detail {
namespace {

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

template <class Solver>
KERNSTAMP_HOST_DEVICE constexpr int warp_bytes() {
  constexpr Spacing kSpacing = Solver::kSpacing;
  const int slot = (kSpacing.matrix + kSpacing.line) * int{sizeof(typename Solver::T)} +
                   (Solver::kCholesky ? 0 : kSpacing.line * int{sizeof(std::int32_t)});
  return (kWarp / Solver::kLanes * slot + 15) / 16 * 16;
}

// Warps never wait for one another. Slots past the end of the batch work on what shared memory
// happens to hold, and write nothing.
template <class Name, class Solver>
__global__ void __launch_bounds__(kMostWarps* kWarp, Solver::kLeastBlocks)
    solve_batch(const Call call) {
  using T = Solver::T;
  constexpr int kSystems = kWarp / Solver::kLanes;
  constexpr bool kCholesky = Solver::kCholesky;
  const int n = Solver::kN != 0 ? Solver::kN : call.n;
  const unsigned warp = threadIdx.x / kWarp;
  std::int64_t first = (std::int64_t{blockIdx.x} * (blockDim.x / kWarp) + warp) * kSystems;
  if (first >= call.batch) return;
  const auto systems = [&] {
    return call.batch - first < kSystems ? static_cast<int>(call.batch - first) : kSystems;
  };

  constexpr Spacing kSpacing = Solver::kSpacing;
  const int matrices = static_cast<int>(warp * (warp_bytes<Solver>() / sizeof(T)));
  const int columns = matrices + kSystems * kSpacing.matrix;
  const int pivots = (columns + kSystems * kSpacing.line) * int{sizeof(T) / sizeof(std::int32_t)};
  const auto from = [&](Strided strided, int column) {
    strided.data = static_cast<T*>(strided.data) + first * strided.system + column * strided.column;
    return strided;
  };
  const auto matrix_of = [&](const Strided& global) {
    return Tiles<T, Solver::kLanes, Solver::kN != 0>{
        matrices, kSpacing.row, kSpacing.matrix, from(global, 0), systems(), n, n, kCholesky};
  };
  const auto column_of = [&](const Strided& global, int column) {
    return Tiles<T, Solver::kLanes, Solver::kN != 0>{
        columns, 1, kSpacing.line, from(global, column), systems(), n, 1, false};
  };
  const auto pivot_tiles = [&] {
    const Strided global{call.pivots + first * n, n, 1, 0};
    return Tiles<std::int32_t, Solver::kLanes, Solver::kN != 0>{
        pivots, 1, kSpacing.line, global, systems(), n, 1, false};
  };

  matrix_of(call.a).start_loading();
  if (call.b.data != nullptr) column_of(call.b, 0).start_loading();
  if (!kCholesky && call.factored) pivot_tiles().start_loading();
  finish_loading();

  const int own = static_cast<int>(threadIdx.x % kWarp / Solver::kLanes);
  const bool leads = threadIdx.x % Solver::kLanes == 0 && own < systems();
  const Slot<T> slot{shared_as<T>() + matrices + own * kSpacing.matrix,
                     shared_as<T>() + columns + own * kSpacing.line,
                     shared_as<std::int32_t>() + pivots + (kCholesky ? 0 : own * kSpacing.line)};
  Solver solver(slot, n);
  T factor_info = 0;
  if (call.factored) {
    factor_info = first_failure<OneLane<T>, kCholesky>(slot.matrix, kSpacing.row + 1, n);
    for (int k = n - 1; !kCholesky && k >= 0; --k) {
      if (slot.pivot(k, n) + 1 != slot.pivots[k]) factor_info = static_cast<T>(-k - 1);
    }
    solver.adopt();
  } else if (const bool stopped = !solver.factor() && own < systems();
             __any_sync(kAllLanes, stopped)) [[unlikely]] {
    solver.publish();
    // The rule works in b's column, since a kernel with any stack at all is up to 8% slower.
    const auto judge = [&](auto team, int system) {
      const Elements<T> factor = {shared_as<T>() + matrices + system * kSpacing.matrix,
                                  kSpacing.row, 1};
      return judge_factor<T, kCholesky, decltype(team)>(
          factor, elements_of<T>(call.a, first + system), n,
          shared_as<T>() + columns + system * kSpacing.line);
    };
    if constexpr (Solver::kLanes == 1) {
      if (stopped) factor_info = judge(OneThread(), own);
    } else {
      // One lane would take longer over a large system than the rest of the GPU over the batch.
#pragma unroll 1
      for (unsigned left = __ballot_sync(kAllLanes, stopped && leads); left != 0;
           left &= left - 1) {
        const int system = (__ffs(static_cast<int>(left)) - 1) / Solver::kLanes;
        const T verdict = judge(Warp(), system);
        if (system == own) factor_info = verdict;
      }
    }
    __syncwarp();
    if (call.b.data != nullptr) column_of(call.b, 0).start_loading();
    finish_loading();
    solver.reload();
  }

  if (call.rhs == 0) {
    solver.publish();
    if (call.factors.data != nullptr) matrix_of(call.factors).store();
    if (call.factors.data != nullptr && !kCholesky) pivot_tiles().store();
    if (has_determinant(call) && leads) {
      write_determinant<T, kCholesky>(
          call, first + own, factor_info,
          [&](int k) { return slot.matrix[k * (kSpacing.row + 1)]; },
          [&](int k) { return !kCholesky && slot.pivots[k] != k + 1; });
    }
  }

  bool has_failed = false;
  // The grid covers the batch in one round, unless the systems share a factor.
#pragma unroll 1
  for (bool is_loaded = true; first < call.batch;
       first += std::int64_t{gridDim.x} * (blockDim.x / Solver::kLanes)) {
    T info = factor_info;
#pragma unroll 1
    for (int column = 0; column < call.rhs; ++column, is_loaded = false) {
      if (!is_loaded && call.b.data != nullptr) {
        column_of(call.b, column).start_loading();
        finish_loading();
      }
      solver.solve(call.b.data != nullptr ? -1 : column, factor_info, info);
      column_of(call.x, column).store();
    }
    if (leads && own < systems()) {
      call.info[first + own] = static_cast<std::int32_t>(info);
      has_failed |= info != 0;
    }
  }
  report_if(has_failed, call);
}

template <class Name, class Solver, class... Larger>
int launch_batch(const Call& call, const kernstamp::detail::Launch& launch) {
  if constexpr (sizeof...(Larger) != 0) {
    if (call.n > Solver::kCapacity) return launch_batch<Name, Larger...>(call, launch);
  }
  constexpr int kBytes = warp_bytes<Solver>();
  static_assert(kBytes <= 48 << 10);
  constexpr int kFitting = kBlockBytes / kBytes;
  constexpr int kWarps = kFitting < 1 ? 1 : kFitting < kMostWarps ? kFitting : kMostWarps;
  const std::int64_t covering = (call.batch - 1) / (kWarps * (kWarp / Solver::kLanes)) + 1;
  const int enough = launch.multiprocessors * (kSharingThreads / (kMostWarps * kWarp));
  const std::int64_t blocks = call.shares_factor && enough < covering ? enough : covering;
  return launch_grid(solve_batch<Name, Solver>,
                     {blocks, kWarps * kWarp, std::size_t{kBytes} * kWarps}, launch, call);
}

template <class Name, class... Solvers>
int load_solvers() {
  return kernstamp::detail::load_kernels(solve_batch<Name, Solvers>...);
}

// The first solver that has room for a problem serves it.
template <class Name, class... Solvers>
constexpr kernstamp::detail::KernelCode kCudaCode = {&kEntryOf<launch_batch<Name, Solvers...>>,
                                                     load_solvers<Name, Solvers...>,
                                                     KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::solve::detail
