// Known answers and refusals for pruning, skipping, output types and the other ways to give bags.
#include <functional>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

using Map = std::vector<std::int32_t>;
using Halves = std::vector<std::uint16_t>;
using Change = std::function<void(Args&)>;

class Serving : public LookupTest {
 protected:
  // The first column of each of `rows` output rows, or else the error.
  Result<Floats> run(const Lookup& lookup, std::size_t rows, const Change& change) const {
    Args args = place(lookup);
    args.out = rig().place(Floats(rows * kDim, kUnwritten));
    change(args);
    if (Status status = rig().run(plan_for({.dim = kDim, .mode = lookup.mode}), args);
        !status.ok()) {
      return status;
    }
    const Floats out = rig().fetch(args.out);
    Floats firsts;
    for (std::size_t row = 0; row < rows; ++row) firsts.push_back(out[row * kDim]);
    return firsts;
  }

  [[nodiscard]] std::string error(const Lookup& lookup, const Change& change) const {
    return run(lookup, 4, change).status().message();
  }

  [[nodiscard]] Change with_map(const Map& map) const {
    return [placed = rig().place(map)](Args& args) { args.pruning.map = placed; };
  }

  // Each value as a row of its own, which one bag then sums.
  [[nodiscard]] Halves narrowed(Output output, const Floats& values) const {
    return halves({.dim = std::ssize(values), .output = output}, values, {0});
  }

  // One bag of all the indices.
  [[nodiscard]] Halves halves(const Problem& problem, const Floats& table,
                              const Integers& indices) const {
    const Args args{.table = rig().place(table),
                    .indices = rig().place(indices),
                    .out16 = rig().place(Halves(problem.dim)),
                    .bag_size = std::ssize(indices)};
    rig().run(plan_for(problem), args).throw_if_error();
    return rig().fetch(args.out16);
  }
};

void as_is(Args& /*args*/) {}
void minus_one(Args& args) { args.pruning.minus_one = true; }

TEST_P(Serving, APrunedEntrySkipsItsWeightButCountsInAMean) {
  Lookup lookup{.indices = {0, -1, 2, -1}, .lengths = {3, 1}, .weights = {1, 10, 100, NAN}};
  EXPECT_EQ(*run(lookup, 2, minus_one), (Floats{901, 0}));
  lookup = {.mode = Mode::mean, .indices = {0, -1, 2, -1}, .lengths = {4}};
  EXPECT_EQ(*run(lookup, 1, minus_one), Floats{2.5});
  lookup.padding_index = 0;
  EXPECT_EQ(*run(lookup, 1, minus_one), Floats{3});
  lookup = {.mode = Mode::max, .indices = {3, -1, -1}, .lengths = {2, 1}};
  EXPECT_EQ(*run(lookup, 2, minus_one), (Floats{-3, 0}));
  EXPECT_EQ(error({.indices = {-1, -2}, .lengths = {2}}, minus_one),
            "bag 0, position 1: index -2 is outside the table's 4 rows");
}

TEST_P(Serving, APruningMap) {
  const Change map = with_map({2, -1, 0, 4, -2, 1});
  EXPECT_EQ(*run({.indices = {0, 1, 2, 5}, .lengths = {3, 1}}, 2, map), (Floats{10, 5}));
  EXPECT_EQ(*run({.indices = {0, 5}, .lengths = {2}, .padding_index = -1}, 1, map), Floats{9});
  EXPECT_EQ(error({.indices = {0, 3}, .lengths = {1, 1}}, map),
            "bag 1, position 1: the pruning map gives row 4, outside the table's 4 rows");
  EXPECT_EQ(error({.indices = {4}, .lengths = {1}}, map),
            "bag 0, position 0: the pruning map gives row -2, outside the table's 4 rows");
  EXPECT_EQ(error({.indices = {6}, .lengths = {1}}, map),
            "bag 0, position 0: index 6 is outside the pruning map's 6 entries");
  EXPECT_EQ(error({.indices = {0}, .lengths = {1}}, with_map({})),
            "bag 0, position 0: index 0 is outside the pruning map's 0 entries");
  EXPECT_EQ(error({.padding_index = 6}, map),
            "padding_index: 6 is outside the pruning map's 6 entries");
  EXPECT_EQ(*run({.rows = {}, .indices = {0}, .lengths = {1}}, 1, with_map({-1})), Floats{0});
}

