#include "embedding_bag/normalize.h"

#include <algorithm>
#include <array>

#include "embedding_bag/reference.h"
#include "embedding_bag/staging.h"

namespace kernstamp::embedding_bag::detail {
namespace {

// A block of rows fills half of the smallest first-level cache.
constexpr std::int64_t kBlockFloats = 4096;
// A row of this many takes half of the stack that a call may use.
constexpr std::int64_t kMostFloats = 16384;
// A kernel reads a whole vector of even the shortest row.
constexpr std::int64_t kSpareFloats = 16;

// The floats are pooled in `buffer`, or in the output if that is null.
bool pool_blocks(const CpuEntry& entry, const Call& call, const Share& share, float* buffer,
                 std::int64_t& skipped) {
  Call unrounded = call;
  unrounded.element = Element::f32;
  if (buffer != nullptr) unrounded.out_stride = call.dim * std::int64_t{sizeof(float)};
  const std::int64_t most = std::max(kBlockFloats / call.dim, std::int64_t{1});
  Share block = share;
  for (; block.from.bag < share.to.bag; block.from = block.to) {
    const std::int64_t bags = std::min(most, share.to.bag - block.from.bag);
    block.to = cursor_before(call, block.from, block.from.bag + bags);
    if (block.to.position < block.from.position || block.to.position > share.to.position) {
      return false;
    }
    std::uint8_t* out = share.out + (block.from.bag - share.from.bag) * call.out_stride;
    block.out = buffer != nullptr ? reinterpret_cast<std::uint8_t*>(buffer) : out;
    if (buffer != nullptr) std::fill_n(buffer + bags * call.dim, kSpareFloats, 0.0F);
    if (!pool_share(entry, unrounded, block, skipped)) return false;
    entry.normalize(call, {block.out, unrounded.out_stride, bags}, out);
  }
  return block.from.position == share.to.position;
}

// Each size has a frame of its own, since every page of a frame is probed.
template <std::int64_t Floats>
[[gnu::noinline]] bool pool_on_stack(const CpuEntry& entry, const Call& call, const Share& share,
                                     std::int64_t& skipped) {
  alignas(64) std::array<float, Floats + kSpareFloats> buffer;
  return pool_blocks(entry, call, share, buffer.data(), skipped);
}

}  // namespace

bool pool_normalized(const CpuEntry& entry, const Call& call, const Share& share,
                     std::int64_t& skipped) noexcept {
  if (call.element == Element::f32) return pool_blocks(entry, call, share, nullptr, skipped);
  if (call.dim <= kBlockFloats) return pool_on_stack<kBlockFloats>(entry, call, share, skipped);
  if (call.dim <= kMostFloats) return pool_on_stack<kMostFloats>(entry, call, share, skipped);
  return kReferenceEntry.pool(call, share, skipped);  // It alone can pool a part of a row.
}

}  // namespace kernstamp::embedding_bag::detail
