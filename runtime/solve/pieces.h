// QR of a tall system, as a tree. Each piece of its rows is reduced to a triangle, and the stacked
// triangles are a shorter system with the same solution. So one system can fill a vector or a GPU,
// and its rounding error grows only with the tree's height.
#pragma once

#include <array>

#include "kernstamp/detail/solve/call.h"
#include "kernstamp/detail/solve/types.h"
#include "kernstamp/detail/workspace.h"

namespace kernstamp::solve::detail {

inline int rows_after_pieces(int rows, int n) { return ((rows - 1) / kPieceRows + 1) * n; }
inline int rows_after_pieces(const Call& call) { return rows_after_pieces(call.rows, call.n); }

// `run(const Call&)` starts the kernel, and returns a Status. The queue is null on the CPU.
template <class Run>
Status run_in_pieces(const Call& whole, std::size_t bytes, kernstamp::detail::Queue* queue,
                     const Run& run) {
  if (whole.rows <= kPieceRows) return run(whole);
  Call call = whole;
  struct Level {
    std::byte* a;
    std::byte* b;
  };
  // Each level reads the one before it, and is smaller than that, so two take turns.
  const auto lay_out = [&](kernstamp::detail::Arena& arena) {
    std::array<Level, 2> levels = {};
    int rows = call.rows;
    for (Level& level : levels) {
      rows = rows > kPieceRows ? rows_after_pieces(rows, call.n) : 0;
      const std::size_t column = bytes * rows;
      level = {arena.take<std::byte>(column * call.n * (call.shares_factor ? 1 : call.batch)),
               arena.take<std::byte>(column * call.rhs * call.batch)};
    }
    return levels;
  };
  kernstamp::detail::Workspace workspace(queue);
  KERNSTAMP_ASSIGN(const auto& levels, workspace.divide({}, lay_out));

  for (std::size_t turn = 0; call.rows > kPieceRows; turn ^= 1) {
    const std::int64_t rows = rows_after_pieces(call);
    const Strided a = {levels[turn].a, call.shares_factor ? 0 : rows * call.n, call.n, 1};
    const Strided b = {levels[turn].b, rows * call.rhs, 1, rows};
    Call cut = call;
    cut.factors = a;
    cut.x = b;
    cut.rows = kPieceRows;
    cut.pieces = call.rows / kPieceRows;
    KERNSTAMP_TRY(run(cut));
    if (call.rows % kPieceRows != 0) {
      for (Strided* own : {&cut.a, &cut.b})
        advance(own->data, own->row * cut.pieces * kPieceRows, bytes);
      for (Strided* own : {&cut.factors, &cut.x})
        advance(own->data, own->row * cut.pieces * call.n, bytes);
      cut.rows = call.rows % kPieceRows;
      cut.pieces = 1;
      KERNSTAMP_TRY(run(cut));
    }
    call.a = a;
    call.b = b;
    call.rows = static_cast<int>(rows);
  }
  return run(call);
}

}  // namespace kernstamp::solve::detail