TEST_P(Serving, AFaultLateInALongBagIsFound) {
  Lookup lookup{.indices = Integers(5000), .lengths = {1, 4999}, .padding_index = 1};
  lookup.indices[4321] = 4;
  EXPECT_EQ(error(lookup, as_is), "bag 1, position 4321: index 4 is outside the table's 4 rows");
}

TEST_P(Serving, BadIndicesAreSkippedAndCountedOnRequest) {
  const View<std::int64_t> skipped = rig().place(Integers{-1});
  const Change skip = [&](Args& args) {
    args.bad_index = BadIndex::skip;
    args.skipped = skipped;
  };
  const Lookup lookup{.mode = Mode::mean, .indices = {0, 4, 2, -1, INT64_MAX}, .lengths = {4, 1}};
  EXPECT_EQ(*run(lookup, 2, skip), (Floats{5, 0}));
  EXPECT_EQ(rig().fetch(skipped), Integers{3});
  EXPECT_EQ(*run({.indices = {1}, .lengths = {1}}, 1, skip), Floats{5});
  EXPECT_EQ(rig().fetch(skipped), Integers{0});
  // Neither bad offsets nor a bad map is an index.
  EXPECT_EQ(error({.indices = {9, 9}, .offsets = {0, 1}}, skip),
            "bag 0, position 1: the last offset is 1, but there are 2 indices; offsets end with "
            "that count");
  const auto both = [&](Args& args) {
    skip(args);
    with_map({7})(args);
  };
  EXPECT_EQ(error({.indices = {9, 0}, .lengths = {2}}, both),
            "bag 0, position 1: the pruning map gives row 7, outside the table's 4 rows");
}

TEST_P(Serving, MeanByWeight) {
  Lookup lookup{.mode = Mode::mean_by_weight, .indices = {0, 1, 0, 1}, .lengths = {2, 2, 0}};
  EXPECT_EQ(pool(lookup), (Floats{3, 3, 0}));
  lookup.weights = {3, 1, 2, -2};
  EXPECT_EQ(pool(lookup), (Floats{2, 0, 0}));
}

TEST_P(Serving, FixedSizeBagsAndUnpooledRows) {
  const auto pairs = [](Args& args) { args.bag_size = 2; };
  EXPECT_EQ(*run({.indices = {0, 1, 2, 3}}, 2, pairs), (Floats{6, 6}));
  EXPECT_EQ(*run({}, 0, pairs), Floats{});
  EXPECT_EQ(*run({.mode = Mode::unpooled, .indices = {3, 1, 0}, .padding_index = 1}, 3, as_is),
            (Floats{-3, 0, 1}));
  EXPECT_EQ(error({.indices = {0, 1, 2, 7}}, pairs),
            "bag 1, position 3: index 7 is outside the table's 4 rows");
  EXPECT_EQ(error({.indices = {0, 1, 2}}, pairs), "the 3 indices are not a multiple of 2");
  EXPECT_EQ(error({.indices = {0, 1}, .lengths = {2}}, pairs),
            "lengths: there can be none with a bag_size");
  EXPECT_EQ(error({}, [](Args& args) { args.bag_size = -1; }), "bag_size: -1 is negative");
  EXPECT_EQ(error({.mode = Mode::unpooled}, pairs),
            "bag_size: there can be none with mode 'unpooled'");
  EXPECT_EQ(error({.mode = Mode::unpooled, .indices = {0}, .weights = {1}}, as_is),
            "mode: 'unpooled' takes no weights");
}

