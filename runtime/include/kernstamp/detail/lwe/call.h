// What a plan hands to a kernel. Kernels include this, so it is plain data.
#pragma once

#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"

namespace kernstamp::lwe::detail {

using kernstamp::detail::Fault;
using kernstamp::detail::Launch;

struct Shape {
  std::int64_t input_dimension;
  std::int64_t output_dimension;
  int base_log;
  int levels;
  int input_bytes;
  int output_bytes;
};

struct Indices {
  const void* data;  // null for 0, 1, 2, ...
  bool wide;
  std::int64_t rows;  // of the array that they point into
};

// A call covers the items [first, first + count) of a batch whose arguments have been checked.
struct Call {
  Shape shape;
  const void* in;           // ciphertexts, or a compact list's masks
  const void* list_bodies;  // null unless `in` is a compact list
  std::int64_t list_first;  // the list's ciphertext for item 0
  const void* key;          // null for an expansion
  void* out;
  bool add;  // to what `out` holds
  Indices in_index;
  Indices out_index;
  std::int64_t first;
  std::int64_t count;
  bool (*interrupted)() = nullptr;  // once it is true, a CPU keyswitch may leave anything in `out`
};

// The read is volatile, so that a value which has been checked is not read again.
KERNSTAMP_HOST_DEVICE static inline std::int64_t index_at(const Indices& indices,
                                                          std::int64_t item) {
  if (indices.data == nullptr) return item;
  return indices.wide ? static_cast<const volatile std::int64_t*>(indices.data)[item]
                      : static_cast<const volatile std::int32_t*>(indices.data)[item];
}

// Another thread may have changed an index since it was checked, and row 0 then serves.
KERNSTAMP_HOST_DEVICE static inline std::int64_t row_at(const Indices& indices, std::int64_t item) {
  const std::int64_t row = index_at(indices, item);
  return indices.data == nullptr || (row >= 0 && row < indices.rows) ? row : 0;
}

static inline bool is_interrupted(const Call& call) {
  return call.interrupted != nullptr && call.interrupted();
}

// The numbers are a position, its value, and the rows or else the value's first position.
enum FaultKind : std::uint8_t { kNoFault, kBadInput, kBadOutput, kRepeatedOutput };

KERNSTAMP_HOST_DEVICE static inline Fault range_fault(const Call& call, std::int64_t item) {
  const std::int64_t from = index_at(call.in_index, item);
  const std::int64_t to = index_at(call.out_index, item);
  if (from < 0 || from >= call.in_index.rows) return {kBadInput, {item, from, call.in_index.rows}};
  if (to < 0 || to >= call.out_index.rows) return {kBadOutput, {item, to, call.out_index.rows}};
  return {};
}

// A keyswitch on the CPU touches only these words of each output, so that threads can share one.
struct Columns {
  int first;
  int count;
};

// A kernel made for no levels has `expand` alone.
struct CpuEntry {
  void (*expand)(const Call& call);
  void (*keyswitch)(const Call& call, Columns columns);
};

struct Scratch {
  void* digits;
  unsigned* has_extra;      // raised by a digit with a piece in an extra plane; see gpu_layout.h
  const unsigned* refused;  // raised by a bad index; null if there are no indices
};

// These return a cudaError_t.
struct CudaEntry {
  int (*expand)(const Call& call, const Launch& launch);
  int (*keyswitch)(const Call& call, const Scratch& scratch, const Launch& launch);
  int (*prepare)(const Shape& shape, const void* plain, void* prepared, const Launch& launch);
  // `claims` has a zero for each output row, if there is an out_index.
  int (*check)(const Call& call, unsigned long long* claims, unsigned* refused,
               const Launch& launch);
};

}  // namespace kernstamp::lwe::detail
