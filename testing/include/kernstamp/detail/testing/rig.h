// This lets one test run on the CPU and on a GPU.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "kernstamp/detail/testing/placer.h"

#define KERNSTAMP_ASSERT_OK(expression)               \
  do {                                                \
    const ::kernstamp::Status outcome = (expression); \
    ASSERT_TRUE(outcome.ok()) << outcome.message();   \
  } while (false)

namespace kernstamp::detail {

// This skips the running test, or fails it if it needs a GPU and KERNSTAMP_REQUIRE_GPU is 1. The
// caller must then return.
void skip_for_lack_of(Target target, const std::string& why);

class Rig : public Placer {
 public:
  // Where the target cannot run, this calls skip_for_lack_of() and returns null.
  static std::unique_ptr<Rig> open(Target target);

  using Placer::Placer;
};

// INSTANTIATE_TEST_SUITE_P(, Suite, all_targets(), name) runs such a fixture on every target.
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

inline auto all_targets() {
  std::vector<Target> all;
  for (const TargetRecord& record : kTargets) all.push_back(record.target);
  return testing::ValuesIn(all);
}

}  // namespace kernstamp::detail