TEST_P(Serving, SixteenBitOutputRoundsTiesToEven) {
  EXPECT_EQ(narrowed(Output::f16, {2049, 2051, 65519, 65520, -0x1p-25F, 0x3p-25F, -INFINITY}),
            (Halves{0x6800, 0x6802, 0x7BFF, 0x7C00, 0x8000, 0x0002, 0xFC00}));
  EXPECT_EQ(narrowed(Output::bf16, {257, 259, -257.01F, 0x1.FFp127F, INFINITY}),
            (Halves{0x4380, 0x4382, 0xC381, 0x7F80, 0x7F80}));
  // Its low bits would carry into the sign if it were rounded as a number.
  const auto nan = std::bit_cast<float>(0x7FFFFFFFU);
  EXPECT_GT(narrowed(Output::bf16, {nan}).at(0) & 0x7FFF, 0x7F80);
  EXPECT_GT(narrowed(Output::f16, {nan}).at(0) & 0x7FFF, 0x7C00);
}

TEST_P(Serving, AMeanIsDividedBeforeItIsRounded) {
  EXPECT_EQ(halves({.dim = 1, .mode = Mode::mean, .output = Output::f16}, {40000}, {0, 0}),
            Halves{0x78E2});
}

// The codes 0 and 1 under an infinite f16 scale decode to NaN and infinity.
TEST_P(Serving, AMaxSeesWhatAnInfiniteScaleDecodesTo) {
  const Bytes table = {0x00, 0x7C, 0, 0, 0, 1, 0x00, 0x3C, 0, 0, 2, 3};
  const Floats out = pool({Table::u8_scale_first, 2, Index::i64, Mode::max},
                          {.table = rig().place(table),
                           .indices = rig().place(Integers{1, 0, 1}),
                           .out = rig().place(Floats(2)),
                           .bag_size = 3});
  EXPECT_TRUE(std::isnan(out[0]));
  EXPECT_EQ(out[1], INFINITY);
}

TEST_P(Serving, Refusals) {
  const Lookup lookup{.indices = {0, 1}, .lengths = {1, 1}};
  const auto expect = [&](const char* message, const Change& change) {
    EXPECT_EQ(error(lookup, change), message);
  };
  const View<std::uint16_t> half = rig().place(Halves(1));
  const View<std::int64_t> two = rig().place(Integers(2));
  expect("out16: the plan is for Output::f32, which goes to out",
         [&](Args& args) { args.out16 = half; });
  expect("out_stride: it is 15, but a row has 16 columns",
         [](Args& args) { args.out_stride = 15; });
  expect("out: 65 elements are required, but it has 64", [](Args& args) { args.out_stride = 49; });
  expect("out_stride: the size of 18446744073709551615 items of 4 bytes overflows",
         [](Args& args) { args.out_stride = SIZE_MAX; });
  expect("bad_index: 2 is not a BadIndex",
         [](Args& args) { args.bad_index = static_cast<BadIndex>(2); });
  expect("skipped: it has 2 elements, and must have one", [&](Args& args) { args.skipped = two; });
  expect("skipped: it overlaps indices", [&](Args& args) {
    args.indices = two;
    args.skipped = two.slice(0, 1);
  });
  expect("out: it overlaps pruning.map", [](Args& args) {
    args.pruning.map =
        kernstamp::detail::ViewAccess::make(reinterpret_cast<std::int32_t*>(args.out.data()), 1,
                                            kernstamp::detail::extent(args.out).place);
  });
  expect("threads.count: it is 0, but must be from 1 to 1024",
         [](Args& args) { args.threads = {0}; });
  expect("threads.share: it is 2, but must be from 0 to 1",
         [](Args& args) { args.threads = {2, 2}; });
  EXPECT_EQ(rig().run(plan_for({.dim = kDim, .output = Output::bf16}), place(lookup)).message(),
            "out: the plan is for a 16-bit Output, which goes to out16");
}

INSTANTIATE_TEST_SUITE_P(, Serving, testing::ValuesIn(tested_targets()), Serving::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
