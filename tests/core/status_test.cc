#include "kernstamp/status.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "kernstamp/detail/fault.h"
#include "kernstamp/view.h"

namespace kernstamp {
namespace {

TEST(Status, NamesItsNumbers) {
  const Status status =
      Status(Code::output_too_small, "needs {required}, has {have}", SIZE_MAX, -3).about("out");
  EXPECT_FALSE(status.ok());
  EXPECT_EQ(status.message(), "out: needs 18446744073709551615, has -3");
  EXPECT_EQ(status.number("have"), -3);
  EXPECT_EQ(status.number("bag"), std::nullopt);
  EXPECT_STREQ(to_string(status.code()), "output_too_small");
}

TEST(Status, NamesItsArgumentInAField) {
  const Status plain(Code::invalid_argument, "it is {value}", 3);
  EXPECT_EQ(plain.argument(), "");
  EXPECT_EQ(plain.message(""), "it is 3");

  const Status named = Status(plain).about("padding_index");
  EXPECT_EQ(named.argument(), "padding_index");
  EXPECT_EQ(named.message(), "padding_index: it is 3");
  EXPECT_EQ(named.message("padding_idx"), "padding_idx: it is 3");

  const Status blamed = Status(plain).blame("indices");
  EXPECT_EQ(blamed.argument(), "indices");
  EXPECT_EQ(blamed.message(), "it is 3");
  EXPECT_EQ(blamed.message("ids"), "ids: it is 3");

  const Status both = Status(plain).about("u4").blame("dim");
  EXPECT_EQ(both.message(), "u4: it is 3");
  EXPECT_EQ(both.message(both.argument()), "dim: u4: it is 3");
}

TEST(Status, KeepsItsFieldsWithinAnItem) {
  const Status status =
      Status(Code::not_found, "it is {value}", 3).about("out16").within("feature 2");
  EXPECT_EQ(status.message(), "feature 2: out16: it is 3");
  EXPECT_EQ(status.message("out"), "feature 2: out: it is 3");
  EXPECT_EQ(status.argument(), "out16");
  EXPECT_EQ(status.number("value"), 3);
}

TEST(Status, QuotedTextStaysText) {
  const Status status = Status::with_text(Code::not_found, "no kernel {value} %s");
  EXPECT_EQ(status.message(), "no kernel {value} %s");
  EXPECT_EQ(status.number("value"), std::nullopt);
}

TEST(Result, ThrowsOnlyWhenAskedForAMissingValue) {
  EXPECT_EQ(Result<int>(7).value(), 7);
  EXPECT_FALSE(Result<int>(Status()).status().ok());
  const Result<int> failed = Status(Code::unavailable, "no {count}", 2);
  try {
    FAIL() << *failed;
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "no 2");
    EXPECT_EQ(error.status().code(), Code::unavailable);
  }
}

TEST(View, SlicesStayInside) {
  std::array<int, 5> values{};
  const View view(values);
  EXPECT_EQ(view.slice(1, 2).data(), &values[1]);
  EXPECT_EQ(view.slice(1, 2).size(), 2U);
  EXPECT_EQ(view.slice(3).size(), 2U);
  EXPECT_TRUE(view.slice(9, SIZE_MAX).empty());
}

TEST(View, KeepsItsPlaceThroughEveryConversion) {
  int value = 0;
  View<int> device = detail::ViewAccess::make(&value, 1, 42);
  const View<int>& constant = device;
  EXPECT_FALSE(View<int>(device).on_host());
  EXPECT_FALSE(View<const int>(device).on_host());
  EXPECT_FALSE(device.slice(0).on_host());
  EXPECT_EQ(detail::extent(AnyView(device)).place, 42U);
  EXPECT_EQ(detail::extent(IndexView(constant)).place, 42U);
}

TEST(FaultPriority, AnEarlierLaunchAndThenALowerRankWins) {
  using detail::fault_priority;
  EXPECT_GT(fault_priority(0, 5), fault_priority(0, 6));
  EXPECT_GT(fault_priority(0, UINT64_MAX), fault_priority(1, 0));
  EXPECT_GT(fault_priority(UINT64_MAX, UINT64_MAX), 0U);
}

static_assert(!std::is_convertible_v<const std::vector<float>&, View<float>>);
static_assert(std::is_convertible_v<std::span<const int>, IndexView>);
static_assert(!std::is_convertible_v<std::vector<float>, View<const float>>);
static_assert(!std::is_convertible_v<std::vector<float>, AnyView>);
static_assert(!std::is_convertible_v<std::vector<int>, IndexView>);
static_assert(!std::is_convertible_v<std::vector<double>&, View<const float>>);
static_assert(!std::is_convertible_v<std::vector<unsigned>&, IndexView>);
static_assert(!std::is_convertible_v<std::vector<float>&, IndexView>);

}  // namespace
}  // namespace kernstamp
