// Sorts a batch's entries by row on a GPU.
#include <algorithm>
#include <cstring>
#include <utility>

#include "templates/training/cuda_bags.cuh"
#include "training/gpu_steps.h"

namespace kernstamp::training::detail {
namespace {

constexpr int kThreads = 256;
constexpr int kRounds = 4;  // A lane takes so many entries.
constexpr int kWarpEntries = kRounds * kLanes;
constexpr int kSortThreads = SmallSort::kDigits;
constexpr int kSortWarps = kSortThreads / kLanes;
static_assert(kSortWarps * kWarpEntries == SmallSort::kTile);

template <int kWords>
struct Parcel {
  std::uint64_t words[kWords];
};
constexpr int kSmallParcel = 32, kLargeParcel = 496;  // A launch's parameters have 4 KiB.

template <int kWords>
__global__ void __launch_bounds__(kThreads) unpack(const __grid_constant__ Parcel<kWords> parcel,
                                                   int words, std::uint64_t* to, Zeros zeros) {
  const std::size_t first = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (first < static_cast<std::size_t>(words)) to[first] = parcel.words[first];
  for (std::size_t i = first; i < zeros.count; i += std::size_t{gridDim.x} * kThreads) {
    zeros.first[i] = 0;
  }
}

template <int kWords>
int send(const std::uint64_t* words, std::size_t count, std::uint64_t* to, Zeros zeros,
         const Launch& launch) {
  Parcel<kWords> parcel{};
  std::memcpy(parcel.words, words, count * sizeof *words);
  const auto threads = static_cast<std::int64_t>(std::max(count, zeros.count / 4));
  return launch_kernel(unpack<kWords>, blocks_for(threads, kThreads), kThreads, launch, parcel,
                       static_cast<int>(count), to, zeros);
}

// A warp takes a bag. The next kernel reports the faults.
__global__ void __launch_bounds__(kThreads) find_divisors(const __grid_constant__ KeysCall call) {
  const std::uint32_t bag = blockIdx.x * (kThreads / kLanes) + threadIdx.x / kLanes;
  if (bag >= call.bags.bags) return;
  const FeatureLayout& feature = call.features[bag / call.samples];
  const Range range = range_of(call, bag);
  const bool counts = feature.mean && is_sound(call.bags, bag, range);
  const float divisor = counts ? divisor_of(call, feature, range) : 1;
  if (lane_number() == 0) call.divisors[bag] = divisor;
}

__device__ float scale_of(const KeysCall& call, const FeatureLayout& feature, std::uint32_t bag,
                          std::int64_t position) {
  const Range range = range_of(call, bag);
  if (!is_sound(call.bags, bag, range) || position < range.begin || position >= range.end) return 0;
  const float weight = weight_at(call.bags, range, position);
  if (!feature.mean) return weight;
  const auto length = static_cast<float>(range.end - range.begin);
  return divided(weight, call.divisors != nullptr ? call.divisors[bag] : length);
}

__device__ void make_key(const KeysCall& call, std::uint32_t bag, std::uint32_t position,
                         const FaultSink& faults) {
  const std::uint32_t number = bag / call.samples;
  const FeatureLayout& feature = call.features[number];
  const Verdict verdict = verdict_on(call, feature, position);
  const bool is_sound = check_entry(call, bag, position, verdict, faults);
  if (!is_sound) *call.faulty = 1;
  const bool has_row = is_sound && verdict.row >= 0 && !feature.frozen;
  const std::uint32_t key =
      has_row ? feature.first_key + static_cast<std::uint32_t>(verdict.row) : call.no_row;
  const std::uint32_t name = (bag - number * call.samples) << call.feature_bits | number;
  call.pairs.keys[position] = key;
  call.pairs.values[position] = call.scaled != nullptr ? position : name;
  if (call.scaled != nullptr)
    call.scaled[position] = {name, scale_of(call, feature, bag, position)};
  if (call.counts != nullptr) {
    atomicAdd(
        call.counts + position / SmallSort::kTile * SmallSort::kDigits + key % SmallSort::kDigits,
        1U);
  }
}

// A warp takes a stretch of entries and searches for their bags, so a long bag takes no longer.
__global__ void __launch_bounds__(kThreads)
    key_entries(const __grid_constant__ KeysCall call, int bag_shift,
                const __grid_constant__ FaultSink faults) {
  const std::uint64_t thread = std::uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto bags = static_cast<std::uint32_t>(call.bags.bags);
  const auto entries = static_cast<std::uint32_t>(call.bags.index_count);
  if (thread / kLanes * kWarpEntries < entries) {
    const auto first = static_cast<std::uint32_t>(thread / kLanes * kWarpEntries);
    const auto count_begun = [&](std::uint32_t after, std::uint32_t position, int shift) {
      return count_while(
          [&](std::uint64_t i) {
            return after + 1 + i < bags && begin_of(call, after + 1 + i) <= position;
          },
          shift);
    };
    const bool is_even = call.bags.bag_size != 0 && call.feature_count == 1;
    const std::uint32_t lowest = is_even ? 0 : count_begun(0, first, bag_shift);
    const std::uint32_t more = is_even ? 0 : count_begun(lowest, first + kWarpEntries - 1, 0);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const std::uint32_t position = first + round * kLanes + lane_number();
      if (position >= entries) break;
      std::uint32_t bag =
          is_even ? position / static_cast<std::uint32_t>(call.bags.bag_size) : lowest;
      for (std::uint32_t highest = bag + more; bag < highest;) {
        const std::uint32_t middle = highest - (highest - bag) / 2;
        if (begin_of(call, middle) <= position) {
          bag = middle;
        } else {
          highest = middle - 1;
        }
      }
      make_key(call, bag, position, faults);
    }
  }
  for (std::uint64_t i = thread; i < bags; i += std::uint64_t{gridDim.x} * kThreads) {
    const auto bag = static_cast<std::uint32_t>(i);
    if (!check_bag(call, bag, range_of(call, bag), faults)) *call.faulty = 1;
  }
  if (thread == 0 && !check_no_bags(call, faults)) *call.faulty = 1;
}

struct Pass {
  Pairs from, to;
  std::uint32_t entries;
  int shift;
  const std::uint32_t* counts;
  std::uint32_t* next_counts;  // null in the last pass
};

// Finds the lanes that have an entry with this lane's digit.
__device__ unsigned peers_of(std::uint32_t digit, bool has_entry) {
  unsigned peers = __ballot_sync(kAllLanes, has_entry);
#pragma unroll
  for (int bit = 0; bit < SmallSort::kDigitBits; ++bit) {
    const bool is_set = (digit >> bit & 1) != 0;
    const unsigned set = __ballot_sync(kAllLanes, is_set);
    peers &= is_set ? set : ~set;
  }
  return peers;
}

// A block moves one tile, stably. Each thread also looks after one digit.
__global__ void __launch_bounds__(kSortThreads) sort_by_digit(const Pass pass) {
  constexpr std::uint32_t kDigits = SmallSort::kDigits;
  __shared__ std::uint32_t places[kSortWarps][kDigits];
  __shared__ std::uint32_t warp_totals[kSortWarps];
  const int warp = static_cast<int>(threadIdx.x) / kLanes;
  const std::uint32_t first = blockIdx.x * SmallSort::kTile + warp * kWarpEntries + lane_number();
  std::uint32_t keys[kRounds], values[kRounds], ranks[kRounds];
  for (int round = 0; round < kRounds; ++round) {
    const std::uint32_t at = first + round * kLanes;
    keys[round] = at < pass.entries ? pass.from.keys[at] : 0;
    values[round] = at < pass.entries ? pass.from.values[at] : 0;
  }
  std::uint32_t in_all = 0, in_earlier_tiles = 0;
#pragma unroll 32
  for (std::uint32_t tile = 0; tile < gridDim.x; ++tile) {
    const std::uint32_t count = pass.counts[tile * kDigits + threadIdx.x];
    in_all += count;
    in_earlier_tiles += tile < blockIdx.x ? count : 0;
  }

  for (std::uint32_t digit = lane_number(); digit < kDigits; digit += kLanes)
    places[warp][digit] = 0;
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const std::uint32_t digit = (keys[round] >> pass.shift) % kDigits;
    const unsigned peers = peers_of(digit, first + round * kLanes < pass.entries);
    __syncwarp();
    ranks[round] = places[warp][digit] + count_before(peers);
    __syncwarp();
    if (peers >> lane_number() == 1) places[warp][digit] = ranks[round] + 1;
  }
  const std::uint32_t up_to_here = running_sum(in_all);
  if (lane_number() == kLanes - 1) warp_totals[warp] = up_to_here;
  __syncthreads();

