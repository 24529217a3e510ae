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
constexpr int kWarps = kThreads / kLanes;
static_assert(kThreads * kRounds == SmallSort::kTile);
constexpr std::uint32_t kCountWords = SmallSort::kDigits / 2;  // of a tile
static_assert(kCountWords == kThreads);

// Counts a digit in one half of a word.
__device__ void count_digit(std::uint32_t* words, std::uint32_t digit) {
  atomicAdd(words + digit / 2, 1U << digit % 2 * 16);
}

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

__device__ __attribute__((noinline)) float scale_of(const KeysCall& call,
                                                    const FeatureLayout& feature, std::uint32_t bag,
                                                    std::int64_t position) {
  const Range range = range_of(call, bag);
  if (!is_sound(call.bags, bag, range) || position < range.begin || position >= range.end) return 0;
  const float weight = weight_at(call.bags, range, position);
  if (!feature.mean) return weight;
  const auto length = static_cast<float>(range.end - range.begin);
  return divided(weight, call.divisors != nullptr ? call.divisors[bag] : length);
}

// This is for an index that does not simply name its row.
__device__ __attribute__((noinline)) std::uint32_t key_by_the_rules(const KeysCall& call,
                                                                    std::uint32_t bag,
                                                                    std::uint32_t position,
                                                                    const FaultSink& faults) {
  const FeatureLayout& feature = call.features[bag / call.samples];
  const Verdict verdict = verdict_on(call, feature, position);
  const bool is_sound = check_entry(call, bag, position, verdict, faults);
  if (!is_sound) *call.faulty = 1;
  if (!is_sound || verdict.row < 0 || feature.frozen) return call.no_row;
  return feature.first_key + static_cast<std::uint32_t>(verdict.row);
}

// A warp takes stretches of entries and searches for their bags, so a long bag takes no longer.
// Each lane has adjacent entries.
class KeyMaker {
 public:
  __device__ KeyMaker(const KeysCall& call, const FaultSink& faults, std::uint32_t* begun)
      : call_(call), faults_(faults), begun_(begun) {}

  __device__ __forceinline__ void run(std::uint32_t first, int stretches, int bag_shift,
                                      std::uint32_t* counts) {
    const auto entries = static_cast<std::uint32_t>(call_.bags.index_count);
    for (int stretch = 0; stretch < stretches && first < entries;
         ++stretch, first += kWarpEntries) {
      const std::uint32_t own = first + kRounds * lane_number();
      std::int64_t indices[kRounds];
      for (int i = 0; i < kRounds; ++i) {
        indices[i] = forward::integer_at(call_.bags.indices, call_.bags.wide_indices,
                                         min(own + i, entries - 1));
      }
      if (stretch == 0)
        bag_ = count_while([&](std::uint64_t i) { return begin_after(i) <= first; }, bag_shift);
      std::uint32_t bags[kRounds], keys[kRounds] = {}, sources[kRounds] = {};
      find_bags(first, bags);
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        if (own + i >= entries) continue;
        make_key(bags[i], own + i, indices[i], keys[i], sources[i]);
        if (counts != nullptr) count_digit(counts, keys[i] % SmallSort::kDigits);
      }
      if (own >= entries) continue;  // The arrays have room for whole fours.
      *reinterpret_cast<uint4*>(call_.pairs.keys + own) = {keys[0], keys[1], keys[2], keys[3]};
      *reinterpret_cast<uint4*>(call_.pairs.values + own) = {sources[0], sources[1], sources[2],
                                                             sources[3]};
    }
  }

 private:
  [[nodiscard]] __device__ std::int64_t begin_after(std::uint64_t bag) const {
    const bool exists = bag + 1 < static_cast<std::uint64_t>(call_.bags.bags);
    return exists ? begin_of(call_, static_cast<std::uint32_t>(bag + 1)) : INT64_MAX;
  }

  // Counts the bags that begin at each entry, and adds the counts up. Whatever the offsets hold,
  // each count is of another bag, so the results are bags that exist.
  __device__ __forceinline__ void find_bags(std::uint32_t first, std::uint32_t* bags) {
    auto* const own = reinterpret_cast<uint4*>(begun_) + lane_number();
    *own = {};
    __syncwarp();
    for (std::uint32_t next = bag_;; next += kLanes) {
      const std::int64_t begin = begin_after(next + lane_number());
      const bool is_here = begin >= 0 && begin < first + kWarpEntries;
      if (is_here) atomicAdd(begun_ + (begin > first ? begin - first : 0), 1U);
      if (__ballot_sync(kAllLanes, is_here) != kAllLanes) break;
    }
    __syncwarp();
    const uint4 begun = *own;
    bags[3] = bag_ + running_sum(begun.x + begun.y + begun.z + begun.w);
    bags[2] = bags[3] - begun.w;
    bags[1] = bags[2] - begun.z;
    bags[0] = bags[1] - begun.y;
    bag_ = __shfl_sync(kAllLanes, bags[3], kLanes - 1);
  }

  __device__ __forceinline__ void make_key(std::uint32_t bag, std::uint32_t position,
                                           std::int64_t index, std::uint32_t& key,
                                           std::uint32_t& source) {
    if (bag >= end_bag_) {
      number_ = bag / call_.samples;
      end_bag_ = (number_ + 1) * call_.samples;
      const FeatureLayout& feature = call_.features[number_];
      const bool is_plain = !feature.mapped && !feature.frozen && call_.mask.values == nullptr;
      plain_rows_ = is_plain ? static_cast<std::uint32_t>(feature.rows) : 0;
      padding_ = static_cast<std::uint32_t>(feature.padding);
      first_key_ = feature.first_key;
    }
    if (static_cast<std::uint64_t>(index) < plain_rows_) {
      key = index == padding_ ? call_.no_row : first_key_ + static_cast<std::uint32_t>(index);
    } else {
      key = key_by_the_rules(call_, bag, position, faults_);
    }
    source = (bag + call_.samples - end_bag_) << call_.feature_bits | number_;
    if (call_.scaled == nullptr) return;
    call_.scaled[position] = {source, scale_of(call_, call_.features[number_], bag, position)};
    source = position;
  }

  const KeysCall& call_;
  const FaultSink& faults_;
  std::uint32_t* begun_;
  std::uint32_t bag_ = 0;  // No later entry lies in an earlier one.
  // These are of the feature of this lane's last entry.
  std::uint32_t end_bag_ = 0, number_ = 0, plain_rows_ = 0, padding_ = 0, first_key_ = 0;
};

