// Which CPU targets may run.
#pragma once

#include <cstdint>

#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {

struct CpuRegisters {
  std::uint32_t leaf1_ecx = 0;
  std::uint32_t leaf7_ebx = 0;
  std::uint32_t xcr0 = 0;
};

// All zeros on other processors than x86-64.
CpuRegisters read_cpu_registers();

// Such as "AMD EPYC 7B13 64-Core Processor".
std::string cpu_model();

// `cap` is the value of KERNSTAMP_TARGET, or null.
Cpu detect_cpu(const CpuRegisters& registers, const char* cap);

}  // namespace kernstamp::detail
