// Draws batches, and hands them to a plan in many ways.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "kernstamp/detail/testing/rig.h"
#include "testing/embedding_bag/oracle.h"

namespace kernstamp::embedding_bag::detail {

using kernstamp::detail::Rig;

inline constexpr std::int64_t kRows = 23;

enum class Weights : std::uint8_t { none, per_entry, positional };

// A layout says how a batch is handed over. None of it may change a bit of the result.
struct Layout {
  bool lengths;
  bool wide_bounds;
  std::size_t gap;
  Rig::Guard guard;
  std::size_t shift;
  std::size_t out_gap = 0;
  bool fixed = false;  // the bags are of one size, which is given in place of their bounds
  int shares = 1;      // calls, each of which does a part
  bool include_last_offset = true;
  int mask_bytes = 1;
};

inline constexpr Layout kPlain = {false, true, 0, Rig::Guard::after, 0};
inline constexpr Layout kLayouts[] = {{true, false, 1, Rig::Guard::after, 0},
                                      {false, false, 0, Rig::Guard::before, 0},
                                      {true, true, 16, Rig::Guard::before, 4},
                                      {false, true, 4, Rig::Guard::after, 0},
                                      {true, false, 0, Rig::Guard::before, 1}};

struct Outcome {
  Status status;
  std::vector<float> out;  // with no gaps, and widened if the plan writes 16 bits
  std::int64_t skipped = 0;
};

struct Subject {
  Problem problem;
  std::string kernel;  // With none, planning picks.
  bool as_group;       // The table is a group's only feature.
};

Outcome run(Rig& rig, const Subject& subject, const KnownTable& table, const Batch& batch,
            const Layout& layout);

// Returns bag lengths on both sides of the kernel's reach, and short bags in between.
std::vector<std::int64_t> lengths_around(std::int64_t reach);
Batch draw_batch(std::vector<std::int64_t> lengths, Weights weights, bool padded,
                 std::mt19937& random);

void expect_within_contract(const Outcome& got, const std::vector<Expected>& expected,
                            std::int64_t dim);
bool same_bits(const Outcome& a, const Outcome& b);

}  // namespace kernstamp::embedding_bag::detail
