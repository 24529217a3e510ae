// These kernels surround a generated `Schedule`, which supplies the unrolled step. Threads store
// aligned 16-byte vectors; only the vectors at a range's two ends are cut into smaller stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernstamp/detail/kernel.cuh"
#include "templates/fill/pattern.h"

namespace kernstamp::fill::detail {
namespace {

using kernstamp::detail::launch_kernel;

constexpr std::size_t kVectorBytes = 16;
constexpr std::size_t kLineBytes = 128;

// A list travels in the kernel's parameters, so it needs no memory and a graph keeps a copy. Their
// size adds to the time of a launch, so short lists have a kernel of their own.
constexpr std::size_t kShortList = 32;
constexpr std::size_t kLongList = 1020;  // of up to 28 bytes each; CUDA allows 32,764 bytes

__host__ __device__ constexpr std::size_t divide_up(std::size_t n, std::size_t by) {
  return (n + by - 1) / by;
}

__host__ __device__ inline std::size_t offset_in(std::size_t alignment, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment;
}

// A source gives the vector at an aligned address, and stores the bytes [from, to) of one.
struct Repeating {
  Bits pattern;  // as it lies at aligned addresses

  static __host__ __device__ Repeating starting_at(const void* address, Bits pattern) {
    return {rotate(pattern, gap_to(kVectorBytes, address))};
  }

  __device__ Bits at(const std::uint8_t* /*vector*/) const { return pattern; }

  __device__ void store_part(std::uint8_t* vector, int from, int to) const {
    while (from < to) {
      const std::uint64_t bytes = (from < 8 ? pattern.low : pattern.high) >> (from % 8 * 8);
      if (from % 4 == 0 && to - from >= 4) {
        *reinterpret_cast<std::uint32_t*>(vector + from) = static_cast<std::uint32_t>(bytes);
        from += 4;
      } else {
        vector[from++] = static_cast<std::uint8_t>(bytes);
      }
    }
  }
};

template <class Element>
struct Counting {
  const std::uint8_t* data;
  std::uint64_t first;

  __device__ Bits at(const std::uint8_t* address) const {
    return Element::indices(first + static_cast<std::size_t>(address - data) / Element::kBytes);
  }

  __device__ void store_part(std::uint8_t* vector, int from, int to) const {
    Repeating::starting_at(vector + from, at(vector + from)).store_part(vector, from, to);
  }
};

template <class Source>
__device__ __forceinline__ void store_vector(std::uint8_t* vector, const Source& source) {
  const Bits bits = source.at(vector);
  *reinterpret_cast<uint4*>(vector) = {
      static_cast<unsigned>(bits.low), static_cast<unsigned>(bits.low >> 32),
      static_cast<unsigned>(bits.high), static_cast<unsigned>(bits.high >> 32)};
}

// Stores what lies in both the aligned vector and [begin, end).
template <class Source>
__device__ __forceinline__ void store_within(std::uint8_t* vector, const std::uint8_t* begin,
                                             const std::uint8_t* end, const Source& source) {
  const std::uint8_t* const vector_end = vector + kVectorBytes;
  if (vector >= begin && vector_end <= end) {
    store_vector(vector, source);
  } else if (vector < end && vector_end > begin) {
    source.store_part(vector, static_cast<int>(vector < begin ? begin - vector : 0),
                      static_cast<int>((vector_end < end ? vector_end : end) - vector));
  }
}

// Tiles begin at the cache line in which the range does, so that a warp writes whole lines.
template <class Schedule>
__host__ __device__ std::size_t tiles_of(const std::uint8_t* data, std::size_t bytes) {
  return divide_up(offset_in(kLineBytes, data) + bytes, Schedule::kTileBytes);
}

template <class Schedule, class Source>
__device__ __forceinline__ void write_tile(std::uint8_t* data, const std::uint8_t* end,
                                           std::size_t tile, const Source& source) {
  std::uint8_t* const start = data - offset_in(kLineBytes, data) + tile * Schedule::kTileBytes;
  const std::uint8_t* const stop = start + Schedule::kTileBytes;
  std::uint8_t* vector = start + threadIdx.x * kVectorBytes;
  if (start >= data && stop <= end) return Schedule::step(vector, source);
#pragma unroll 1
  for (; vector < stop && vector < end; vector += Schedule::kThreads * kVectorBytes) {
    store_within(vector, data, end, source);
  }
}

template <class Schedule, class Source>
__global__ void __launch_bounds__(Schedule::kThreads)
    fill_range(std::uint8_t* data, const std::uint8_t* end, Source source) {
  write_tile<Schedule>(data, end, blockIdx.x, source);
}

// Each of the `slots` vectors that a row may touch has a thread, however short the rows are. The
// pitch is a whole number of elements, so the pattern lies alike in every row.
template <class Schedule>
__global__ void __launch_bounds__(Schedule::kThreads)
    fill_rows(ConstantCall call, std::size_t slots, Repeating source) {
  constexpr std::size_t kSlotsInTile = Schedule::kTileBytes / kVectorBytes;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < kSlotsInTile; i += Schedule::kThreads) {
    const std::size_t slot = blockIdx.x * kSlotsInTile + i;
    const std::size_t r = slot / slots;
    if (r >= call.rows) return;
    std::uint8_t* const row = call.data + r * call.pitch_bytes;
    std::uint8_t* const vector =
        row - offset_in(kVectorBytes, row) + (slot - r * slots) * kVectorBytes;
    store_within(vector, row, row + call.row_bytes, source);
  }
}

// The ranges are laid end to end, each from the start of a tile, and block b takes tile b.
template <class Element, std::size_t kCapacity>
struct List {
  static constexpr std::size_t kWords = divide_up(Element::kBytes, 4);

