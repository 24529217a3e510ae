#include "core/cpu.h"

#include <gtest/gtest.h>

namespace kernstamp::detail {
namespace {

// Every feature bit set.
constexpr CpuRegisters kModern = {~0U, ~0U, ~0U};

TEST(Cpu, NeedsEveryFeatureAndTheOperatingSystem) {
  EXPECT_EQ(detect_cpu(kModern, nullptr).best, Target::avx2);
  const std::pair<CpuRegisters, const char*> lacking[] = {{{1U << 12, 0, 0}, "FMA"},
                                                          {{1U << 29, 0, 0}, "F16C"},
                                                          {{1U << 28, 0, 0}, "AVX2"},
                                                          {{0, 1U << 5, 0}, "AVX2"},
                                                          {{0, 0, 4}, "operating system"}};
  for (const auto& [bit, name] : lacking) {
    const Cpu cpu = detect_cpu({kModern.leaf1_ecx & ~bit.leaf1_ecx,
                                kModern.leaf7_ebx & ~bit.leaf7_ebx, kModern.xcr0 & ~bit.xcr0},
                               nullptr);
    EXPECT_EQ(cpu.best, Target::scalar);
    EXPECT_NE(cpu.limit.find(name), std::string::npos) << cpu.limit;
  }
}

TEST(Cpu, TheCapLowersAndNeverRaises) {
  EXPECT_EQ(detect_cpu(kModern, "Scalar").best, Target::scalar);
  EXPECT_EQ(detect_cpu(kModern, "").best, Target::avx2);
  EXPECT_EQ(detect_cpu(kModern, "avx2").best, Target::avx2);
  EXPECT_EQ(detect_cpu({}, "avx2").best, Target::scalar);
  EXPECT_EQ(detect_cpu(kModern, "sse").status.code(), Code::invalid_argument);
}

#ifdef __x86_64__
TEST(Cpu, AgreesWithTheCompilersOwnDetection) {
  const bool expected = __builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("fma") != 0;
  const Cpu cpu = detect_cpu(read_cpu_registers(), nullptr);
  EXPECT_EQ(cpu.best == Target::avx2, expected);
  EXPECT_EQ((cpu.features & kBmi2) != 0, __builtin_cpu_supports("bmi2") != 0);
}
#endif

}  // namespace
}  // namespace kernstamp::detail