  std::uint32_t place = up_to_here - in_all + in_earlier_tiles;
  for (int earlier = 0; earlier < warp; ++earlier) place += warp_totals[earlier];
  for (auto& of_warp : places) {
    const std::uint32_t count = of_warp[threadIdx.x];
    of_warp[threadIdx.x] = place;
    place += count;
  }
  __syncthreads();

#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    if (first + round * kLanes >= pass.entries) break;
    const std::uint32_t rest = keys[round] >> pass.shift;
    const std::uint32_t at = places[warp][rest % kDigits] + ranks[round];
    pass.to.keys[at] = keys[round];
    pass.to.values[at] = values[round];
    if (pass.next_counts != nullptr) {
      atomicAdd(pass.next_counts + at / SmallSort::kTile * kDigits + rest / kDigits % kDigits, 1U);
    }
  }
}

int load() {
  return kernstamp::detail::load_kernels(unpack<kSmallParcel>, unpack<kLargeParcel>, find_divisors,
                                         key_entries, sort_by_digit);
}

}  // namespace

int deliver(const void* host, std::size_t bytes, void* to, Zeros zeros, const Launch& launch) {
  const auto* words = static_cast<const std::uint64_t*>(host);
  const std::size_t count = bytes / sizeof *words;
  int error = 0;
  for (std::size_t sent = 0; error == 0 && sent < count; sent += kLargeParcel) {
    const std::size_t own = std::min<std::size_t>(count - sent, kLargeParcel);
    error = (own <= kSmallParcel ? send<kSmallParcel>
                                 : send<kLargeParcel>)(words + sent, own,
                                                       static_cast<std::uint64_t*>(to) + sent,
                                                       std::exchange(zeros, {}), launch);
  }
  return error;
}

