// What a fill kernel is given, all of it validated. Kernels include this, so it is plain data.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kernstamp::detail {
struct Launch;
}

namespace kernstamp::fill::detail {

using kernstamp::detail::Launch;

// Sixteen bytes as they lie in memory. A narrower element comes first, with zeros after it.
struct Bits {
  std::uint64_t low;
  std::uint64_t high;
};

// Not empty. `data` may be less aligned than an element is wide, as a struct's address can be.
struct ConstantCall {
  std::uint8_t* data;
  std::size_t element_bytes;
  std::size_t row_bytes;
  std::size_t rows;
  std::size_t pitch_bytes;
  Bits value;
};

// Not empty. `data` is aligned to the element's width, and every index fits an element.
struct SequenceCall {
  std::uint8_t* data;
  std::size_t element_bytes;
  std::size_t bytes;
  std::uint64_t first;
};

// May be empty.
struct Range {
  std::uint8_t* data;
  std::size_t bytes;
  Bits value;
};

struct ListCall {
  const void* list;
  std::size_t size;
  Range (*at)(const void* list, std::size_t i);
};

// This says for which long ranges x86's string store beats vector stores. The C library's memset
// uses it on the cores where it does not read a line before overwriting it.
enum class StringStores : std::uint8_t { never, past_second_level, until_streaming, always };

struct CpuEntry {
  // One range, which may be empty. Its arguments fit in registers: a short fill is bound by its
  // stores, and each one that a call adds shows.
  void (*range)(std::uint8_t* data, std::size_t bytes, Bits value, std::size_t element_bytes,
                StringStores strings);
  void (*constant)(const ConstantCall& call);
  void (*sequence)(const SequenceCall& call);
};

// Each returns a cudaError_t.
struct CudaEntry {
  int (*constant)(const ConstantCall& call, const Launch& launch);
  int (*sequence)(const SequenceCall& call, const Launch& launch);
  int (*list)(const ListCall& call, const Launch& launch);
};

}  // namespace kernstamp::fill::detail
