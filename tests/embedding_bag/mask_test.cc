// Entries that a mask leaves out. Each kernel's own test also mixes masks with everything else.
#include <array>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

class Masks : public LookupTest {
 protected:
  template <class Element = std::int64_t>
  [[nodiscard]] Args masked(const Lookup& lookup, const std::vector<Element>& mask) const {
    Args args = place(lookup);
    args.mask = rig().place(mask);
    return args;
  }

  Status run(const Args& args) const { return rig().run(plan_for({.dim = kDim}), args); }

  template <class Element>
  void expect_fault(Element value) const {
    // The second bag is staged in pieces, and shared between warps.
    for (const std::int64_t length : {3, 1500}) {
      Lookup lookup{.indices = Integers(length + 3, 1), .lengths = {2, length, 1}};
      lookup.indices.back() = 4;
      std::vector<Element> mask(length + 3, 1);
      mask[length] = value;
      Args args = masked(lookup, mask);
      args.bad_index = length == 3 ? BadIndex::skip : BadIndex::fail;
      const Status status = run(args);
      EXPECT_EQ(status.code(), Code::invalid_argument);
      EXPECT_EQ(status.argument(), "mask");
      EXPECT_EQ(status.message(), "bag 1, position " + std::to_string(length) + ": mask value " +
                                      std::to_string(value) + " is neither 0 nor 1");
      if (GetParam() != Target::cuda) continue;
      const Floats out = rig().fetch(args.out);
      EXPECT_EQ(out[0], 10);
      EXPECT_TRUE(std::isnan(out[kDim]));
    }
  }
};

TEST_P(Masks, LeaveEntriesOutOfEveryMode) {
  const Lookup lookup{.indices = {0, -100, 1, 2, 2, 99, 3, 3, 2}, .lengths = {3, 3, 3}};
  Args args = masked(lookup, {1, 0, 1, 0, 0, 0, 1, 1, 0});
  args.lengths = {};
  args.bag_size = 3;
  EXPECT_EQ(pool({.dim = kDim}, args), spread({6, 0, -6}, kDim));
  EXPECT_EQ(pool({.dim = kDim, .mode = Mode::mean}, args), spread({3, 0, -3}, kDim));
  EXPECT_EQ(pool({.dim = kDim, .mode = Mode::max}, args), spread({5, 0, -3}, kDim));
  args.bag_size = 0;
  args.out = rig().place(Floats(9 * kDim, kUnwritten));
  EXPECT_EQ(pool({.dim = kDim, .mode = Mode::unpooled}, args),
            spread({1, 0, 5, 0, 0, 0, -3, -3, 0}, kDim));
}

TEST_P(Masks, DropAnEntrysWeightButNotItsPlace) {
  const Lookup each{.indices = {0, 2, 1}, .lengths = {3}, .weights = {1, NAN, 3}};
  EXPECT_EQ(pool({.dim = kDim, .mode = Mode::mean_by_weight}, masked(each, {1, 0, 1})),
            Floats(kDim, 4));
  const Lookup placed{.indices = {0, 2, 1}, .lengths = {3}, .positional_weights = {1, NAN, 3}};
  EXPECT_EQ(pool({.dim = kDim}, masked(placed, {1, 0, 1})), Floats(kDim, 16));
}

TEST_P(Masks, HideAnIndexFromTheCountOfSkippedOnes) {
  Args args = masked({.indices = {-100, 7, 1}, .lengths = {3}}, {0, 1, 1});
  args.bad_index = BadIndex::skip;
  args.skipped = rig().place(Integers{-1});
  EXPECT_EQ(pool({.dim = kDim}, args), Floats(kDim, 5));
  EXPECT_EQ(rig().fetch(args.skipped), Integers{1});

  args.bad_index = BadIndex::fail;
  EXPECT_EQ(run(args).number("position"), 1);
}

TEST_P(Masks, MayHideEveryEntryOfATableWithNoRows) {
  EXPECT_EQ(pool({.dim = kDim}, masked({.rows = {}, .indices = {0, 5}, .lengths = {2}}, {0, 0})),
            Floats(kDim, 0));
}

TEST_P(Masks, HoldOnlyZerosAndOnes) {
  expect_fault<std::uint8_t>(2);
  expect_fault<std::int16_t>(256);
  expect_fault<std::int32_t>(-1);
  expect_fault<std::int64_t>((std::int64_t{1} << 32) + 1);
}

TEST_P(Masks, AreRefusedIfTheyDoNotFit) {
  const Lookup lookup{.indices = {0, 1}, .lengths = {2}};
  EXPECT_EQ(run(masked(lookup, {1})).message(), "mask: it has 1 elements for 2 indices");
  EXPECT_EQ(run(masked(lookup, {})).message(), "mask: it has 0 elements for 2 indices");
  const char* wrong_type = "mask: it must be of bools, or of integers of up to 64 bits";
  EXPECT_EQ(run(masked<float>(lookup, {1, 1})).message(), wrong_type);
  EXPECT_EQ(run(masked<std::array<char, 3>>(lookup, {{}, {}})).message(), wrong_type);

  Args args = place(lookup);
  const auto in_out = [&](std::size_t byte) {
    using kernstamp::detail::ViewAccess;
    auto* at = reinterpret_cast<std::byte*>(args.out.data()) + byte;
    return ViewAccess::make(reinterpret_cast<std::int32_t*>(at), 2,
                            ViewAccess::extent(args.out).place);
  };
  args.mask = in_out(4);
  EXPECT_EQ(run(args).message(), "out: it overlaps mask");
  args.mask = in_out(2);
  EXPECT_EQ(run(args).argument(), "mask");
  if (GetParam() != Target::cuda) return;
  const Integers on_host = {1, 1};
  args.mask = on_host;
  EXPECT_EQ(run(args).argument(), "mask");
}

INSTANTIATE_TEST_SUITE_P(, Masks, testing::ValuesIn(tested_targets()), Masks::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
