#include "embedding_bag/staging.h"

#include <algorithm>
#include <array>

namespace kernstamp::embedding_bag::detail {
namespace {

// A block is small beside the first-level cache, and long beside a prefetch.
constexpr std::int64_t kEntries = 1024;
constexpr std::int64_t kBags = 256;

// `Pruned` is whether the call has a map, or takes the index -1.
template <class Index, bool Weighted, bool Pruned, bool Masked>
class Stage : Pieces {
 public:
  Stage(const CpuEntry& entry, const Call& call, Mask mask)
      : Pieces{next_piece}, entry_(entry), call_(call), mask_(mask), staged_(call) {
    staged_.indices = rows_.data();
    staged_.weights = weights_.data();
    staged_.bounds = offsets_.data();
    staged_.longest_bag = kEntries;
    staged_.bag_size = 0;
    staged_.lengths = staged_.wide_bounds = staged_.open_end = staged_.positional = false;
    offsets_[0] = 0;
  }

  bool pool(const Share& share, std::int64_t& skipped) {
    Cursor at = share.from;
    while (at.bag < share.to.bag) {
      std::uint8_t* out = share.out + (at.bag - share.from.bag) * call_.out_stride;
      std::int64_t bags = 0;
      kept_ = skipped_ = 0;
      for (; at.bag < share.to.bag && bags < kBags; at = {at.bag + 1, bag_.end}) {
        bag_ = {at.position, end_of(call_, at)};
        if (!fits(call_, bag_, share.to.position)) return false;
        if (bag_.end - bag_.begin > kEntries - kept_) break;
        divisor_ = 0;
        if (!add(bag_)) return false;
        divisors_[bags] = as_divisor(divisor_);
        offsets_[++bags] = static_cast<std::int32_t>(kept_);
      }
      Share block{{0, 0}, {bags, kept_}, out, divisors_.data()};
      if (bags == 0) {  // the next one alone is longer than a block
        offsets_[1] = 0;
        block.to.bag = 1;
        block.pieces = this;
        at = {at.bag + 1, bag_.end};
      }
      if (!entry_.pool(staged_, block, skipped) || faulty_) return false;
      skipped += skipped_;
    }
    return at.position == share.to.position;
  }

 private:
  static std::int64_t next_piece(Pieces& pieces, bool first) {
    auto& self = static_cast<Stage&>(pieces);
    if (first) {  // once for each tile of the row
      self.next_ = self.bag_.begin;
      self.skipped_ = 0;
      self.divisor_ = 0;
    }
    const Range piece{self.next_, std::min(self.next_ + kEntries, self.bag_.end)};
    self.next_ = piece.end;
    self.kept_ = 0;
    self.faulty_ = self.faulty_ || !self.add(piece);
    self.divisors_[0] = as_divisor(self.divisor_);
    return self.faulty_ || piece.begin == piece.end ? -1 : self.kept_;
  }

  // Appends a part of the current bag. Each entry is written, and then kept or not by arithmetic.
  bool add(Range part) {
    const auto* indices = static_cast<const Index*>(call_.indices);
    const std::int64_t first_weight = call_.positional ? bag_.begin : 0;
    const std::int64_t padding = call_.padding >= 0 ? call_.padding : INT64_MIN;
    const std::uint64_t below = Pruned && call_.minus_one ? 1 : 0;
    const std::uint64_t limit = call_.ids + below;
    const Mask mask = mask_;
    std::int64_t kept = kept_;
    std::int64_t counted = 0;
    double weight_sum = 0;
#pragma GCC unroll 4
    for (std::int64_t p = part.begin; p < part.end; ++p) {
      const std::int64_t flag = Masked ? mask_at(mask, p) : 1;
      if (!is_flag(flag)) return false;
      const std::int64_t index = indices[p] & -flag;  // A masked index may be anything.
      if (static_cast<std::uint64_t>(index) + below >= limit) [[unlikely]] {
        if (flag == 0) continue;  // The table has no rows.
        if (!call_.skip_bad) return false;
        ++skipped_;
        continue;
      }
      const bool counts = (flag & static_cast<std::int64_t>(index != padding)) != 0;
      std::int64_t row = index;
      if constexpr (Pruned) {
        if (call_.map != nullptr) row = call_.map[std::max(index, std::int64_t{0})];
        row |= -static_cast<std::int64_t>(!counts | (index < 0));
        if (row < -1 || row >= call_.rows) return false;
        counted += counts;
      }
      rows_[kept] = static_cast<Index>(row);
      if constexpr (Weighted) {
        weights_[kept] = call_.weights[p - first_weight];
        if (call_.by_weight && counts) weight_sum += weights_[kept];
      }
      kept += Pruned ? row >= 0 : counts;
    }
    if (!Pruned) counted = kept - kept_;
    divisor_ += Weighted && call_.by_weight ? weight_sum : static_cast<double>(counted);
    kept_ = kept;
    return true;
  }

  const CpuEntry& entry_;
  const Call call_;  // a copy that the stores below cannot alias
  const Mask mask_;
  Call staged_;

  Range bag_{};
  std::int64_t next_ = 0;  // where the next piece of a long bag begins
  std::int64_t kept_ = 0;
  std::int64_t skipped_ = 0;
  double divisor_ = 0;
  bool faulty_ = false;

  std::array<Index, kEntries> rows_;
  std::array<float, Weighted ? kEntries : 1> weights_;
  std::array<std::int32_t, kBags + 1> offsets_;
  std::array<float, kBags> divisors_;
};

template <class Index, bool Weighted, bool Pruned, bool Masked>
bool stage(const CpuEntry& entry, const Call& call, const Share& share, std::int64_t& skipped) {
  return Stage<Index, Weighted, Pruned, Masked>(entry, call, share.mask).pool(share, skipped);
}

template <class Index, bool Masked>
auto stage_for(const Call& call) {
  const bool weighted = call.pooling == Pooling::weighted;
  if (call.mapped || call.minus_one) {
    return weighted ? stage<Index, true, true, Masked> : stage<Index, false, true, Masked>;
  }
  return weighted ? stage<Index, true, false, Masked> : stage<Index, false, false, Masked>;
}

template <bool Masked>
auto stage_for(const Call& call) {
  return call.wide_indices ? stage_for<std::int64_t, Masked>(call)
                           : stage_for<std::int32_t, Masked>(call);
}

}  // namespace

bool pool_staged(const CpuEntry& entry, const Call& call, const Share& share,
                 std::int64_t& skipped) noexcept {
  const auto chosen = share.mask.values != nullptr ? stage_for<true>(call) : stage_for<false>(call);
  return chosen(entry, call, share, skipped);
}

}  // namespace kernstamp::embedding_bag::detail
