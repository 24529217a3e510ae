#include "core/cpu.h"

#include <bit>
#include <cctype>
#include <climits>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace kernstamp::detail {
namespace {

bool bit(std::uint32_t word, int number) { return (word >> number & 1) != 0; }

std::string in_case(std::string text, int (*convert)(int)) {
  for (char& c : text) c = static_cast<char>(convert(static_cast<unsigned char>(c)));
  return text;
}

}  // namespace

const char* detect_avx2(const CpuRegisters& registers, Features& found) {
  if (bit(registers.leaf1_ecx, 12)) found |= kFma;
  if (bit(registers.leaf1_ecx, 28)) found |= bit(registers.leaf7_ebx, 5) ? kAvx | kAvx2 : kAvx;
  if (bit(registers.leaf1_ecx, 29)) found |= kF16c;
  if (bit(registers.leaf7_ebx, 8)) found |= kBmi2;
  if (bit(registers.leaf7_ebx, 19)) found |= kAdx;
  const bool saved = bit(registers.xcr0, 1) && bit(registers.xcr0, 2);  // XMM and YMM
  return saved ? nullptr : "the operating system does not save AVX registers";
}

const char* detect_avx512(const CpuRegisters& registers, Features& found) {
  if (bit(registers.leaf7_ebx, 16)) found |= kAvx512f;
  if (bit(registers.leaf7_ebx, 17)) found |= kAvx512dq;
  if (bit(registers.leaf7_ebx, 30)) found |= kAvx512bw;
  if (bit(registers.leaf7_ebx, 31)) found |= kAvx512vl;
  if (bit(registers.leaf7_ebx, 21)) found |= kAvx512ifma;
  if (bit(registers.leaf7_ecx, 1)) found |= kAvx512vbmi;
  if (bit(registers.leaf7_ecx, 11)) found |= kAvx512vnni;
  constexpr std::uint32_t kStates = 0xE6;  // XMM, YMM, the masks and both parts of ZMM
  const bool saved = (registers.xcr0 & kStates) == kStates;
  return saved ? nullptr : "the operating system does not save AVX-512 registers";
}

// The calling convention of AArch64 already needs NEON.
const char* detect_neon(const CpuRegisters& registers, Features& found) {
  if (registers.is_aarch64) found |= kNeon;
  return nullptr;
}

CpuRegisters read_cpu_registers() {
  CpuRegisters registers;
#ifdef __aarch64__
  registers.is_aarch64 = true;
#endif
#ifdef __x86_64__
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0) registers.leaf1_ecx = ecx;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0) {
    registers.leaf7_ebx = ebx;
    registers.leaf7_ecx = ecx;
  }
  if (bit(registers.leaf1_ecx, 27)) {  // Without OSXSAVE, xgetbv is an illegal instruction.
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

std::string lack_of(Features needed, Features found) {
  if ((needed & ~found) == 0) return "";
  return "this CPU lacks " + in_case(kFeatureNames[std::countr_zero(needed & ~found)], ::toupper);
}

Cpu detect_cpu(const CpuRegisters& registers, const char* cap) {
  const std::string wanted = in_case(cap == nullptr ? "" : cap, ::tolower);
  int highest = wanted.empty() ? INT_MAX : -1;
  std::string names;
  for (const TargetRecord& record : kTargets) {
    if (record.is_gpu) continue;
    if (wanted == record.name) highest = record.rank;
    names += (names.empty() ? "neither " : " nor ") + std::string(record.name);
  }
  Cpu cpu;
  std::string capped = "KERNSTAMP_TARGET is " + wanted;
  if (highest < 0) {
    capped = "KERNSTAMP_TARGET is '" + wanted + "', which is " + names;
    cpu.status = Status::with_text(Code::invalid_argument, capped);
  }

  for (const TargetRecord& record : kTargets) {
    if (record.detect == nullptr) continue;
    const char* other = record.detect(registers, cpu.features);
    std::string& obstacle = cpu.obstacles[static_cast<std::size_t>(record.target)];
    obstacle = record.rank > highest ? capped : lack_of(record.features, cpu.features);
    if (obstacle.empty() && other != nullptr) obstacle = other;
    if (obstacle.empty() && record.rank > record_of(cpu.best).rank) cpu.best = record.target;
    if (cpu.limit.empty()) cpu.limit = obstacle;
  }
  if (cpu.best != Target::scalar) cpu.limit.clear();
  return cpu;
}

bool has_quick_string_stores() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();  // This may run before main().
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

bool has_quick_distant_string_stores() noexcept {
#ifdef __x86_64__
  constexpr unsigned kZen5Family = 0x1A;
  unsigned signature = 0;
  unsigned unused = 0;
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  const unsigned family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF);
  __builtin_cpu_init();
  return __builtin_cpu_is("amd") && family >= kZen5Family;
#else
  return false;
#endif
}

bool has_slow_streaming_stores() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
#else
  return false;
#endif
}

}  // namespace kernstamp::detail
