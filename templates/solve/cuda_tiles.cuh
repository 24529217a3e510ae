// What all the CUDA solvers share: copies between global and shared memory, and reporting a
// failure.
#pragma once

#include <cuda_pipeline.h>

#include <cstdint>

#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/solve/call.h"

namespace kernstamp::solve::detail {
namespace {

constexpr int kWarp = 32;
// If all systems share a factor, a multiprocessor gets so many threads, and each loops over them.
constexpr int kSharingThreads = 1024;

template <auto kLaunch>
constexpr CudaEntry kEntryOf = {kLaunch};

template <int kCount, class Step>
KERNSTAMP_SOLVE_INLINE void unrolled(const Step& step) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) step(i);
}

template <class T>
KERNSTAMP_SOLVE_INLINE T* shared_as() {
  return reinterpret_cast<T*>(kernstamp::detail::dynamic_shared);
}

// Tiles copy one warp's matrices, of which each belongs to `kLanes` lanes.
// `kIsConstant` says that the compiler knows their size.
template <class T, int kLanes, bool kIsConstant = true>
struct Tiles {
  // This indexes dynamic_shared. Given a pointer here, nvcc 13.0 takes `global` for shared too.
  int start;
  int row;
  int system;
  Strided global;  // at the warp's first system
  int systems;
  int rows;
  int columns;  // 1, or as many as the rows
  bool lower;

  KERNSTAMP_SOLVE_INLINE void start_loading() const {
    each([](T* smem, const T* gmem) { __pipeline_memcpy_async(smem, gmem, sizeof(T)); });
  }

  KERNSTAMP_SOLVE_INLINE void store() const {
    __syncwarp();
    each([](const T* smem, T* gmem) { *gmem = *smem; });
    __syncwarp();
  }

 private:
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_by_rows() const {
    return columns == 1 || global.column == 1;
  }

  template <class Number>
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_copied(Number slow, Number fast) const {
    return !lower || (is_by_rows() ? fast <= slow : slow <= fast);
  }

  // Calls `visit(element, slow, fast, smem)` for this lane's share of a matrix, in memory's order.
  template <int kUnrolled, class Visit>
  KERNSTAMP_SOLVE_INLINE void each_element(unsigned width, T* shared, const Visit& visit) const {
    const unsigned size = rows * columns;
    // This stands in for a division by a size that is known only now.
    constexpr int kShift = 20;
    const unsigned reciprocal = (1U << kShift) / columns + 1;
#pragma unroll kUnrolled
    for (unsigned done = 0; done < size; done += width) {
      const unsigned element = done + threadIdx.x % kWarp % width;
      const unsigned slow =
          kIsConstant || columns == 1 ? element / columns : element * reciprocal >> kShift;
      const unsigned fast = element - slow * columns;
      if (element >= size || !is_copied(slow, fast)) continue;
      visit(element, slow, fast,
            shared + slow * (is_by_rows() ? row : 1) + fast * (is_by_rows() ? 1 : row));
    }
  }

  // A lane keeps its place in the matrix and steps through the systems.
  template <class Copy>
  KERNSTAMP_SOLVE_INLINE void each(const Copy& copy) const {
    constexpr int kSystems = kWarp / kLanes;
    T* const given = static_cast<T*>(global.data);
    const std::int64_t line = is_by_rows() ? global.row : global.column;
    if (kLanes == kWarp && columns != 1) {
      // The warp takes a line at a time, in two halves, so no element needs a division.
      const int lane = static_cast<int>(threadIdx.x % kWarp);
      const int step = is_by_rows() ? 1 : row;
      T* smem = shared_as<T>() + start + lane * step;
      T* gmem = given + lane;
#pragma unroll 4
      for (int slow = 0; slow < rows; ++slow, smem += is_by_rows() ? row : 1, gmem += line) {
        unrolled<2>([&](int half) {
          const int fast = lane + half * kWarp;
          if (fast < columns && is_copied(slow, fast))
            copy(smem + half * kWarp * step, gmem + half * kWarp);
        });
      }
      return;
    }
    if (kLanes != 1 && columns != 1 && systems == kSystems && line == columns) {
      // With no gaps, every address in global memory is a constant away from a system's first.
      T* firsts[kSystems];
      unrolled<kSystems>(
          [&](int s) { firsts[s] = given + s * global.system + threadIdx.x % kWarp; });
      each_element<4>(kWarp, shared_as<T>() + start, [&](unsigned element, auto, auto, T* smem) {
        const unsigned done = element - threadIdx.x % kWarp;
        unrolled<kSystems>([&](int s) { copy(smem + s * system, firsts[s] + done); });
      });
      return;
    }
    // Several small matrices go at once.
    const unsigned size = rows * columns;
    const unsigned width = kLanes != 1    ? (columns == 1 ? kLanes : kWarp)
                           : size < kWarp ? size
                                          : kWarp;
    const int together = static_cast<int>(kWarp / width);
    const int first = static_cast<int>(threadIdx.x % kWarp / width);
    if (first >= together || first >= systems) return;
    each_element<2>(width, shared_as<T>() + start + first * system,
                    [&](unsigned /*element*/, unsigned slow, unsigned fast, T* smem) {
                      T* gmem = given + first * global.system + slow * line + fast;
                      if (kLanes != 1 && columns == 1) return copy(smem, gmem);
#pragma unroll 4
                      for (int s = first; s < systems; s += together) {
                        copy(smem, gmem);
                        smem += together * system;
                        gmem += together * global.system;
                      }
                    });
  }
};

KERNSTAMP_SOLVE_INLINE void finish_loading() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

// A kernel calls this last, so that it adds no registers to the kernel's loops.
KERNSTAMP_SOLVE_INLINE void report_if(bool has_failed, const Call& call) {
  if (has_failed && call.faults.gate != nullptr) [[unlikely]] {
    kernstamp::detail::report(call.faults, 0, {1, {}});
  }
}

}  // namespace
}  // namespace kernstamp::solve::detail
