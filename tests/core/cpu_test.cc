#include "core/cpu.h"

#include <gtest/gtest.h>

namespace kernstamp::detail {
namespace {

// Every feature bit set.
constexpr CpuRegisters kModern = {~0U, ~0U, ~0U};

Cpu modern_without(const CpuRegisters& bits) {
  return detect_cpu({~bits.leaf1_ecx, ~bits.leaf7_ebx, ~bits.xcr0}, nullptr);
}

TEST(Cpu, NeedsEveryFeatureAndTheOperatingSystem) {
  EXPECT_EQ(detect_cpu(kModern, nullptr).best, Target::avx512);
  const std::pair<CpuRegisters, const char*> lacking[] = {{{1U << 12, 0, 0}, "FMA"},
                                                          {{1U << 29, 0, 0}, "F16C"},
                                                          {{1U << 28, 0, 0}, "AVX2"},
                                                          {{0, 1U << 5, 0}, "AVX2"},
                                                          {{0, 0, 4}, "operating system"}};
  for (const auto& [bit, name] : lacking) {
    const Cpu cpu = modern_without(bit);
    EXPECT_EQ(cpu.best, Target::scalar);
    EXPECT_NE(cpu.limit.find(name), std::string::npos) << cpu.limit;
  }
}

TEST(Cpu, EachExtraFeatureOfAvx512HasItsOwnBit) {
  constexpr Features kExtra = kAvx512vbmi | kAvx512ifma | kAvx512vnni;
  EXPECT_EQ(detect_cpu({~0U, 0, ~0U, 0}, nullptr).features & kExtra, 0U);
  EXPECT_EQ(detect_cpu({~0U, 0, ~0U, 1U << 1}, nullptr).features & kExtra, kAvx512vbmi);
  EXPECT_EQ(detect_cpu({~0U, 1U << 21, ~0U, 0}, nullptr).features & kExtra, kAvx512ifma);
  EXPECT_EQ(detect_cpu({~0U, 0, ~0U, 1U << 11}, nullptr).features & kExtra, kAvx512vnni);
}

TEST(Cpu, HasAvx2WhereAnyPartOfAvx512IsLacking) {
  const std::pair<CpuRegisters, const char*> lacking[] = {
      {{0, 1U << 16, 0}, "AVX512F"},     {{0, 1U << 17, 0}, "AVX512DQ"},
      {{0, 1U << 30, 0}, "AVX512BW"},    {{0, 1U << 31, 0}, "AVX512VL"},
      {{0, 0, 32}, "AVX-512 registers"}, {{0, 0, 64}, "AVX-512 registers"},
      {{0, 0, 128}, "AVX-512 registers"}};
  for (const auto& [bit, name] : lacking) {
    const Cpu cpu = modern_without(bit);
    EXPECT_EQ(cpu.best, Target::avx2);
    const std::string& why = cpu.obstacles[static_cast<std::size_t>(Target::avx512)];
    EXPECT_NE(why.find(name), std::string::npos) << why;
  }
}

TEST(Cpu, HasNeonOnAarch64Alone) {
  EXPECT_EQ(detect_cpu({.is_aarch64 = true}, nullptr).best, Target::neon);
  EXPECT_EQ(detect_cpu({.is_aarch64 = true}, "neon").best, Target::neon);
  EXPECT_EQ(detect_cpu({.is_aarch64 = true}, "scalar").best, Target::scalar);
  EXPECT_EQ(detect_cpu(kModern, nullptr).obstacles[static_cast<std::size_t>(Target::neon)],
            "this CPU lacks NEON");
}

TEST(Cpu, TheCapLowersAndNeverRaises) {
  EXPECT_EQ(detect_cpu(kModern, "Scalar").best, Target::scalar);
  EXPECT_EQ(detect_cpu(kModern, "").best, Target::avx512);
  EXPECT_EQ(detect_cpu(kModern, "avx512").best, Target::avx512);
  EXPECT_EQ(detect_cpu(kModern, "avx2").best, Target::avx2);
  EXPECT_EQ(detect_cpu({}, "avx2").best, Target::scalar);
  EXPECT_EQ(detect_cpu(kModern, "sse").status.code(), Code::invalid_argument);
}

#ifdef __x86_64__
TEST(Cpu, AgreesWithTheCompilersOwnDetection) {
  const bool expected = __builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("fma") != 0;
  const Cpu cpu = detect_cpu(read_cpu_registers(), nullptr);
  EXPECT_EQ(cpu.best != Target::scalar, expected);
  EXPECT_EQ(cpu.best == Target::avx512, __builtin_cpu_supports("avx512vl") != 0);
  EXPECT_EQ((cpu.features & kBmi2) != 0, __builtin_cpu_supports("bmi2") != 0);
}
#endif

}  // namespace
}  // namespace kernstamp::detail
