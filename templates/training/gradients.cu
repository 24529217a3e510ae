// What a stored gradient needs on a GPU beside its sums: the distinct rows' ranks, the weights'
// gradient, and the winners of a max.
#include <algorithm>

#include "templates/training/cuda_bags.cuh"
#include "templates/training/cuda_elements.cuh"
#include "training/gpu_steps.h"

namespace kernstamp::training::detail {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kLanes;
constexpr int kScanThreads = 1024;

__device__ std::uint32_t warp_number() { return blockIdx.x * kWarps + threadIdx.x / kLanes; }

// The whole warp counts the runs that begin in a stretch of the entries.
__device__ std::uint32_t count_runs(const Sorted& batch, std::uint32_t begin, std::uint32_t end) {
  std::uint32_t count = 0;
  for (std::uint32_t at = begin + lane_number(); at < end; at += kLanes) {
    const std::uint32_t key = batch.keys[at];
    count += key != batch.no_row && (at == 0 || batch.keys[at - 1] != key) ? 1 : 0;
  }
  return add_lanes(count, 1, kLanes);
}

__global__ void __launch_bounds__(kThreads) count_in_chunks(const RanksCall call) {
  if (warp_number() >= call.chunks) return;
  const std::uint32_t begin = warp_number() * call.chunk;
  const std::uint32_t count =
      count_runs(call.batch, begin, min(begin + call.chunk, call.batch.entries));
  if (lane_number() == 0) call.chunk_ranks[warp_number()] = count;
}

// One block turns the counts into the sums of those before them.
__global__ void __launch_bounds__(kScanThreads) scan_chunks(const RanksCall call) {
  __shared__ std::uint32_t warp_totals[kLanes];
  std::uint32_t before = 0;
  for (std::uint32_t first = 0; first <= call.chunks; first += kScanThreads) {
    const std::uint32_t chunk = first + threadIdx.x;
    const std::uint32_t own = chunk < call.chunks ? call.chunk_ranks[chunk] : 0;
    const std::uint32_t in_warp = running_sum(own);
    __syncthreads();
    if (lane_number() == kLanes - 1) warp_totals[threadIdx.x / kLanes] = in_warp;
    __syncthreads();
    const std::uint32_t total = warp_totals[lane_number()], totals = running_sum(total);
    const auto warp = static_cast<int>(threadIdx.x / kLanes);
    const std::uint32_t earlier = __shfl_sync(kAllLanes, totals - total, warp);
    if (chunk <= call.chunks) call.chunk_ranks[chunk] = before + earlier + in_warp - own;
    before += __shfl_sync(kAllLanes, totals, kLanes - 1);
  }
}

__global__ void __launch_bounds__(kThreads)
    rank_tables(const RanksCall call, int shift, const FaultSink faults) {
  const std::uint32_t table = warp_number();
  if (table >= call.tables) return;
  const Sorted& batch = call.batch;
  const auto rank_of = [&](std::uint32_t key) {
    const std::uint32_t at = count_while(
        [&](std::uint64_t i) { return i < batch.entries && batch.keys[i] < key; }, shift);
    return call.chunk_ranks[at / call.chunk] + count_runs(batch, at - at % call.chunk, at);
  };
  const Destination& to = call.to[table];
  const std::uint32_t first = rank_of(to.first_key);
  const std::uint32_t end =
      rank_of(table + 1 < call.tables ? call.to[table + 1].first_key : batch.no_row);
  if (lane_number() != 0) return;
  const std::int64_t count = *batch.faulty != 0 ? 0 : end - first;
  call.table_ranks[table] = first;
  if (call.counts != nullptr) call.counts[table] = count;
  if (to.rows != nullptr && count > to.capacity) {
    report(faults, table, {kTooManyRows, {table, count, to.capacity}});
  }
}

// Reads a row of any format, at any address. Floats are what trains, so they have a quick way.
class RowValues {
 public:
  __device__ RowValues(const Source& table, const forward::Encoding& encoding, std::int64_t row)
      : table_(table),
        codes_(table.codes + row * table.stride),
        packed_(encoding, codes_, table.pairs + row * table.pair_stride) {}

  [[nodiscard]] __device__ float operator[](int column) const {
    const int bits = table_.encoding.bits;
    if (bits == 32) return floats_of(word<unsigned>(codes_ + 4 * column));
    if (bits == 16) return from_half(table_.element, word<unsigned short>(codes_ + 2 * column));
    return packed_.decoded(column);
  }

 private:
  template <class Word>
  static __device__ std::uint32_t word(const std::uint8_t* at) {
    if (reinterpret_cast<std::uintptr_t>(at) % sizeof(Word) == 0) {
      return __ldg(reinterpret_cast<const Word*>(at));
    }
    std::uint32_t bits = 0;
    for (unsigned i = 0; i < sizeof(Word); ++i) bits |= std::uint32_t{at[i]} << 8 * i;
    return bits;
  }

  const Source& table_;
  const std::uint8_t* codes_;
  forward::RowReader packed_;
};

// A warp takes one of these.
struct Bag {
  const RowsCall& call;
  const FeatureLayout feature;
  const Source table;
  const forward::Encoding& encoding;  // A copy that is indexed would leave the registers.
  std::uint32_t number;
  Range range;
  std::int64_t place;  // of its first column in the gradient, or in the winners

