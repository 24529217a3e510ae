#include "core/cpu.h"

#include <algorithm>
#include <cctype>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace kernstamp::detail {
namespace {

constexpr std::uint32_t kFma = 1U << 12;      // leaf 1
constexpr std::uint32_t kOsxsave = 1U << 27;  // leaf 1
constexpr std::uint32_t kAvx = 1U << 28;      // leaf 1
constexpr std::uint32_t kF16c = 1U << 29;     // leaf 1
constexpr std::uint32_t kAvx2 = 1U << 5;      // leaf 7
constexpr std::uint32_t kXmmAndYmmState = 0b110;

const char* avx2_obstacle(const CpuRegisters& registers) {
  if ((registers.leaf1_ecx & kAvx) == 0 || (registers.leaf7_ebx & kAvx2) == 0) {
    return "this CPU lacks AVX2";
  }
  if ((registers.leaf1_ecx & kFma) == 0) return "this CPU lacks FMA";
  if ((registers.leaf1_ecx & kF16c) == 0) return "this CPU lacks F16C";
  if ((registers.xcr0 & kXmmAndYmmState) != kXmmAndYmmState) {
    return "the operating system does not save AVX registers";
  }
  return nullptr;
}

}  // namespace

CpuRegisters read_cpu_registers() {
  CpuRegisters registers;
#ifdef __x86_64__
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0) registers.leaf1_ecx = ecx;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0) registers.leaf7_ebx = ebx;
  if ((registers.leaf1_ecx & kOsxsave) != 0) {  // xgetbv is an illegal instruction otherwise
    __asm__ volatile("xgetbv" : "=a"(registers.xcr0), "=d"(edx) : "c"(0));
  }
#endif
  return registers;
}

std::string cpu_model() {
  std::string model;
#ifdef __x86_64__
  constexpr unsigned kFirstLeaf = 0x80000002;
  unsigned words[13] = {};  // the last ends the text
  for (std::size_t part = 0; part < 3; ++part) {
    unsigned* to = words + 4 * part;
    __get_cpuid(kFirstLeaf + part, to, to + 1, to + 2, to + 3);
  }
  for (const char c : std::string(reinterpret_cast<const char*>(words))) {
    const bool repeats_space = c == ' ' && (model.empty() || model.back() == ' ');
    if (c >= ' ' && c <= '~' && !repeats_space) model += c;
  }
  if (model.ends_with(' ')) model.pop_back();
#endif
  return model.empty() ? "CPU" : model;
}

Cpu detect_cpu(const CpuRegisters& registers, const char* cap) {
  std::string wanted = cap == nullptr ? "" : cap;
  std::transform(wanted.begin(), wanted.end(), wanted.begin(),
                 [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  Cpu cpu;
  if (wanted == "scalar") {
    cpu.limit = "KERNSTAMP_TARGET is scalar";
  } else if (!wanted.empty() && wanted != "avx2") {
    cpu.limit = "KERNSTAMP_TARGET is '" + wanted + "', which is neither scalar nor avx2";
    cpu.status = Status::with_text(Code::invalid_argument, cpu.limit);
  } else if (const char* obstacle = avx2_obstacle(registers)) {
    cpu.limit = obstacle;
  } else {
    cpu.best = Target::avx2;
  }
  return cpu;
}

}  // namespace kernstamp::detail
