// What a family gets from declaring its operations, on the CPU, a GPU, and emulated warps.
#include <cmath>
#include <numeric>
#include <vector>

#include "blend/family.h"
#include "blend_kernels.h"
#include "kernstamp/detail/testing/rig.h"

#ifdef KERNSTAMP_EMULATED
#include "cuda/model.h"
#endif

namespace kernstamp {
namespace {

using Blend = BlendFamily;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using Words = std::vector<std::uint64_t>;

constexpr std::uint64_t kSeed = UINT64_MAX - 1;

// The parameter is "reference", or the target of the kernels.
class Declared : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
#ifdef KERNSTAMP_EMULATED
    rig_ = std::make_unique<detail::Rig>(model_.open());
#else
    rig_ = detail::Rig::open(GetParam() == "cuda" ? Target::cuda : Target::scalar);
#endif
    if (rig_ && GetParam() != "reference") packs::register_blend(rig_->context()).throw_if_error();
  }

  [[nodiscard]] detail::Rig& rig() const { return *rig_; }
  [[nodiscard]] Result<family::Plan<Blend>> plan(const Blend::Problem& problem) const {
    return family::plan<Blend>(rig().context(), problem);
  }

  template <class T>
  void check_mirror(const char* type, std::size_t dim) {
    std::vector<T> x(6 * dim);
    std::iota(x.begin(), x.end(), T{0});
    const View<T> y = rig().place(std::vector<T>(x.size()));
    const View<double> totals = rig().place(Doubles(6));
    KERNSTAMP_ASSERT_OK(rig().run(
        *plan({type, kSeed, dim}),
        Blend::Mirror{.x = rig().place(x), .alpha = 2, .y = y, .totals = totals, .rows = 3}));
    std::vector<T> expected;
    expected.reserve(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      expected.push_back(2 * x[i / dim * dim + dim - 1 - i % dim] + static_cast<T>(i % dim % 8) -
                         1);
    }
    EXPECT_EQ(rig().fetch(y), expected);
    EXPECT_EQ(rig().fetch(totals)[5], std::accumulate(x.end() - dim, x.end(), 0.0));
  }

  // This is a sound call for dim 2.
  Blend::Mirror mirror(const Floats& x = Floats(8, 1)) {
    return {.x = rig().place(x),
            .alpha = 1,
            .y = rig().place(Floats(8)),
            .totals = rig().place(Doubles(4)),
            .rows = 2};
  }

 private:
#ifdef KERNSTAMP_EMULATED
  detail::Model model_;
#endif
  std::unique_ptr<detail::Rig> rig_;
};

#ifdef KERNSTAMP_EMULATED
INSTANTIATE_TEST_SUITE_P(Emulated, Declared, testing::Values("cuda"));
#else
INSTANTIATE_TEST_SUITE_P(, Declared, testing::Values("reference", "scalar", "cuda"),
                         [](const auto& info) { return info.param; });
#endif

// Each kernel has inline helpers of the same names as the others', with other constants.
TEST_P(Declared, EachKernelHasItsOwnTypeStateAndHelpers) {
  check_mirror<float>("f32", 5);
  check_mirror<float>("f32", 37);
  check_mirror<double>("f64", 5);
}

TEST_P(Declared, ARowMayPassTheDefaultSharedMemoryAndTheHostsBlock) {
  check_mirror<double>("f64", 7000);
}

TEST_P(Declared, AxesHave64Bits) {
  const family::Plan<Blend> exact = *plan({"f32", kSeed, 5});
  EXPECT_EQ(exact.kernel().find(".s18446744073709551614.") != std::string::npos,
            GetParam() != "reference");
  const View<std::uint64_t> words = rig().place(Words(4));
  KERNSTAMP_ASSERT_OK(rig().run(exact, Blend::CountUp{words}));
  EXPECT_EQ(rig().fetch(words), (Words{kSeed, kSeed - 2, kSeed - 4, kSeed - 6}));
  KERNSTAMP_ASSERT_OK(rig().run(*plan({"f32", 8, 5}), Blend::CountUp{.words = words, .count = 1}));
  KERNSTAMP_ASSERT_OK(rig().run(exact, Blend::Halve{words.slice(0, 2)}));
  EXPECT_EQ(rig().fetch(words), (Words{4, 3, kSeed - 4, kSeed - 6}));
  KERNSTAMP_ASSERT_OK(rig().run(exact, Blend::Halve{}));
}