int make_keys(const KeysCall& call, const Launch& launch) {
  const std::int64_t bags = call.bags.bags;
  if (call.divisors != nullptr) {
    const int error =
        launch_kernel(find_divisors, blocks_for(bags, kThreads / kLanes), kThreads, launch, call);
    if (error != 0) return error;
  }
  const std::int64_t blocks = blocks_for(std::max(call.bags.index_count, bags), kThreads * kRounds);
  return launch_kernel(key_entries, blocks, kThreads, launch, call, shift_for(bags), launch.faults);
}

int sort_small(Pairs& pairs, Pairs& spare, std::uint32_t entries, int bits, std::uint32_t* counts,
               const Launch& launch) {
  int error = 0;
  for (int shift = 0; error == 0 && shift < bits; shift += SmallSort::kDigitBits) {
    std::uint32_t* const next = counts + SmallSort::counts_in_a_pass(entries);
    const Pass pass{pairs, spare,  entries,
                    shift, counts, shift + SmallSort::kDigitBits < bits ? next : nullptr};
    error = launch_kernel(sort_by_digit, blocks_for(entries, SmallSort::kTile), kSortThreads,
                          launch, pass);
    std::swap(pairs, spare);
    counts = next;
  }
  return error;
}

const KernelCode kSortingCode = {nullptr, load, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace kernstamp::training::detail
