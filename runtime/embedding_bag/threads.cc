#include "embedding_bag/threads.h"

#include <algorithm>
#include <atomic>

#include "core/team.h"

namespace kernstamp::embedding_bag::detail {
namespace {

// Threads take shares as they finish, which evens out wide rows, cache misses and busy cores.
constexpr std::int64_t kSharesPerThread = 16;
// In look-ups. A smaller share would not repay its start.
constexpr std::int64_t kSmallestShare = 512;

// This is the work before a cursor. Writing a bag's row counts as one look-up.
std::uint64_t cost(Cursor at) {
  return static_cast<std::uint64_t>(at.bag) + static_cast<std::uint64_t>(at.position);
}

}  // namespace

#ifdef _OPENMP
const bool kHasThreads = true;
#else
const bool kHasThreads = false;
#endif

Cursor Work::advance(Cursor from, std::int64_t bag) const noexcept {
  return cursor_before(batch_, from, bag);
}

// Whatever the offsets or lengths hold, a later share never starts at an earlier bag, and every
// thread finds the same one. So no output row is written twice, even by a call that fails.
Cursor Work::start_of(std::int64_t share, std::int64_t shares, Cursor earlier) const {
  const Cursor end{batch_.bags, batch_.index_count};
  if (share == 0) return {0, 0};
  if (share == shares) return end;
  const std::uint64_t wanted = cost(end) / shares * share + cost(end) % shares * share / shares;
  if (batch_.lengths && batch_.bag_size == 0) {
    while (earlier.bag < end.bag && cost(earlier) < wanted) {
      earlier = {earlier.bag + 1, end_of(batch_, earlier)};
    }
    return earlier;
  }
  std::int64_t low = 0;
  for (std::int64_t high = end.bag; low < high;) {
    const std::int64_t middle = low + (high - low) / 2;
    if (cost(advance({0, 0}, middle)) < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return advance({0, 0}, low);
}

// `cursor` is the end of this thread's last share, so that each thread reads the lengths once.
bool Work::pool_one(std::int64_t share, std::int64_t shares, Cursor& cursor,
                    std::int64_t& skipped) const {
  const Cursor from = start_of(share, shares, cursor);
  cursor = start_of(share + 1, shares, from);
  if (from.position < 0 || from.position > cursor.position ||
      cursor.position > batch_.index_count) {
    return false;
  }
  return from.bag == cursor.bag ? from.position == cursor.position : pool(from, cursor, skipped);
}

bool Work::run(const Threads& threads, std::int64_t& skipped) const noexcept {
  if (!starts_soundly(batch_)) return false;
  Cursor start{0, 0};
  if (threads.share) return pool_one(*threads.share, threads.count, start, skipped);
  const std::int64_t for_threads = std::min(threads.count * kSharesPerThread,
                                            (batch_.bags + batch_.index_count) / kSmallestShare);
  const std::int64_t shares =
      std::max(threads.count == 1 ? 1 : for_threads, std::min(least_shares(), batch_.bags));
  if (shares < 2) return pool_one(0, 1, start, skipped);

  std::atomic<std::int64_t> next = 0;
  std::atomic<std::int64_t> total = 0;
  std::atomic<bool> sound = true;
  kernstamp::detail::run_team(threads.count, [&] {
    Cursor cursor{0, 0};
    std::int64_t own = 0;
    for (std::int64_t share = next++; sound && share < shares; share = next++) {
      if (kernstamp::detail::interrupted() || !pool_one(share, shares, cursor, own)) sound = false;
    }
    total += own;
  });
  skipped += total;
  return sound;
}

}  // namespace kernstamp::embedding_bag::detail
