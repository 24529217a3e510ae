// The tests of sums_test.cc, which each program instantiates for its own devices.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "cuda/support.h"
#include "testing/msm/harness.h"

namespace kernstamp::msm::detail {

namespace core = kernstamp::detail;

struct Site {
  // With the kernels registered. Null if it has skipped the test.
  std::unique_ptr<core::Rig> (*open)();
  std::string curve;
  std::size_t large;         // terms
  int widest;                // window
  std::size_t surveyed = 0;  // terms, enough for a GPU to sample them
};

class OnSite : public testing::Test {
 protected:
  void open(const Site& site) {
    rig_ = site.open();
    if (!rig_) return;
    const auto of_curve = [&](const KernelInfo& k) {
      return k.name.starts_with("msm." + site.curve);
    };
    if (std::ranges::none_of(rig_->context().kernels(), of_curve)) {
      GTEST_SKIP() << "this build's manifest has no " << site.curve;
    }
    harness_ = std::make_unique<Harness>(*rig_, site.curve);
  }

  [[nodiscard]] core::Rig& rig() const { return *rig_; }
  [[nodiscard]] Harness& h() const { return *harness_; }

 private:
  std::unique_ptr<core::Rig> rig_;
  std::unique_ptr<Harness> harness_;
};

class Sums : public OnSite, public testing::WithParamInterface<Site> {
 public:
  static std::string name(const testing::TestParamInfo<Site>& info) { return info.param.curve; }

 protected:
  void SetUp() override { open(GetParam()); }
};

// Those that need streams.
class GpuSums : public Sums {};

}  // namespace kernstamp::msm::detail
