// What kernstamp/family.h does for a family whose family.h is written by hand.
#include <vector>

#include "by_hand_kernels.h"
#include "kernstamp/detail/testing/rig.h"
#include "row_norm/family.h"

namespace kernstamp {
namespace {

using Args = RowNormFamily::Args;
using Floats = std::vector<float>;

class OwnFamily : public detail::OnEachTarget {
 protected:
  family::Plan<RowNormFamily> plan(std::size_t dim) {
    packs::register_by_hand(rig().context()).throw_if_error();
    return *family::plan<RowNormFamily>(rig().context(), {dim});
  }
};

INSTANTIATE_TEST_SUITE_P(, OwnFamily, testing::Values(Target::scalar, Target::avx2, Target::cuda),
                         OwnFamily::name);

TEST_P(OwnFamily, PlansAsAShippedOneDoes) {
  const bool scalar = GetParam() == Target::scalar;
  EXPECT_EQ(plan(64).choice(), scalar ? Choice::reference : Choice::specialised);
  EXPECT_EQ(plan(2).choice(), scalar ? Choice::reference : Choice::any_size);
  EXPECT_EQ(plan(2).target(), GetParam());
  EXPECT_EQ(family::plan<RowNormFamily>(rig().context(), {0}).status().message(), "dim is 0");

  const View<float> out = rig().place(Floats(4, 7));
  KERNSTAMP_ASSERT_OK(rig().run(plan(2), Args{rig().place(Floats{0, -4, 0, 0}), out}));
  EXPECT_EQ(rig().fetch(out), (Floats{0, -1, 0, 0}));
}

TEST_P(OwnFamily, ARefusedCallWritesNothing) {
  const View<float> in = rig().place(Floats(4, 1));
  const View<float> out = rig().place(Floats(6, 7));
  const auto refusal = [&](const Args& args) { return rig().run(plan(2), args).message(); };
  EXPECT_EQ(refusal({in.slice(1), out}), "in: 3 floats are not whole rows of 2");
  EXPECT_EQ(refusal({in, out.slice(3)}), "out: 4 elements are required, but it has 3");
  EXPECT_EQ(refusal({out.slice(2), out}), "out: it overlaps in");
  if (rig().stream() != nullptr) {
    const Floats host(4);
    EXPECT_TRUE(refusal({host, out}).starts_with("in: it is in host memory"));
    EXPECT_EQ(plan(2).run({in, out}).message(), "the plan runs on a GPU, so run needs a stream");
  }
  EXPECT_EQ(rig().fetch(out), Floats(6, 7));
}

// A copy of the family that kept its name.
struct Twin : RowNormFamily {
  struct Call {};
  static void reference(const Call& /*call*/) {}
};

TEST_P(OwnFamily, AKernelForAnotherCallIsRefused) {
  const std::string kernel = plan(64).kernel();
  const Status status = family::plan<Twin>(rig().context(), {64}).status();
  EXPECT_EQ(status.message().starts_with(kernel + " takes another type"),
            GetParam() != Target::scalar);
}

TEST(OwnFamilyChecks, InputsMayOverlapUpToTheLimitOnViews) {
  const Floats values(2);
  family::Checks checks(detail::kHost);
  for (std::size_t i = 0; i < family::Checks::kMaxViews; ++i) checks.input("x", View(values), 2);
  EXPECT_TRUE(checks.status().ok());
  checks.input("last", View(values), 2);
  EXPECT_EQ(checks.status().message(), "last: a call may have 16 views");
}

TEST(OwnFamilyChecks, TheFirstRefusalIsKept) {
  const Floats values(2);
  family::Checks checks(detail::kHost);
  checks.input("short", View(values), 3);
  checks.require(false, "later");
  EXPECT_EQ(checks.status().message(), "short: 3 elements are required, but it has 2");
}

}  // namespace
}  // namespace kernstamp
