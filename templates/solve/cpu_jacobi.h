// This walks a batch on the CPU for eigh and the SVD. A rotation waits for two square roots and a
// division, so several groups of matrices take their turns together.
#pragma once

#include <cstdint>

#include "templates/solve/cpu_transfer.h"
#include "templates/solve/jacobi.h"

namespace kernstamp::solve::detail {
namespace {

// `Sweep` is printed by the generator, and has the order of the pairs.
template <class Method, class Sweep, class Tuning>
class JacobiGroups {
  using L = typename Method::Lanes;
  using V = typename L::V;
  static constexpr int kN = Method::kN;
  static constexpr int kGroups = Tuning::kJacobiGroups;

 public:
  static void run_batch(const Call& call) {
    const int left = static_cast<int>(call.batch % L::kWidth);
    const std::int64_t whole = call.batch - left;
    if (whole != 0) run_groups(call, 0, whole, L::kWidth);
    if (left != 0) run_groups(call, whole, call.batch, left);
  }

 private:
  [[gnu::noinline]] static void run_groups(const Call& call, std::int64_t first, std::int64_t end,
                                           int systems) {
    const Transfer<L> from_a(call.a, systems), to_values(call.values, systems),
        to_u(call.u, systems), to_vt(call.vt, systems);
    const bool has_vectors = call.u.data != nullptr;
    Method groups[kGroups];
    while (first < end) {
      const std::int64_t left = (end - first) / systems;
      const int count = left < kGroups ? static_cast<int>(left) : kGroups;
#pragma GCC unroll 1
      for (std::int64_t i = 0; i < count; ++i) {
        load(from_a, call.a, first + i * systems, groups[i].a);
        groups[i].start();
      }
      settle(groups, count, has_vectors);
#pragma GCC unroll 1
      for (Method* own = groups; own != groups + count; ++own, first += systems) {
        write_info<L>(call.info + first, systems, own->finish(has_vectors));
        to_values.store_line(to_values.at(first), call.values.row, kN, own->values, 1);
        if (has_vectors) store(to_u, call.u, first, Method::kIsSymmetric ? own->v : own->a);
        if (has_vectors && !Method::kIsSymmetric) store(to_vt, call.vt, first, own->v);
      }
    }
  }

  static KERNSTAMP_SOLVE_INLINE void settle(Method* groups, int count, bool has_vectors) {
    Method* unsettled[kGroups];
    for (int i = 0; i < kGroups; ++i) unsettled[i] = groups + i;
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      int kept = 0;
#pragma GCC unroll 1
      for (int i = 0; i < count; ++i) {
        unsettled[kept] = unsettled[i];
        kept += unsettled[i]->is_unsettled() ? 1 : 0;
      }
      if (kept == 0) return;
      count = kept;
      Sweep::run([&](int p, int q) __attribute__((always_inline)) {
        if constexpr (kN <= Tuning::kLargestUnrolledSweep) {
          rotate_each(unsettled, count, p, q, has_vectors);
        } else {
          call_rotate_each(unsettled, count, p, q, has_vectors);
        }
      });
    }
  }

  static KERNSTAMP_SOLVE_INLINE void rotate_each(Method* const* groups, int count, int p, int q,
                                                 bool has_vectors) {
    // A loop of its own lets the processor look far enough ahead to overlap the roots.
    Rotation<L> rotations[kGroups];
#pragma GCC unroll 1
    for (int i = 0; i < count; ++i) rotations[i] = groups[i]->rotation_of(p, q);
#pragma GCC unroll 1
    for (int i = 0; i < count; ++i) groups[i]->rotate(p, q, Rotation<L>(rotations[i]), has_vectors);
  }

  [[gnu::noinline]] static void call_rotate_each(Method* const* groups, int count, int p, int q,
                                                 bool has_vectors) {
    rotate_each(groups, count, p, q, has_vectors);
  }

  static KERNSTAMP_SOLVE_INLINE bool is_dense(const Strided& layout) {
    return layout.row == kN && layout.column == 1;
  }

  static KERNSTAMP_SOLVE_INLINE void load(const Transfer<L>& from, const Strided& layout,
                                          std::int64_t first, V* to) {
    if (is_dense(layout)) return from.load_line(from.at(first), 1, kN * kN, to, 1);
    from.load_matrix(first, kN, Method::kIsSymmetric, to, kN);
  }

  [[gnu::noinline]] static void store(const Transfer<L>& to, const Strided& layout,
                                      std::int64_t first, const V* from) {
    if (is_dense(layout)) return to.store_line(to.at(first), 1, kN * kN, from, 1);
    to.store_matrix(first, kN, false, from, kN);
  }
};

template <class Method, class Sweep, class Tuning>
constexpr CpuEntry kCpuJacobi = {JacobiGroups<Method, Sweep, Tuning>::run_batch};

}  // namespace
}  // namespace kernstamp::solve::detail
