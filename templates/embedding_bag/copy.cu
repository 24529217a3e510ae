// A team of threads copies each row, in the widest pieces that the addresses allow.
#include "embedding_bag/copy.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kThreads = 256;
constexpr int kInFlight = 4;  // loads of one thread

struct Rows {
  const std::uint8_t* table;
  const void* indices;
  std::uint8_t* out;
  std::int64_t rows, count, row_stride, out_stride;
  int pieces;      // in a row
  int team_shift;  // A team has 2^team_shift threads.
  bool wide_indices;
  bool zeroes_faulty_rows;
};

template <int Halves>
struct alignas(2 * Halves) Piece {
  std::uint16_t bits[Halves];
};

template <class Piece>
__global__ void __launch_bounds__(kThreads)
    copy_rows(const Rows rows, const kernstamp::detail::FaultSink faults) {
  const std::int64_t thread = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const std::int64_t position = thread >> rows.team_shift;
  if (position >= rows.count) return;
  const int team = 1 << rows.team_shift, member = static_cast<int>(thread & (team - 1));
  const std::int64_t index = integer_at(rows.indices, rows.wide_indices, position);
  auto* const to = reinterpret_cast<Piece*>(rows.out + position * rows.out_stride);
  if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(rows.rows)) [[unlikely]] {
    Piece faulty;  // All ones are NaN in every type.
    for (std::uint16_t& bits : faulty.bits) bits = rows.zeroes_faulty_rows ? 0 : UINT16_MAX;
    for (int at = member; at < rows.pieces; at += team) to[at] = faulty;
    if (member == 0) report(faults, position, {kBadIndex, {position, position, index, rows.rows}});
    return;
  }
  const auto* const from = reinterpret_cast<const Piece*>(rows.table + index * rows.row_stride);
  for (int first = member; first < rows.pieces; first += kInFlight * team) {
    Piece pieces[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * team < rows.pieces) pieces[i] = from[first + i * team];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * team < rows.pieces) to[first + i * team] = pieces[i];
    }
  }
}

template <int Halves>
int launch_widest(const GpuCall& call, std::int64_t bytes, const Launch& launch) {
  if constexpr (Halves > 1) {
    const auto places =
        reinterpret_cast<std::uintptr_t>(call.table) | reinterpret_cast<std::uintptr_t>(call.out);
    if ((places | call.row_stride | call.out_stride | bytes) % (2 * Halves) != 0) {
      return launch_widest<Halves / 2>(call, bytes, launch);
    }
  }
  const auto pieces = static_cast<int>(bytes / (2 * Halves));
  // A team reads a run of pieces at once, and grows past a warp only for a long row.
  int shift = 0;
  while (1 << shift < kThreads && (shift < 5 ? 1 : kInFlight) << shift < pieces) ++shift;
  const Rows rows{call.table,
                  call.indices,
                  reinterpret_cast<std::uint8_t*>(call.out),
                  call.rows,
                  call.index_count,
                  call.row_stride,
                  call.out_stride,
                  pieces,
                  shift,
                  call.wide_indices,
                  call.zeroes_faulty_rows};
  const std::int64_t blocks = (call.index_count - 1) / (kThreads >> shift) + 1;
  return launch_kernel(copy_rows<Piece<Halves>>, blocks, kThreads, launch, rows, launch.faults);
}

int load() {
  return kernstamp::detail::load_kernels(copy_rows<Piece<1>>, copy_rows<Piece<2>>,
                                         copy_rows<Piece<4>>, copy_rows<Piece<8>>);
}

}  // namespace

int launch_copy(const GpuCall& call, const Launch& launch) {
  return launch_widest<8>(call, row_bytes_of_copy(call), launch);
}

const kernstamp::detail::KernelCode kCopyCode = {nullptr, load, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace kernstamp::embedding_bag::detail
