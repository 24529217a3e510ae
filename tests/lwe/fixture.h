// For the tests that run on the CPU, on a GPU and on the emulated one.
#pragma once

#include <vector>

#include "cuda/support.h"
#include "testing/lwe/harness.h"

namespace kernstamp::lwe::testing {

namespace core = kernstamp::detail;

// Each test program defines it.
std::vector<Target> tested_targets();

class OnTarget : public core::OnEachTarget {
 protected:
  void SetUp() override {
    OnEachTarget::SetUp();
    if (IsSkipped() || HasFailure()) return;
    KERNSTAMP_ASSERT_OK(register_kernels(rig().context()));
    if (GetParam() == Target::avx512 && plan(rig().context(), {1})->target() != Target::avx512) {
      GTEST_SKIP() << "this CPU lacks VNNI";
    }
  }
};

}  // namespace kernstamp::lwe::testing

#define KERNSTAMP_ON_TESTED_TARGETS(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(tested_targets()), OnTarget::name)