TEST_P(Declared, AProblemIsRefusedWithItsCause) {
  EXPECT_EQ(plan({"f16", 0, 1}).status().message(),
            "type: it is 'f16', but must be one of f32, f64");
  EXPECT_EQ(plan({"f32", 0, 0}).status().message(), "dim: it is 0, but must be at least 1");
  EXPECT_EQ(plan({"f32", 13, 1}).status().message(), "13 is unlucky");
  EXPECT_EQ(plan({"f32", 14, 1}).status().message(), "setup: it threw");
}

TEST_P(Declared, TheFaultWithTheLowestPositionIsReportedOnce) {
  const family::Plan<Blend> made = *plan({.dim = 2});
  Words words(200, 2);
  words[77] = UINT64_MAX;
  words[78] = words[199] = 1;
  const Status odd = rig().run(made, Blend::Halve{rig().place(words)});
  EXPECT_EQ(odd.message(), "words: word 77 is 18446744073709551615, which is \"odd\"");
  EXPECT_EQ(odd.argument(), "words");
  KERNSTAMP_ASSERT_OK(rig().run(made, mirror()));

  const Blend::Mirror bad = mirror({0, 0, 0, 0, 0, NAN, INFINITY, 0});
  if (rig().stream() != nullptr) KERNSTAMP_ASSERT_OK(made.run(bad, *rig().stream()));
  const Status found = rig().stream() != nullptr ? rig().stream()->synchronize() : made.run(bad);
  EXPECT_EQ(found.message(), "x: element 5, in row 2, is not finite");
}

TEST_P(Declared, ArgumentsAreCheckedFromTheirShapes) {
  const family::Plan<Blend> made = *plan({.dim = 2});
  const auto refusal = [&](const auto& change) {
    Blend::Mirror args = mirror();
    change(args);
    return rig().run(made, args).message();
  };
  const View<float> floats = rig().place(Floats(8));
  EXPECT_EQ(refusal([](auto& args) { args.rows.reset(); }), "rows: it must be given");
  EXPECT_EQ(refusal([](auto& args) { args.alpha.reset(); }), "alpha: it must be given");
  EXPECT_EQ(refusal([](auto& args) { args.rows = 3; }),
            "x: its 8 elements are not a multiple of 6");
  EXPECT_EQ(refusal([](auto& args) { args.batch = 3; }),
            "x: 12 elements are required, but it has 8");
  EXPECT_TRUE(refusal([](auto& args) { args.batch = SIZE_MAX / 2 + 1; }).ends_with("overflows"));
  EXPECT_EQ(refusal([&](auto& args) { args.y = floats.slice(1); }),
            "y: 8 elements are required, but it has 7");
  EXPECT_EQ(refusal([&](auto& args) { args.x = floats, args.y = floats; }), "y: it overlaps x");
  EXPECT_EQ(refusal([&](auto& args) { args.x = rig().place(std::vector<int>(8)); }),
            "x: the plan needs float32");
}

TEST_P(Declared, TheCallerMayGiveTheWorkspace) {
  const family::Plan<Blend> made = *plan({.dim = 2});
  Blend::Mirror args = mirror();
  const std::size_t bytes = *made.workspace_bytes(args);
  EXPECT_GE(bytes, sizeof(float) * 4 * 5);
  EXPECT_EQ(*made.workspace_bytes(Blend::Halve{}), 0U);
  args.workspace = rig().place(std::vector<std::byte>(bytes));
  KERNSTAMP_ASSERT_OK(rig().run(made, args));
  EXPECT_EQ(rig().fetch(args.workspace) != std::vector<std::byte>(bytes),
            GetParam() != "reference");
  args.workspace = args.workspace.slice(1);
  EXPECT_EQ(rig().run(made, args).number("required"), bytes);
}

TEST_P(Declared, StateIsUploadedOnceAndFreedWithTheLastCopy) {
  if (rig().stream() == nullptr) GTEST_SKIP() << "only a GPU counts its memory";
  const auto held = [&] { return cuda::memory_use(rig().context())->current_bytes; };
  const std::size_t before = held();
  std::vector<family::Plan<Blend>> copies(2, *plan({.dim = 1000}));
  EXPECT_EQ(held() - before, 1000 * sizeof(float));
  copies[0] = *copies[1].with({.typical = {.batch = 7}});
  EXPECT_EQ(held() - before, 1000 * sizeof(float));
  copies.pop_back();
  EXPECT_EQ(held() - before, 1000 * sizeof(float));
  copies.pop_back();
  EXPECT_EQ(held(), before);
}

}  // namespace
}  // namespace kernstamp