// Before a small sort, a block takes one tile.
__global__ void __launch_bounds__(kThreads)
    key_entries(const __grid_constant__ KeysCall call, int stretches, int bag_shift,
                const __grid_constant__ FaultSink faults) {
  __shared__ uint4 begun[kWarps][kLanes];
  __shared__ std::uint32_t counts[kCountWords];
  counts[threadIdx.x] = 0;
  __syncthreads();
  const std::uint64_t thread = std::uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto bags = static_cast<std::uint32_t>(call.bags.bags);
  for (std::uint64_t i = thread; i < bags; i += std::uint64_t{gridDim.x} * kThreads) {
    const auto bag = static_cast<std::uint32_t>(i);
    if (!check_bag(call, bag, range_of(call, bag), faults)) *call.faulty = 1;
  }
  if (thread == 0 && !check_no_bags(call, faults)) *call.faulty = 1;
  const std::int64_t block_entries = std::int64_t{stretches} * SmallSort::kTile;
  if (blockIdx.x * block_entries >= call.bags.index_count) return;

  KeyMaker(call, faults, &begun[threadIdx.x / kLanes][0].x)
      .run(static_cast<std::uint32_t>(thread / kLanes * kWarpEntries * stretches), stretches,
           bag_shift, call.counts != nullptr ? counts : nullptr);
  if (call.counts == nullptr) return;
  __syncthreads();
  call.counts[thread] = counts[threadIdx.x];
}

// Between passes, each key lies beside its value, so that one store moves both.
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

constexpr int kSortThreads = SmallSort::kDigits;
constexpr int kSortWarps = kSortThreads / kLanes;
constexpr int kSortRounds = SmallSort::kTile / kSortThreads;

// Each group of threads adds up the counts of every kGroups-th tile, two in a word.
struct DigitCounts {
  static constexpr std::uint32_t kInAGroup = kCountWords / 4, kGroups = kSortThreads / kInAGroup;
  static_assert(SmallSort::kMostEntries / kGroups <= UINT16_MAX);

  uint4 in_all[kGroups][kInAGroup], in_earlier_tiles[kGroups][kInAGroup];

  __device__ __forceinline__ void add_up(const std::uint32_t* counts) {
    constexpr int kAtOnce = 16;
    const std::uint32_t group = threadIdx.x / kInAGroup, own = threadIdx.x % kInAGroup;
    const auto add = [](uint4& to, uint4 more) {
      to = {to.x + more.x, to.y + more.y, to.z + more.z, to.w + more.w};
    };
    uint4 all = {}, earlier = {};
    for (std::uint32_t first = group; first < gridDim.x; first += kAtOnce * kGroups) {
      uint4 loaded[kAtOnce];
      for (int i = 0; i < kAtOnce; ++i) {
        const std::uint32_t tile = first + i * kGroups;
        loaded[i] = tile < gridDim.x
                        ? reinterpret_cast<const uint4*>(counts)[tile * kInAGroup + own]
                        : uint4{};
      }
      for (int i = 0; i < kAtOnce; ++i) {
        add(all, loaded[i]);
        if (first + i * kGroups < blockIdx.x) add(earlier, loaded[i]);
      }
    }
    in_all[group][own] = all;
    in_earlier_tiles[group][own] = earlier;
  }

  static __device__ std::uint32_t of_digit(const uint4 (&sums)[kGroups][kInAGroup],
                                           std::uint32_t digit) {
    std::uint32_t count = 0;
    for (const auto& group : sums) count += (&group[0].x)[digit / 2] >> digit % 2 * 16 & UINT16_MAX;
    return count;
  }
};

// A block moves one tile, stably. Each thread also looks after one digit.
__global__ void __launch_bounds__(kSortThreads, 1) sort_by_digit(const Pass pass) {
  constexpr std::uint32_t kDigits = SmallSort::kDigits;
  __shared__ std::uint16_t in_tile[kSortWarps][kDigits];
  __shared__ std::uint32_t places[kDigits], warp_totals[kSortWarps];
  __shared__ DigitCounts counts;
  const int warp = static_cast<int>(threadIdx.x) / kLanes;
  const std::uint32_t first =
      blockIdx.x * SmallSort::kTile + warp * kSortRounds * kLanes + lane_number();
  uint2 pairs[kSortRounds];
  std::uint32_t ranks[kSortRounds];
  for (int round = 0; round < kSortRounds; ++round) {
    const std::uint32_t at = min(first + round * kLanes, pass.entries - 1);
    pairs[round] = pass.shift == 0 ? uint2{pass.from.keys[at], pass.from.values[at]}
                                   : reinterpret_cast<const uint2*>(pass.from.keys)[at];
  }
  for (std::uint32_t digit = lane_number(); digit < kDigits; digit += kLanes)
    in_tile[warp][digit] = 0;
  counts.add_up(pass.counts);
#pragma unroll
  for (int round = 0; round < kSortRounds; ++round) {
    const std::uint32_t digit = (pairs[round].x >> pass.shift) % kDigits;
    const unsigned peers = peers_of(digit, first + round * kLanes < pass.entries);
    __syncwarp();
    ranks[round] = in_tile[warp][digit] + count_before(peers);
    __syncwarp();
    if (peers >> lane_number() == 1)
      in_tile[warp][digit] = static_cast<std::uint16_t>(ranks[round] + 1);
  }
  __syncthreads();

  std::uint16_t in_earlier_warps = 0;
  for (auto& of_warp : in_tile) {
    const std::uint16_t count = of_warp[threadIdx.x];
    of_warp[threadIdx.x] = in_earlier_warps;
    in_earlier_warps += count;
  }
  const std::uint32_t in_all = DigitCounts::of_digit(counts.in_all, threadIdx.x);
  const std::uint32_t up_to_here = running_sum(in_all);
  places[threadIdx.x] =
      up_to_here - in_all + DigitCounts::of_digit(counts.in_earlier_tiles, threadIdx.x);
  if (lane_number() == kLanes - 1) warp_totals[warp] = up_to_here;
  __syncthreads();

  // Lane i has the entries whose digits come before those of warp i.
  const std::uint32_t total = lane_number() < kSortWarps ? warp_totals[lane_number()] : 0;
  const std::uint32_t before = running_sum(total) - total;
#pragma unroll
  for (int round = 0; round < kSortRounds; ++round) {
    const std::uint32_t rest = pairs[round].x >> pass.shift, digit = rest % kDigits;
    const std::uint32_t at = __shfl_sync(kAllLanes, before, static_cast<int>(digit / kLanes)) +
                             places[digit] + in_tile[warp][digit] + ranks[round];
    if (first + round * kLanes >= pass.entries) continue;
    if (pass.next_counts == nullptr) {
      pass.to.keys[at] = pairs[round].x;
      pass.to.values[at] = pairs[round].y;
    } else {
      reinterpret_cast<uint2*>(pass.to.keys)[at] = pairs[round];
      count_digit(pass.next_counts + at / SmallSort::kTile * kCountWords, rest / kDigits % kDigits);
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
  const int stretches =
      call.bags.index_count >= 1 << 20 ? 4 : 1;  // More spare a warp some searches.
  const std::int64_t blocks =
      blocks_for(std::max(call.bags.index_count, bags), SmallSort::kTile * stretches);
  return launch_kernel(key_entries, blocks, kThreads, launch, call, stretches, shift_for(bags),
                       launch.faults);
}

int sort_small(Pairs& pairs, Pairs& spare, std::uint32_t entries, int bits, std::uint32_t* counts,
               const Launch& launch) {
  int error = 0;
  for (int shift = 0; error == 0 && shift < bits; shift += SmallSort::kDigitBits) {
    std::uint32_t* const next = counts + SmallSort::words_in_a_pass(entries);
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
