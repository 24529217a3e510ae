// Splits a call's bags between threads, by look-ups. No bag is split, so no bit depends on how.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

// Whether this build can start threads.
extern const bool kHasThreads;

// The bags of one table, or of a group.
class Work {
 public:
  // As cursor_before().
  [[nodiscard]] virtual Cursor advance(Cursor from, std::int64_t bag) const noexcept;
  // As CpuEntry::pool. The positions are in order, and within the indices.
  virtual bool pool(Cursor from, Cursor to, std::int64_t& skipped) const noexcept = 0;

  // Whether the call is so short that it need not be cut up to listen for an interrupt.
  [[nodiscard]] bool is_brief() const noexcept { return least_shares() == 0; }

  // False if there is a fault, or an interrupt.
  bool run(const Threads& threads, std::int64_t& skipped) const noexcept;

 protected:
  // Only the bags, the number of indices and the dim are read from `batch`.
  explicit Work(const Call& batch) : batch_(batch) {}
  ~Work() = default;

  [[nodiscard]] const Call& batch() const { return batch_; }

 private:
  [[nodiscard]] std::int64_t least_shares() const noexcept {
    constexpr int kMissColumns = 64;  // reaching a row takes about as long as adding so many
    const auto lookups = static_cast<std::uint64_t>(batch_.bags + batch_.index_count);
    return static_cast<std::int64_t>((lookups >> 7) * (batch_.dim + kMissColumns) >> 20);
  }
  [[nodiscard]] Cursor start_of(std::int64_t share, std::int64_t shares, Cursor earlier) const;
  bool pool_one(std::int64_t share, std::int64_t shares, Cursor& cursor,
                std::int64_t& skipped) const;

  const Call& batch_;
};

// Offsets begin at 0. The shares of a call take that on trust.
inline bool starts_soundly(const Call& call) {
  return call.lengths || first_offset_fault(call).kind == kNoFault;
}

}  // namespace kernstamp::embedding_bag::detail
