// Brings each bucket's entries together, by two passes of a counting sort. Digits of zero make no
// entry. Atomic additions hand out the room, so the order differs from run to run; the sum cannot.
//
//   scalars --count_bins, place_bins, fill_bins--> bins --count_buckets, place_buckets,
//   fill_buckets--> buckets
#pragma once

#include "templates/msm/cuda_digits.cuh"

namespace kernstamp::msm::detail {
namespace {

constexpr unsigned kTileThreads = 512;
constexpr unsigned kEntriesPerThread = kTileEntries / kTileThreads;

// These are the kernels' dynamic shared memory. The widest windows have the most bins, and are 12.
constexpr int kMostBinBytes = 12 * kMostBinsPerWindow * sizeof(std::uint32_t);
constexpr int kStagedDigitBytes = kBlockTerms * 2 * sizeof(std::uint32_t);
constexpr int kStagedTileBytes = kTileEntries * (sizeof(std::uint32_t) + sizeof(std::uint16_t));

KERNSTAMP_MSM_INLINE std::uint32_t bins_per_window(const SortCall& call) {
  return 1U << (call.windows.bits - 1 - call.bin_bits);
}

// The block clears these counters in shared memory, and waits for that.
__device__ __forceinline__ void clear(std::uint32_t* counts, unsigned size) {
  for (unsigned i = threadIdx.x; i < size; i += blockDim.x) counts[i] = 0;
  __syncthreads();
}

// The block waits until it has counted, and adds its counts to the device's.
__device__ __forceinline__ void publish(const std::uint32_t* counts, unsigned size,
                                        std::uint32_t* totals) {
  __syncthreads();
  for (unsigned i = threadIdx.x; i < size; i += blockDim.x) {
    if (counts[i] != 0) atomicAdd(totals + i, counts[i]);
  }
}

// The block sends each entry to destination `key >> shift`, at the place that its cursor gives.
// Entries are first grouped in shared memory, so that neighbouring lanes write neighbouring words.
// The block has dynamic shared memory for a Key and an entry of each item.
template <class Key, unsigned kDestinations, unsigned kBlock, unsigned kItems, class Write>
__device__ __forceinline__ void scatter(const std::uint32_t (&keys)[kItems],
                                        const std::uint32_t (&entries)[kItems], int shift,
                                        unsigned destinations, std::uint32_t* cursors,
                                        const Write& write) {
  __shared__ std::uint32_t starts[kDestinations + kLanes];  // They begin as counts.
  __shared__ std::uint32_t offsets[kDestinations];          // from `staged` to the device's places
  auto* staged = reinterpret_cast<std::uint32_t*>(kernstamp::detail::dynamic_shared);
  auto* staged_keys = reinterpret_cast<Key*>(staged + kItems * kBlock);
  __shared__ std::uint32_t total;
  // Each lane counts kNoKey at a spare place of its own, which is quicker than a branch.
  const auto start_of = [&](std::uint32_t key) {
    return &starts[min(key >> shift, kDestinations + threadIdx.x % kLanes)];
  };

  if (threadIdx.x == 0) total = 0;
  clear(starts, destinations);
  std::uint32_t ranks[kItems];
  for (unsigned i = 0; i < kItems; ++i) ranks[i] = atomicAdd(start_of(keys[i]), 1U);
  __syncthreads();
  // The device's answer to a thread's last request is not needed until the entries are staged.
  unsigned own = kDestinations;
  std::uint32_t place = 0;
  std::uint32_t start = 0;
  for (unsigned i = threadIdx.x; i / kLanes * kLanes < destinations; i += blockDim.x) {
    if (own != kDestinations) offsets[own] = place - start;
    const std::uint32_t count = i < destinations ? starts[i] : 0;
    own = count != 0 ? i : kDestinations;
    if (count != 0) place = atomicAdd(cursors + i, count);
    start = reserve(&total, count);
    if (count != 0) starts[i] = start;
  }
  __syncthreads();
  const std::uint32_t end = total;
  for (unsigned i = 0; i < kItems; ++i) ranks[i] += *start_of(keys[i]);
  for (unsigned i = 0; i < kItems; ++i) {
    if (keys[i] == kNoKey) continue;
    staged[ranks[i]] = entries[i];
    staged_keys[ranks[i]] = static_cast<Key>(keys[i]);
  }
  if (own != kDestinations) offsets[own] = place - start;
  __syncthreads();
  // Reads are in flight four at a time. Threads past the end write the last entry again.
  constexpr unsigned kTogether = 4;
#pragma unroll 1
  for (unsigned first = 0; first < end; first += kTogether * kBlock) {
    uint2 items[kTogether];
    std::uint32_t places[kTogether];
    for (unsigned i = 0; i < kTogether; ++i) {
      places[i] = min(first + i * kBlock + threadIdx.x, end - 1);
      items[i] = {staged_keys[places[i]], staged[places[i]]};
    }
    for (unsigned i = 0; i < kTogether; ++i) places[i] += offsets[items[i].x >> shift];
    for (unsigned i = 0; i < kTogether; ++i) write(places[i], items[i].x, items[i].y);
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
  for_each_digit<Fr>(call.terms, windows, [&](int window, const Digits& digits) {
    for (const std::uint32_t key : digits.keys) {
      if (key != kNoKey) atomicAdd(&counts[window * bins + (key >> shift)], 1U);
    }
  });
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
    const int owner = __ffs(static_cast<int>(bins)) - 1;
    const std::uint32_t count = __shfl_sync(~0U, own_count, owner);
    const std::uint32_t start = __shfl_sync(~0U, own_start, owner);
    Tile* tiles = call.tiles + __shfl_sync(~0U, own_tile, owner);
    for (std::uint32_t i = lane; i * kTileEntries < count; i += kLanes) {
      const std::uint32_t done = i * kTileEntries;
      tiles[i] = {own - lane + owner, start + done, min(count - done, kTileEntries)};
    }
  }
}

template <class Fr>
__global__ void __launch_bounds__(kSortThreads) fill_bins_kernel(SortCall call) {
  const std::uint32_t bins = bins_per_window(call);
  const auto write = [&](std::uint32_t place, std::uint32_t key, std::uint32_t entry) {
    call.binned_entries[place] = entry;
    call.binned_buckets[place] = static_cast<std::uint16_t>(key & ((1U << call.bin_bits) - 1));
  };
  for_each_digit<Fr>(call.terms, call.windows, [&](int window, const Digits& digits) {
    scatter<std::uint32_t, kMostBinsPerWindow, kSortThreads>(
        digits.keys, digits.entries, call.bin_bits, bins, call.counters.bins + window * bins,
        write);
  });
}

// ---- From bins to buckets ----

// Past the tile's end an item is all ones. No load waits for a branch.
template <class T>
__device__ __forceinline__ void load_items(const T* array, const Tile& tile,
                                           std::uint32_t (&items)[kEntriesPerThread]) {
  for (unsigned i = 0; i < kEntriesPerThread; ++i) {
    const unsigned at = i * kTileThreads + threadIdx.x;
    items[i] = array[tile.start + min(at, tile.count - 1)] | (at < tile.count ? 0 : kNoKey);
  }
}

__global__ void __launch_bounds__(kTileThreads) count_buckets_kernel(SortCall call) {
  __shared__ std::uint32_t counts[kMostBucketsPerBin];
  const int bits = call.bin_bits;
  for (std::uint32_t i = blockIdx.x, tiles = *call.counters.tiles; i < tiles; i += gridDim.x) {
    const Tile tile = call.tiles[i];
    std::uint32_t keys[kEntriesPerThread];
    load_items(call.binned_buckets, tile, keys);
    clear(counts, 1U << bits);
    for (const std::uint32_t key : keys) {
      if (key != kNoKey) atomicAdd(&counts[key], 1U);
    }
    publish(counts, 1U << bits, call.sorted.ends + (tile.bin << bits));
  }
}

// Turns each bucket's count into its cursor, and pads it.
__global__ void __launch_bounds__(kSortThreads) place_buckets_kernel(SortCall call) {
  __shared__ std::uint32_t block[2];  // its places, and the first of them
  const auto bucket = static_cast<std::uint32_t>(thread_number());
  const bool exists = bucket >> (call.windows.bits - 1) < static_cast<unsigned>(call.windows.count);
  const std::uint32_t count = exists ? call.sorted.ends[bucket] : 0;
  const std::uint32_t padded = count + (-count & ((1U << call.sorted.levels) - 1));
  clear(block, 2);
  std::uint32_t start = reserve(&block[0], padded);
  __syncthreads();
  if (threadIdx.x == 0 && block[0] != 0) block[1] = atomicAdd(call.sorted.count, block[0]);
  __syncthreads();
  if (count == 0) return;
  start += block[1];
  call.sorted.ends[bucket] = start;
  for (std::uint32_t i = count; i < padded; ++i) call.sorted.entries[start + i] = kPadding;
}

__global__ void __launch_bounds__(kTileThreads, 2) fill_buckets_kernel(SortCall call) {
  const int bits = call.bin_bits;
  const Entries& sorted = call.sorted;
  const std::uint32_t tiles = *call.counters.tiles;
  if (blockIdx.x >= tiles) return;
  Tile next = call.tiles[blockIdx.x];
  for (std::uint32_t i = blockIdx.x; i < tiles; i += gridDim.x) {
    const Tile tile = next;
    next = call.tiles[min(i + gridDim.x, tiles - 1)];
    std::uint32_t keys[kEntriesPerThread];
    std::uint32_t entries[kEntriesPerThread];
    load_items(call.binned_buckets, tile, keys);
    load_items(call.binned_entries, tile, entries);
    const std::uint32_t ahead = next.start + min(threadIdx.x * kEntriesPerThread, next.count - 1);
    prefetch_line(call.binned_buckets + ahead);
    prefetch_line(call.binned_entries + ahead);
    const std::uint32_t first = tile.bin << bits;
    const auto write = [&](std::uint32_t place, std::uint32_t key, std::uint32_t entry) {
      sorted.entries[place] = entry;
      const std::uint32_t group = place >> sorted.levels;
      if (group << sorted.levels == place) sorted.buckets[group] = first + key;
    };
    scatter<std::uint16_t, kMostBucketsPerBin, kTileThreads>(keys, entries, 0, 1U << bits,
                                                             call.sorted.ends + first, write);
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail
