// Brings each bucket's entries together, by two passes of a counting sort. Digits of zero make no
// entry. Atomic additions hand out the room, so the order differs from run to run; the sum cannot.
//
//   scalars --count_bins, place_bins, fill_bins--> bins --count_buckets, place_buckets,
//   fill_buckets--> buckets
#pragma once

#include "templates/msm/cuda_digits.cuh"

namespace kernstamp::msm::detail {
namespace {

constexpr unsigned kSortThreads = 256;
constexpr unsigned kTermsPerThread = 8;
constexpr unsigned kEntriesPerThread = kTileEntries / kSortThreads;
constexpr std::uint32_t kNoKey = UINT32_MAX;

KERNSTAMP_MSM_INLINE std::uint32_t bins_per_window(const SortCall& call) {
  return 1U << (call.windows.bits - 1 - call.bin_bits);
}

// Every lane of a warp takes `count` places from the counter. Returns the first of its own.
__device__ __forceinline__ std::uint32_t reserve(std::uint32_t* counter, std::uint32_t count) {
  const unsigned lane = threadIdx.x % kLanes;
  std::uint32_t end = count;
  for (unsigned distance = 1; distance < kLanes; distance *= 2) {
    const std::uint32_t below = __shfl_sync(~0U, end, lane - distance);
    if (lane >= distance) end += below;
  }
  const std::uint32_t start = lane == kLanes - 1 && end != 0 ? atomicAdd(counter, end) : 0;
  return __shfl_sync(~0U, start, kLanes - 1) + end - count;
}

// The block clears these counters in shared memory, and waits for that.
__device__ __forceinline__ void clear(std::uint32_t* counts, unsigned size) {
  for (unsigned i = threadIdx.x; i < size; i += kSortThreads) counts[i] = 0;
  __syncthreads();
}

// The block waits until it has counted, and adds its counts to the device's.
__device__ __forceinline__ void publish(const std::uint32_t* counts, unsigned size,
                                        std::uint32_t* totals) {
  __syncthreads();
  for (unsigned i = threadIdx.x; i < size; i += kSortThreads) {
    if (counts[i] != 0) atomicAdd(totals + i, counts[i]);
  }
}

// The block sends each entry to destination `key >> shift`, at the place that its cursor gives.
// Entries are first grouped in shared memory, so that neighbouring lanes write neighbouring words.
template <unsigned kItems, class Write>
__device__ __forceinline__ void scatter(const std::uint32_t (&keys)[kItems],
                                        const std::uint32_t (&entries)[kItems], int shift,
                                        unsigned destinations, std::uint32_t* cursors,
                                        const Write& write) {
  __shared__ std::uint32_t starts[kMostDestinations + 1];  // They begin as counts.
  __shared__ std::uint32_t offsets[kMostDestinations];     // from `staged` to the device's places
  __shared__ uint2 staged[kItems * kSortThreads];
  std::uint32_t& total = starts[destinations];

  clear(starts, destinations + 1);
  std::uint32_t ranks[kItems];
  for (unsigned i = 0; i < kItems; ++i) {
    ranks[i] = keys[i] != kNoKey ? atomicAdd(&starts[keys[i] >> shift], 1U) : 0;
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i / kLanes * kLanes < destinations; i += kSortThreads) {
    const std::uint32_t count = i < destinations ? starts[i] : 0;
    const std::uint32_t place = count != 0 ? atomicAdd(cursors + i, count) : 0;
    const std::uint32_t start = reserve(&total, count);
    if (count == 0) continue;
    starts[i] = start;
    offsets[i] = place - start;
  }
  __syncthreads();
  for (unsigned i = 0; i < kItems; ++i) {
    if (keys[i] != kNoKey) staged[starts[keys[i] >> shift] + ranks[i]] = {keys[i], entries[i]};
  }
  const std::uint32_t end = total;
  __syncthreads();
  for (unsigned i = threadIdx.x; i < end; i += kSortThreads) {
    const uint2 item = staged[i];
    write(offsets[item.x >> shift] + i, item.x, item.y);
  }
}

// ---- From scalars to bins ----

// It has a word of dynamic shared memory for each bin.
template <class Fr>
__global__ void __launch_bounds__(kSortThreads) count_bins_kernel(SortCall call) {
  auto* counts = reinterpret_cast<std::uint32_t*>(kernstamp::detail::dynamic_shared);
  const Windows& windows = call.windows;
  const std::uint32_t bins = bins_per_window(call);
  const int shift = call.bin_bits;
  clear(counts, windows.count * bins);
  for (std::size_t i = thread_number(); i < call.terms.count; i += gridDim.x * kSortThreads) {
    DigitStream digits = digits_of<Fr>(call.terms, i);
    for (DigitPlace at; at.copy < windows.copies && digits.has_more(); at.advance(windows)) {
      const std::uint32_t magnitude = digits.next(width_of(windows, at.window)).magnitude;
      if (magnitude != 0) atomicAdd(&counts[at.window * bins + ((magnitude - 1) >> shift)], 1U);
    }
  }
  publish(counts, windows.count * bins, call.counters.bins);
}

// Turns each bin's count into its cursor, and cuts it into tiles. A warp takes 32 bins, and all its
// lanes write the tiles of each, since one bin may hold every entry.
__global__ void __launch_bounds__(kSortThreads) place_bins_kernel(SortCall call) {
  const auto own = static_cast<std::uint32_t>(thread_number());
  const bool exists = own < call.windows.count * bins_per_window(call);
  const std::uint32_t own_count = exists ? call.counters.bins[own] : 0;
  const std::uint32_t own_start = reserve(call.counters.binned, own_count);
  const std::uint32_t own_tile =
      reserve(call.counters.tiles, (own_count + kTileEntries - 1) / kTileEntries);
  if (exists) call.counters.bins[own] = own_start;
  const unsigned lane = own % kLanes;
  for (unsigned bins = __ballot_sync(~0U, own_count != 0); bins != 0; bins &= bins - 1) {
    const unsigned owner = __ffs(static_cast<int>(bins)) - 1;
    const std::uint32_t count = __shfl_sync(~0U, own_count, owner);
    const std::uint32_t start = __shfl_sync(~0U, own_start, owner);
    Tile* tiles = call.tiles + __shfl_sync(~0U, own_tile, owner);
    for (std::uint32_t i = lane; i * kTileEntries < count; i += kLanes) {
      const std::uint32_t done = i * kTileEntries;
      tiles[i] = {own - lane + owner, start + done, min(count - done, kTileEntries)};
    }
  }
}

// A block keeps its terms' scalars in registers. Where there are few terms, the rows of the grid
// share out their digits.
template <class Fr>
__global__ void __launch_bounds__(kSortThreads, 2) fill_bins_kernel(SortCall call) {
  const Windows& windows = call.windows;
  const std::uint32_t first = blockIdx.x * kTermsPerThread * kSortThreads + threadIdx.x;
  const std::uint32_t bins = bins_per_window(call);
  const int shift = call.bin_bits;
  DigitStream digits[kTermsPerThread];
#pragma unroll
  for (unsigned i = 0; i < kTermsPerThread; ++i) {
    digits[i] = digits_of<Fr>(call.terms, first + i * kSortThreads);
  }
  const auto write = [&](std::uint32_t place, std::uint32_t key, std::uint32_t entry) {
    call.binned_entries[place] = entry;
    call.binned_buckets[place] = static_cast<std::uint16_t>(key & ((1U << shift) - 1));
  };
  for (DigitPlace at; at.copy < windows.copies; at.advance(windows)) {
    const auto base = static_cast<std::uint32_t>(at.copy * call.terms.stride + first);
    std::uint32_t keys[kTermsPerThread];
    std::uint32_t entries[kTermsPerThread];
    bool has_more = false;
#pragma unroll
    for (unsigned i = 0; i < kTermsPerThread; ++i) {
      has_more |= digits[i].has_more();
      const Digit digit = digits[i].next(width_of(windows, at.window));
      keys[i] = digit.magnitude - 1;  // Zero gives kNoKey.
      entries[i] = (base + i * kSortThreads) << 1 | (digit.negative ? 1 : 0);
    }
    if ((at.copy * windows.count + at.window) % gridDim.y != blockIdx.y) continue;
    if (__syncthreads_or(has_more ? 1 : 0) == 0) return;
    scatter(keys, entries, shift, bins, call.counters.bins + at.window * bins, write);
  }
}

// ---- From bins to buckets ----

__device__ __forceinline__ void load_keys(const SortCall& call, const Tile& tile,
                                          std::uint32_t (&keys)[kEntriesPerThread]) {
  for (unsigned i = 0; i < kEntriesPerThread; ++i) {
    const unsigned at = i * kSortThreads + threadIdx.x;
    keys[i] = at < tile.count ? call.binned_buckets[tile.start + at] : kNoKey;
  }
}

__global__ void __launch_bounds__(kSortThreads) count_buckets_kernel(SortCall call) {
  __shared__ std::uint32_t counts[kMostDestinations];
  const int bits = call.bin_bits;
  for (std::uint32_t i = blockIdx.x, tiles = *call.counters.tiles; i < tiles; i += gridDim.x) {
    const Tile tile = call.tiles[i];
    std::uint32_t keys[kEntriesPerThread];
    load_keys(call, tile, keys);
    clear(counts, 1U << bits);
    for (const std::uint32_t key : keys) {
      if (key != kNoKey) atomicAdd(&counts[key], 1U);
    }
    publish(counts, 1U << bits, call.counters.buckets + (tile.bin << bits));
  }
}

// Turns each bucket's count into its cursor, and pads it.
__global__ void __launch_bounds__(kSortThreads) place_buckets_kernel(SortCall call) {
  __shared__ std::uint32_t block[2];  // its places, and the first of them
  const auto bucket = static_cast<std::uint32_t>(thread_number());
  const bool exists = bucket >> (call.windows.bits - 1) < static_cast<unsigned>(call.windows.count);
  const std::uint32_t count = exists ? call.counters.buckets[bucket] : 0;
  const std::uint32_t padded = count + (-count & ((1U << call.sorted.levels) - 1));
  clear(block, 2);
  std::uint32_t start = reserve(&block[0], padded);
  __syncthreads();
  if (threadIdx.x == 0 && block[0] != 0) block[1] = atomicAdd(call.sorted.count, block[0]);
  __syncthreads();
  if (count == 0) return;
  start += block[1];
  call.counters.buckets[bucket] = start;
  for (std::uint32_t i = count; i < padded; ++i) call.sorted.entries[start + i] = kPadding;
}

__global__ void __launch_bounds__(kSortThreads) fill_buckets_kernel(SortCall call) {
  const int bits = call.bin_bits;
  const Entries& sorted = call.sorted;
  for (std::uint32_t i = blockIdx.x, tiles = *call.counters.tiles; i < tiles; i += gridDim.x) {
    const Tile tile = call.tiles[i];
    std::uint32_t keys[kEntriesPerThread];
    std::uint32_t entries[kEntriesPerThread];
    load_keys(call, tile, keys);
    for (unsigned k = 0; k < kEntriesPerThread; ++k) {
      const unsigned at = k * kSortThreads + threadIdx.x;
      entries[k] = at < tile.count ? call.binned_entries[tile.start + at] : 0;
    }
    const std::uint32_t first = tile.bin << bits;
    const auto write = [&](std::uint32_t place, std::uint32_t key, std::uint32_t entry) {
      sorted.entries[place] = entry;
      const std::uint32_t group = place >> sorted.levels;
      if (group << sorted.levels == place) sorted.buckets[group] = first + key;
    };
    scatter(keys, entries, 0, 1U << bits, call.counters.buckets + first, write);
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail
