// A bag that is far longer than its task allows would keep one warp busy after the others are done.
// So it is set aside, and at the end the block's warps pool it together, in narrow tiles. They do
// the same for the block's pieces of the very long bags, which all blocks share: see Sharing.
#pragma once

#include "templates/embedding_bag/group_tasks.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

constexpr int kSlotColumns = kMaxTileColumns;

// This lives in shared memory.
class LongBags {
 public:
  static constexpr int kMostPieces = 32;  // The grid is large enough for that.

  struct Item {
    int feature;
    unsigned sample;
    int first_slice;
    int end_slice;
    int window;  // -1, unless it is a piece
  };

  __device__ void clear() { count_ = set_aside_ = 0; }

  // Returns false if there is no room.
  __device__ bool set_aside(const Item& item) {
    if (atomicAdd(&set_aside_, 1U) >= kMostSetAside) return false;
    items_[atomicAdd(&count_, 1U)] = item;
    return true;
  }

  // A warp calls this for one of Sharing's slots. Returns false past the last.
  __device__ __forceinline__ bool look_for_piece(const GroupLayout& layout, const GpuCall& batch,
                                                 unsigned slot) {
    if (slot >= static_cast<unsigned>(batch.sharing.windows * batch.sharing.tiles)) return false;
    const int window = static_cast<int>(slot) / batch.sharing.tiles;
    const std::int64_t bag = find_long_bag(batch, window, [&](std::int64_t each) {
      if (batch.bag_size == 0) return integer_at(batch.bounds, batch.wide_bounds, each);
      if (each == batch.bags) return batch.index_count;
      const unsigned sample = static_cast<unsigned>(each) % layout.samples;
      const auto feature = static_cast<int>(static_cast<unsigned>(each) / layout.samples);
      return range_of(layout, batch, feature, sample, sample).begin;
    });
    if (bag < 0 || threadIdx.x % kWarp != 0) return true;
    const auto feature = static_cast<int>(static_cast<unsigned>(bag) / layout.samples);
    const unsigned sample = static_cast<unsigned>(bag) % layout.samples;
    const GpuFeature& own = layout.features[feature];
    const int slices = kSlotColumns / own.columns;
    const int first = static_cast<int>(slot) % batch.sharing.tiles * slices;
    if (first < own.slices) {
      items_[atomicAdd(&count_, 1U)] = {feature, sample, first, min(first + slices, own.slices),
                                        window};
    }
    return true;
  }

  // A barrier must come between those two and these.

  [[nodiscard]] __device__ int count() const { return static_cast<int>(count_); }
  [[nodiscard]] __device__ const Item& operator[](int number) const { return items_[number]; }

  // Finds the task of this `turn`, and returns its item; or null past the last. The tiles are as
  // narrow as it takes to give each warp one.
  __device__ __forceinline__ const Item* find(const GroupLayout& layout, int turn,
                                              Task& task) const {
    for (int number = 0; number < count(); ++number) {
      const Item& item = items_[number];
      const GpuFeature& own = layout.features[item.feature];
      const int slices = item.end_slice - item.first_slice;
      int lanes = min(own.lanes, slices);
      while (lanes >= 2 * own.least_lanes && 2 * slices * count() * kWarp <= lanes * blockDim.x) {
        lanes = (lanes + 1) / 2;
      }
      if (turn * lanes < slices) {
        const int first = item.first_slice + turn * lanes;
        task = {item.feature, item.sample, 1, lanes, first, min(first + lanes, item.end_slice)};
        return &item;
      }
      turn -= small_quotient(slices + lanes - 1, lanes);
    }
    return nullptr;
  }

 private:
  static constexpr unsigned kMostSetAside = 32;

  Item items_[kMostPieces + kMostSetAside];
  unsigned count_;
  unsigned set_aside_;
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
