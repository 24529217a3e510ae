// The CUDA kernels' decoding, run on the host.
#include "kernstamp/detail/embedding_bag/cuda_formats.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>

namespace kernstamp::embedding_bag::detail::gpu {
namespace {

template <class Format, int... Fields>
void expect_codes(std::uint32_t word, std::integer_sequence<int, Fields...> /*fields*/) {
  const std::vector<float> got = {Format::template field<Fields>(word)...};
  for (const float code : got) {
    ASSERT_EQ(code, static_cast<float>(word % (1U << Format::kBits)));
    word >>= Format::kBits;
  }
}

TEST(CudaFormats, CodesComeOutExactly) {
  std::mt19937 random(4);
  for (int i = 0; i < 1000; ++i) {
    const std::uint32_t word = i == 0 ? ~0U : random();
    expect_codes<U8Rowwise>(word, std::make_integer_sequence<int, 4>());
    expect_codes<U4Rowwise>(word, std::make_integer_sequence<int, 8>());
    expect_codes<U2Rowwise>(word, std::make_integer_sequence<int, 16>());
  }
}

TEST(CudaFormats, FloatsComeOutLowHalfFirst) {
  EXPECT_EQ(BF16::field<0>(0xC0203F80), 1.0F);
  EXPECT_EQ(BF16::field<1>(0xC0203F80), -2.5F);
  EXPECT_EQ(F32::field<0>(0xC0200000), -2.5F);
}

TEST(FaultPriority, AnEarlierLaunchAndThenALowerRankWins) {
  using kernstamp::detail::fault_priority;
  EXPECT_GT(fault_priority(0, 5), fault_priority(0, 6));
  EXPECT_GT(fault_priority(0, UINT64_MAX), fault_priority(1, 0));
  EXPECT_GT(fault_priority(UINT64_MAX, UINT64_MAX), 0U);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