  unsigned size;
  float ranges_per_tile;
  std::uint8_t* data[kCapacity];
  std::uint32_t ends[kCapacity];  // in that layout: they give both a range's length and its blocks
  std::uint32_t values[kCapacity][kWords];
};

template <class Schedule, class Element, std::size_t kCapacity>
__global__ void __launch_bounds__(Schedule::kThreads)
    fill_list(const __grid_constant__ List<Element, kCapacity> list) {
  const std::uint64_t position = blockIdx.x * Schedule::kTileBytes;
  // The first guess of this binary search is right when the ranges are equally long.
  const float guess = (static_cast<float>(blockIdx.x) + 0.5F) * list.ranges_per_tile;
  unsigned i = min(static_cast<unsigned>(guess), list.size - 1);
  std::uint64_t before = 0;
  for (unsigned low = 0, high = list.size;; i = (low + high) / 2) {
    before = i == 0 ? 0 : list.ends[i - 1];
    if (position < before) {
      high = i;
    } else if (position >= list.ends[i]) {
      low = i + 1;
    } else {
      break;
    }
  }
  std::uint8_t* const data = list.data[i];
  const std::size_t first_tile = divide_up(before, Schedule::kTileBytes);
  const std::size_t reach = list.ends[i] - first_tile * Schedule::kTileBytes;
  const auto word = [&](std::size_t w) -> std::uint64_t {
    return w < List<Element, kCapacity>::kWords ? list.values[i][w] : 0;
  };
  const Bits pattern = Element::repeat({word(0) | word(1) << 32, word(2) | word(3) << 32});
  write_tile<Schedule>(data, data - offset_in(kLineBytes, data) + reach, blockIdx.x - first_tile,
                       Repeating::starting_at(data, pattern));
}

template <class Schedule, class Source>
int launch_range(std::uint8_t* data, std::size_t bytes, const Source& source,
                 const Launch& launch) {
  return launch_kernel(fill_range<Schedule, Source>, tiles_of<Schedule>(data, bytes),
                       Schedule::kThreads, launch, data, data + bytes, source);
}

template <class Schedule, class Element>
int launch_constant(const ConstantCall& call, const Launch& launch) {
  const Repeating source = Repeating::starting_at(call.data, Element::repeat(call.value));
  if (call.rows == 1) return launch_range<Schedule>(call.data, call.row_bytes, source, launch);
  const std::size_t lead =
      call.pitch_bytes % kVectorBytes == 0 ? offset_in(kVectorBytes, call.data) : kVectorBytes - 1;
  const std::size_t slots = divide_up(lead + call.row_bytes, kVectorBytes);
  return launch_kernel(fill_rows<Schedule>,
                       divide_up(call.rows * slots, Schedule::kTileBytes / kVectorBytes),
                       Schedule::kThreads, launch, call, slots, source);
}

template <class Schedule, class Element>
int launch_sequence(const SequenceCall& call, const Launch& launch) {
  return launch_range<Schedule>(call.data, call.bytes, Counting<Element>{call.data, call.first},
                                launch);
}

// A launch ends when its list is full, or its layout reaches 4 GiB.
template <class Schedule, class Element, std::size_t kCapacity>
int launch_lists(const ListCall& call, const Launch& launch) {
  List<Element, kCapacity> list{};
  for (std::size_t next = 0; next < call.size;) {
    std::size_t tiles = 0;
    for (list.size = 0; next < call.size && list.size < kCapacity; ++next) {
      const Range range = call.at(call.list, next);
      if (range.bytes == 0) continue;
      const std::size_t end =
          tiles * Schedule::kTileBytes + offset_in(kLineBytes, range.data) + range.bytes;
      if (end > UINT32_MAX) break;
      list.data[list.size] = range.data;
      list.ends[list.size] = static_cast<std::uint32_t>(end);
      std::memcpy(list.values[list.size++], &range.value, sizeof(list.values[0]));
      tiles = divide_up(end, Schedule::kTileBytes);
    }
    int error = cudaSuccess;
    if (tiles != 0) {
      list.ranges_per_tile = static_cast<float>(list.size) / static_cast<float>(tiles);
      error = launch_kernel(fill_list<Schedule, Element, kCapacity>, tiles, Schedule::kThreads,
                            launch, list);
    } else if (next < call.size) {  // a range too long for any list
      const auto [data, bytes, value] = call.at(call.list, next++);
      error = launch_constant<Schedule, Element>({data, Element::kBytes, bytes, 1, bytes, value},
                                                 launch);
    }
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

template <class Schedule, class Element>
int launch_list(const ListCall& call, const Launch& launch) {
  return call.size <= kShortList ? launch_lists<Schedule, Element, kShortList>(call, launch)
                                 : launch_lists<Schedule, Element, kLongList>(call, launch);
}

template <class Schedule, class Element>
int load() {
  return kernstamp::detail::load_kernels(
      fill_range<Schedule, Repeating>, fill_range<Schedule, Counting<Element>>, fill_rows<Schedule>,
      fill_list<Schedule, Element, kShortList>, fill_list<Schedule, Element, kLongList>);
}

template <class Schedule, class Element>
constexpr CudaEntry kEntry = {launch_constant<Schedule, Element>,
                              launch_sequence<Schedule, Element>, launch_list<Schedule, Element>};

template <class Schedule, class Element>
constexpr kernstamp::detail::KernelCode kCode = {
    &kEntry<Schedule, Element>, load<Schedule, Element>, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::fill::detail
