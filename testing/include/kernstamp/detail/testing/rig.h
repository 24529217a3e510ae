// Lets one test run on the CPU and on a GPU.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "kernstamp/detail/testing/placer.h"

#define KERNSTAMP_ASSERT_OK(expression)               \
  do {                                                \
    const ::kernstamp::Status outcome = (expression); \
    ASSERT_TRUE(outcome.ok()) << outcome.message();   \
  } while (false)

namespace kernstamp::detail {

// Skips the running test, or fails it if it needs a GPU and KERNSTAMP_REQUIRE_GPU is 1. The caller
// must then return.
void skip_for_lack_of(Target target, const std::string& why);

class Rig : public Placer {
 public:
  // Null, after skip_for_lack_of(), where the target cannot run.
  static std::unique_ptr<Rig> open(Target target);

  using Placer::Placer;
};

// A fixture for tests that run on every target: INSTANTIATE_TEST_SUITE_P(, Suite, all_targets(),
// name).
class OnEachTarget : public testing::TestWithParam<Target> {
 public:
  static std::string name(const testing::TestParamInfo<Target>& info) {
    return to_string(info.param);
  }

 protected:
  void SetUp() override { rig_ = Rig::open(GetParam()); }
  [[nodiscard]] Rig& rig() const { return *rig_; }

 private:
  std::unique_ptr<Rig> rig_;
};

inline auto all_targets() { return testing::Values(Target::scalar, Target::avx2, Target::cuda); }

}  // namespace kernstamp::detail
