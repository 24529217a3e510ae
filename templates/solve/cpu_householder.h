// This walks a batch of least-squares systems on the CPU, a group at a time.
#pragma once

#include <cstdint>

#include "templates/solve/cpu_transfer.h"
#include "templates/solve/householder.h"

namespace kernstamp::solve::detail {
namespace {

template <class Qr, class Tuning>
class QrGroup {
  using L = typename Qr::Lanes;
  using T = typename L::Scalar;
  using V = typename L::V;
  static constexpr int kN = Qr::kN;

 public:
  // The lanes take systems, or one system's pieces if those are more.
  static void run_batch(const Call& call) {
    const bool by_systems = call.batch >= call.pieces || call.batch >= L::kWidth;
    for (std::int64_t turn = 0; turn < (by_systems ? call.pieces : call.batch); ++turn) {
      Call own = call;
      const auto place = [&](Strided& matrices, int rows) {
        const std::int64_t piece = rows * matrices.row;
        matrices.data =
            static_cast<T*>(matrices.data) + turn * (by_systems ? piece : matrices.system);
        if (!by_systems) matrices.system = piece;
      };
      place(own.a, call.rows);
      place(own.b, call.rows);
      place(own.x, kN);
      if (call.factors.data != nullptr) place(own.factors, kN);
      own.batch = by_systems ? call.batch : call.pieces;
      own.shares_factor = by_systems && call.shares_factor;
      const int left = static_cast<int>(own.batch % L::kWidth);
      if (own.batch != left) QrGroup(own, L::kWidth).run(0, own.batch - left);
      if (left != 0) QrGroup(own, left).run(own.batch - left, own.batch);
    }
  }

 private:
  [[gnu::noinline]] QrGroup(const Call& call, int systems)
      : call_(call),
        systems_(systems),
        from_a_(call.a, systems),
        to_factors_(call.factors, systems),
        from_b_(call.b, systems),
        to_x_(call.x, systems) {}

  [[gnu::noinline]] void run(std::int64_t first, std::int64_t end) {
    // The columns of so many systems stay in the cache from one block to the next.
    const std::int64_t together = systems_ * (call_.shares_factor ? Tuning::kSharingGroups : 1);
    for (; first < end; first += together) {
      Qr qr(call_.equations);
      for (int row = 0; row < call_.rows; row += kBlockRows) {
        if (++blocks_ % kColumnsPerPoll == 0 && call_.interrupted()) return;
        const int count = call_.rows - row < kBlockRows ? call_.rows - row : kBlockRows;
        load_block(first, row, count, qr.block);
        qr.absorb();
        const bool is_last = row + count == call_.rows;
        const bool solves = is_last && call_.factors.data == nullptr;
        const V factor_info = solves ? qr.judge(call_.equations) : number<L>(0);
        if (is_last && !solves) to_factors_.store_matrix(first, kN, false, qr.r, kN);
        for (std::int64_t own = first; own < first + together && own < end; own += systems_) {
          reflect_columns(qr, own, row, count, solves, factor_info);
        }
      }
    }
  }

  KERNSTAMP_SOLVE_INLINE void load_block(std::int64_t first, int row, int count, V* to) const {
    const Strided& a = call_.a;
    const T* from = from_a_.at(first) + row * a.row;
    if (a.column == 1 && a.row == kN) {
      load(from_a_, from, 1, count * kN, to, 1);
    } else if (a.column == 1) {
      for (int i = 0; i < count; ++i) load(from_a_, from + i * a.row, 1, kN, to + i * kN, 1);
    } else {
      for (int j = 0; j < kN; ++j) load(from_a_, from + j * a.column, 1, count, to + j, kN);
    }
    for (int at = count * kN; at < kBlockRows * kN; ++at) to[at] = number<L>(0);
  }

  KERNSTAMP_SOLVE_INLINE void reflect_columns(const Qr& qr, std::int64_t first, int row, int count,
                                              bool solves, V factor_info) const {
    V info = factor_info;
    for (int column = 0; column < call_.rhs; ++column) {
      if (column % kColumnsPerPoll == kColumnsPerPoll - 1 && call_.interrupted()) return;
      V x[kN] = {};
      V b[kBlockRows] = {};
      if (row != 0) load(to_x_, to_x_.at(first, column), call_.x.row, kN, x, 1);
      load(from_b_, from_b_.at(first, column) + row * call_.b.row, call_.b.row, count, b, 1);
      qr.reflect_column(x, b);
      if (solves) qr.substitute(x, factor_info, info);
      to_x_.store_line(to_x_.at(first, column), call_.x.row, kN, x, 1);
    }
    if (solves) write_info<L>(call_.info + first, systems_, info);
  }

  [[gnu::noinline]] static void load(const Transfer<L>& transfer, const T* from, std::int64_t step,
                                     int count, V* to, int pitch) {
    transfer.load_line(from, step, count, to, pitch);
  }

  const Call& call_;
  const int systems_;
  const Transfer<L> from_a_, to_factors_, from_b_, to_x_;
  unsigned blocks_ = 0;
};

template <class Qr, class Tuning>
constexpr CpuEntry kCpuQr = {QrGroup<Qr, Tuning>::run_batch};

}  // namespace
}  // namespace kernstamp::solve::detail
