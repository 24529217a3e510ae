// The C interface, on BN254's generator (1, 2).
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "kernstamp/c/msm.h"

namespace {

using Point = std::array<std::uint8_t, 64>;

template <class Struct>
Struct blank() {
  Struct zeros = {};
  zeros.size = sizeof zeros;
  return zeros;
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(ks_context_cpu(&context_, nullptr), KS_OK);
    problem_.curve = "bn254";
    ASSERT_EQ(ks_msm_plan(context_, &problem_, nullptr, &plan_, nullptr), KS_OK);
    for (Point& point : generators_) {
      point[31] = 1;
      point[63] = 2;
    }
    points_.data = generators_.data();
    points_.bytes = sizeof generators_;
    points_.encoding = KS_POINT_BIG_ENDIAN;
    ASSERT_EQ(ks_msm_load(plan_, &points_, 0, nullptr, &bases_, nullptr), KS_OK);
    args_.scalars = scalars_.data();
    args_.scalar_count = 2;
    args_.out = out_.data();
    args_.out_bytes = out_.size();
    args_.encoding = KS_POINT_BIG_ENDIAN;
  }

  void TearDown() override {
    ks_plan_free(plan_);
    ks_context_free(context_);
    ks_msm_bases_free(bases_);
    ks_error_free(error_);
  }

  // The message of a call that was given &error_.
  std::string refusal(ks_status status) {
    const std::string message = status == KS_OK ? "" : ks_error_message(error_);
    ks_error_free(error_);
    error_ = nullptr;
    return message;
  }

  ks_context* context_ = nullptr;
  ks_plan* plan_ = nullptr;
  ks_msm_bases* bases_ = nullptr;
  ks_error* error_ = nullptr;
  std::array<Point, 3> generators_ = {};
  std::array<std::uint64_t, 8> scalars_ = {1, 0, 0, 0, 2, 0, 0, 0};
  Point out_ = {};
  ks_msm_problem problem_ = blank<ks_msm_problem>();
  ks_msm_points points_ = blank<ks_msm_points>();
  ks_msm_args args_ = blank<ks_msm_args>();
};

TEST_F(CApi, SumsAndAdds) {
  EXPECT_EQ(ks_msm_point_bytes(plan_, KS_POINT_NATIVE), 64U);
  EXPECT_EQ(ks_msm_point_bytes(plan_, KS_POINT_COMPRESSED), 0U);
  EXPECT_EQ(ks_msm_bases_count(bases_), 3U);
  EXPECT_EQ(ks_msm_bases_bytes(bases_), 192U);
  ASSERT_EQ(ks_msm_workspace_bytes(plan_, bases_, &args_, &args_.workspace_bytes, nullptr), KS_OK);
  std::vector<std::byte> workspace(args_.workspace_bytes);
  args_.workspace = workspace.data();
  args_.first = 1;
  ASSERT_EQ(ks_msm_run(plan_, bases_, &args_, nullptr, nullptr), KS_OK);
  Point tripled = {};
  ASSERT_EQ(ks_msm_add(plan_, &points_, tripled.data(), 64, KS_POINT_BIG_ENDIAN, nullptr), KS_OK);
  EXPECT_EQ(out_, tripled);
  EXPECT_NE(out_, Point{});
}

TEST_F(CApi, WritesAndReadsTheEncodingsOfOtherProjects) {
  // These are the bytes of G that are not 0. Its y is the smaller root.
  struct Case {
    int32_t encoding;
    std::size_t size;
    std::map<std::size_t, std::uint8_t> bytes;
  };
  for (const Case& each : {Case{KS_POINT_GNARK, 64, {{31, 1}, {63, 2}}},
                           Case{KS_POINT_GNARK_COMPRESSED, 32, {{0, 0x80}, {31, 1}}},
                           Case{KS_POINT_ARKWORKS, 64, {{0, 1}, {32, 2}}},
                           Case{KS_POINT_ARKWORKS_COMPRESSED, 32, {{0, 1}}}}) {
    Point g = {};
    for (const auto& [at, value] : each.bytes) g[at] = value;
    EXPECT_EQ(ks_msm_point_bytes(plan_, each.encoding), each.size);
    out_ = {};
    args_.scalar_count = 1;
    args_.encoding = each.encoding;
    ASSERT_EQ(ks_msm_run(plan_, bases_, &args_, nullptr, nullptr), KS_OK);
    EXPECT_EQ(out_, g);
    points_.data = g.data();
    points_.bytes = each.size;
    points_.encoding = each.encoding;
    ASSERT_EQ(ks_msm_add(plan_, &points_, out_.data(), 64, KS_POINT_BIG_ENDIAN, nullptr), KS_OK);
    EXPECT_EQ(out_, generators_[0]);
  }
  EXPECT_EQ(ks_msm_point_bytes(plan_, KS_POINT_ARKWORKS_COMPRESSED + 1), 0U);
}

TEST_F(CApi, RefusesBadSums) {
  const auto run = [&] { return refusal(ks_msm_run(plan_, bases_, &args_, nullptr, &error_)); };
  EXPECT_EQ(refusal(ks_msm_run(plan_, nullptr, &args_, nullptr, &error_)), "bases: it is null");
  EXPECT_EQ(refusal(ks_msm_run(nullptr, bases_, &args_, nullptr, &error_)), "plan: it is null");
  args_.scalars_on_device = 1;
  EXPECT_TRUE(run().ends_with("the plan runs on the CPU"));
  args_.scalar_count = SIZE_MAX / 16;
  EXPECT_TRUE(run().ends_with("overflows"));
  args_.form = 256;
  EXPECT_TRUE(run().starts_with("form:"));
}

TEST_F(CApi, ChecksPointsUnlessAskedNotTo) {
  const auto add = [&] {
    return refusal(ks_msm_add(plan_, &points_, out_.data(), 64, 0, &error_));
  };
  generators_[2][63] = 3;
  EXPECT_EQ(add(), "points: point 2 is not on the curve");
  points_.skip_checks = 1;
  EXPECT_EQ(add(), "");
  points_.encoding = 257;
  EXPECT_TRUE(add().starts_with("encoding:"));
}

}  // namespace
