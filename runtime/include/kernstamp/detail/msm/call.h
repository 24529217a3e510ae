// What a plan passes to a curve's kernels. Kernels include this, so it is plain data.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/msm/forms.h"

namespace kernstamp::msm::detail {

inline constexpr int kMaxLimbs = 6;
inline constexpr int kScalarLimbs = 4;

// These are the manifest's numbers in plain words, lowest first.
struct Constants {
  int limbs;
  int scalar_bits;
  std::uint64_t p[kMaxLimbs];
  std::uint64_t r[kMaxLimbs];
  std::uint64_t b[kMaxLimbs];
  std::uint64_t x[kMaxLimbs];
  std::uint64_t y[kMaxLimbs];
  std::uint64_t root_of_unity[kMaxLimbs];  // its order is the largest power of two in p - 1
  bool compressible;
};

// A total has room for a point of any curve in XYZZ coordinates. Zeros are infinity.
struct Total {
  std::uint64_t words[4 * kMaxLimbs];
};

// A scalar has `copies` pieces of `shift` bits, and piece j multiplies the copy of its base that is
// 2^(j shift) times as large. A piece has `count` windows of `bits` bits, the last of which may be
// narrower. The same window of every piece shares 2^(bits - 1) buckets.
struct Windows {
  int copies;
  int shift;
  int bits;
  int count;
};

// Copy j of base i is native point j * stride + i.
struct Terms {
  const void* bases;
  std::size_t stride;
  const std::uint8_t* scalars;
  ScalarForm form;
  std::size_t count;
};

// ---- Points, on the host ----

inline constexpr std::size_t kNoFlag = SIZE_MAX;

struct DecodeCall {
  const std::uint8_t* from;
  std::size_t stride;
  std::size_t count;
  Encoding encoding;
  std::size_t flag;  // the offset of a byte that marks infinity, or kNoFlag
  bool check;
  void* to;  // packed native points
  const Constants* curve;
};

enum class Flaw : std::uint8_t {
  none,
  flags,
  infinity_flag,
  sign_flag,
  not_canonical,
  off_curve,
  outside_subgroup
};

struct DecodeResult {
  Flaw flaw;
  std::size_t point;
};

struct PointOps {
  DecodeResult (*decode)(const DecodeCall& call);
  void (*encode)(const Total& total, Encoding encoding, std::uint8_t* to);
  void (*add_points)(Total& total, const void* points, std::size_t count);
  void (*add_total)(Total& total, const Total& other);
  // Adds what GpuOps::reduce left.
  void (*add_bit_sums)(Total& total, const void* sums, const Windows& windows);
};

// ---- The CPU ----

// The additions that share one inversion are a power of two of at least this many.
inline constexpr std::size_t kFewestPairs = 128;

// A window's buckets are summed as a table of rows and columns, with a slot for each of those.
static constexpr int column_bits(int window_bits) { return window_bits / 2; }
static constexpr std::size_t slots_per_window(int bits) {
  const std::size_t buckets = std::size_t{1} << (bits - 1);
  return buckets + (buckets >> column_bits(bits)) + (std::size_t{1} << column_bits(bits));
}

struct CpuScratch {
  void* scalars;         // one for each term
  void* slots;           // native points: slots_per_window for each window of a pass
  std::uint8_t* filled;  // one for each slot
  void* batch;           // CpuOps::pair_bytes for each of the pairs
  std::size_t pairs;
};

struct CpuCall {
  Terms terms;
  Windows windows;
  int first_window;
  int end_window;
  int windows_per_pass;
  CpuScratch scratch;
  bool (*interrupted)();  // once it is true, the sum may be anything
};

struct CpuOps {
  std::size_t pair_bytes;
  std::size_t most_pairs;  // a larger batch would be no quicker
  double addition_cost;    // in field multiplications that are made one at a time
  // Adds the part of the sum that lies in the call's windows.
  void (*sum)(const CpuCall& call, Total& total);
  // to[i] = 2^bits from[i], in native points.
  void (*shift)(const void* from, void* to, std::size_t count, int bits);
};

struct GpuOps;  // gpu_call.h

struct CurveEntry {
  const Constants* curve;
  const PointOps* points;
  const CpuOps* cpu;  // one of these two is null
  const GpuOps* gpu;
};

}  // namespace kernstamp::msm::detail
