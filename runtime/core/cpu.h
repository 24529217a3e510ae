// Only this asks the processor what it can do.
#pragma once

#include <cstdint>

#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {

struct CpuRegisters {
  std::uint32_t leaf1_ecx = 0;
  std::uint32_t leaf7_ebx = 0;
  std::uint32_t xcr0 = 0;
  std::uint32_t leaf7_ecx = 0;
  bool is_aarch64 = false;
};

// The words are all zeros on other processors than x86-64.
CpuRegisters read_cpu_registers();

// An example is "AMD EPYC 7B13 64-Core Processor".
std::string cpu_model();

// `cap` is the value of KERNSTAMP_TARGET, or null.
Cpu detect_cpu(const CpuRegisters& registers, const char* cap);

// This names the first feature that is needed and not found. It is empty if there is none.
std::string lack_of(Features needed, Features found);

// From Zen 4 on, far more lines can be on their way to the second-level cache than to the first.
// Every look-up asks, so this is inline.
inline bool has_deep_second_level() noexcept {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

// Intel's cores write whole lines for `rep stos`, without reading them first.
bool has_quick_string_stores() noexcept;
// From Zen 5 on, AMD's beat their vector stores with it only past the second-level cache.
bool has_quick_distant_string_stores() noexcept;
// One core of a Skylake server, or of its two successors, streams more slowly than it stores.
bool has_slow_streaming_stores() noexcept;

}  // namespace kernstamp::detail