  // Gives -1 for an entry that has no row.
  [[nodiscard]] __device__ std::int64_t row_at(std::int64_t position) const {
    const Verdict verdict = verdict_on(call, feature, position);
    return verdict.fault == forward::kNoFault ? verdict.row : -1;
  }

  __device__ void find_winners() const {
    for (int column = lane_number(); column < feature.dim; column += kLanes) {
      float best = 0;
      std::int32_t winner = -1;
      for (std::int64_t at = range.begin; feature.max && !feature.frozen && at < range.end; ++at) {
        const std::int64_t row = row_at(at);
        if (row < 0) continue;
        const float value = RowValues(table, encoding, row)[column];
        if (!wins(value, best, winner)) continue;
        best = value;
        winner = static_cast<std::int32_t>(at);
      }
      call.winners[place + column] = winner;
    }
  }

  // Teams of 8 lanes take the entries in turn.
  __device__ void differentiate_weights() const {
    constexpr int kTeam = 8;
    const float* gradient = call.gradient + place;
    const std::int64_t own = lane_number() / kTeam;
    double weighted = 0;
    for (std::int64_t first = range.begin; first < range.end; first += kLanes / kTeam) {
      const std::int64_t at = first + own, row = at < range.end ? row_at(at) : -1;
      float product = 0;
      if (row >= 0) {
        const RowValues values(table, encoding, row);
#pragma unroll 4
        for (int column = lane_number() % kTeam; column < feature.dim; column += kTeam) {
          product = fmaf(values[column], gradient[column], product);
        }
      }
      product = add_lanes(product, 1, kTeam);
      if (at >= range.end || lane_number() % kTeam != 0) continue;
      call.of_weights[at] = product;
      if (row >= 0) weighted += static_cast<double>(product) * weight_at(call.bags, range, at);
    }
    if (!feature.mean) return;
    const float divisor = divisor_of(call, feature, range);
    const auto total = static_cast<float>(add_lanes(weighted, 1, kLanes));
    __syncwarp();
    for (std::int64_t at = range.begin + lane_number(); at < range.end; at += kLanes) {
      if (!verdict_on(call, feature, at).counted) continue;
      call.of_weights[at] = gradient_in_a_mean(feature, call.of_weights[at], total, divisor);
    }
  }
};

__global__ void __launch_bounds__(kThreads)
    read_bags(const __grid_constant__ RowsCall call, const __grid_constant__ FaultSink faults) {
  const std::uint32_t number = warp_number();
  if (number == 0) check_no_bags(call, faults);
  if (number >= call.bags.bags) return;
  const Range range = range_of(call, number);
  if (!check_bag(call, number, range, faults)) return;
  const FeatureLayout& feature = call.features[number / call.samples];
  for (std::int64_t at = range.begin + lane_number(); at < range.end; at += kLanes) {
    check_entry(call, number, at, verdict_on(call, feature, at), faults);
  }
  const std::int64_t place = number % call.samples * call.stride + feature.column;
  const Source& table = call.tables[feature.table];
  const Bag bag{call, feature, table, table.encoding, number, range, place};
  if (call.winners != nullptr) return bag.find_winners();
  bag.differentiate_weights();
}

__global__ void __launch_bounds__(kThreads)
    clear_halves(std::uint8_t* first, std::int64_t count, std::int64_t in_a_row,
                 std::int64_t stride) {
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count;
       i += std::int64_t{gridDim.x} * kThreads) {
    reinterpret_cast<std::uint16_t*>(first + i / in_a_row * stride)[i % in_a_row] = 0;
  }
}

int load() {
  return kernstamp::detail::load_kernels(count_in_chunks, scan_chunks, rank_tables, read_bags,
                                         clear_halves);
}

}  // namespace

int rank_rows(const RanksCall& call, const Launch& launch) {
  int error =
      launch_kernel(count_in_chunks, blocks_for(call.chunks, kWarps), kThreads, launch, call);
  if (error == 0) error = launch_kernel(scan_chunks, 1, kScanThreads, launch, call);
  if (error != 0) return error;
  return launch_kernel(rank_tables, blocks_for(call.tables, kWarps), kThreads, launch, call,
                       shift_for(call.batch.entries), launch.faults);
}

int read_rows(const RowsCall& call, const Launch& launch) {
  return launch_kernel(read_bags, blocks_for(call.bags.bags, kWarps), kThreads, launch, call,
                       launch.faults);
}

int clear_rows(std::uint8_t* first, std::int64_t rows, std::int64_t bytes, std::int64_t stride,
               const Launch& launch) {
  const std::int64_t count = rows * bytes / 2;
  const std::int64_t blocks = std::min<std::int64_t>(blocks_for(count, kThreads), 1 << 16);
  return launch_kernel(clear_halves, blocks, kThreads, launch, first, count, bytes / 2, stride);
}

const KernelCode kGradientsCode = {nullptr, load, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace kernstamp::training::detail
