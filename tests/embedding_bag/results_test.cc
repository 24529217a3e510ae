// Known answers, many of them to inputs that broke other libraries.
#include <sys/mman.h>

#include <numeric>
#include <random>
#include <thread>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

class Results : public LookupTest {};

TEST_P(Results, EachMode) {
  Lookup lookup{.indices = {0, 1, 2, 3, 3}, .offsets = {0, 3, 5}};
  EXPECT_EQ(pool(lookup), (Floats{15, -6}));
  lookup.mode = Mode::mean;
  EXPECT_EQ(pool(lookup), (Floats{5, -3}));
  lookup.mode = Mode::max;
  EXPECT_EQ(pool(lookup), (Floats{9, -3}));
}

TEST_P(Results, NothingToPoolGivesZeros) {
  for (const Mode mode : kModes) {
    EXPECT_EQ(pool({.mode = mode}), Floats{});
    EXPECT_EQ(pool({.mode = mode, .offsets = {0}}), Floats{});
    EXPECT_EQ(pool({.mode = mode, .offsets = {0, 0, 0}}), (Floats{0, 0}));
    EXPECT_EQ(pool({.mode = mode, .rows = {}, .lengths = {0}}), Floats{0});
    EXPECT_EQ(pool({.mode = mode, .indices = {3}, .lengths = {0, 1, 0}}), (Floats{0, -3, 0}));
    EXPECT_EQ(pool({.mode = mode, .indices = {1, 1}, .lengths = {2}, .padding_index = 1}),
              Floats{0});
  }
}

TEST_P(Results, PaddingSkipsItsRowItsWeightAndItsCount) {
  Lookup lookup{.rows = {1, NAN, 9},
                .indices = {0, 1, 2},
                .lengths = {3},
                .weights = {1, NAN, 100},
                .padding_index = 1};
  EXPECT_EQ(pool(lookup), Floats{901});
  lookup.mode = Mode::mean;
  lookup.padding_index = -2;
  EXPECT_EQ(pool(lookup), Floats{450.5F});
}

TEST_P(Results, WeightedMeanDividesByTheCount) {
  EXPECT_EQ(pool({.mode = Mode::mean, .indices = {0, 1}, .lengths = {2}, .weights = {3, 1}}),
            Floats{4});
}

TEST_P(Results, PositionalWeightsRestartWithEachBag) {
  EXPECT_EQ(pool({.indices = {0, 1, 2}, .lengths = {2, 1}, .positional_weights = {10, 100, 7}}),
            (Floats{510, 90}));
}

TEST_P(Results, NanWinsAMaxFromAnyPlace) {
  const Floats out = pool({.mode = Mode::max,
                           .rows = {NAN, 1, 2, -INFINITY},
                           .indices = {0, 1, 2, 1, 0, 2, 1, 2, 0, 3},
                           .lengths = {3, 3, 3, 1}});
  EXPECT_TRUE(std::isnan(out.at(0)) && std::isnan(out.at(1)) && std::isnan(out.at(2)));
  EXPECT_EQ(out.at(3), -INFINITY);
}

TEST_P(Results, InfinityAndSubnormalsSurviveASum) {
  EXPECT_EQ(pool({.rows = {INFINITY, 1, 0x1p-149F}, .indices = {0, 1, 2, 2}, .lengths = {2, 2}}),
            (Floats{INFINITY, 0x1p-148F}));
}

TEST_P(Results, SomeColumnsOfAWiderTable) {
  Floats table(12);
  std::iota(table.begin(), table.end(), 0.0F);
  const Args args{.table = rig().place(table),
                  .row_stride_bytes = 4 * sizeof(float),
                  .indices = rig().place(Integers{0, 1, 2}),
                  .offsets = rig().place(Integers{0, 2, 3}),
                  .out = rig().place(Floats(6))};
  EXPECT_EQ(pool({.dim = 3, .mode = Mode::mean}, args), (Floats{2, 3, 4, 8, 9, 10}));
}

TEST_P(Results, HalvesAreSummedAsFloats) {
  const Args args{.table = rig().place(packed(Table::f16, 1, {40000, 40000})),
                  .indices = rig().place(Integers{0, 1}),
                  .lengths = rig().place(Integers{2}),
                  .out = rig().place(Floats(1))};
  EXPECT_EQ(pool({.table = Table::f16, .dim = 1, .mode = Mode::mean}, args), Floats{40000});
}

TEST_P(Results, AFusedRowWithAnUnalignedScale) {
  const Args args{.table = rig().place(packed(Table::u8_rowwise, 3, {0, 0, 0, 10, 110, 265})),
                  .indices = rig().place(Integers{1}),
                  .lengths = rig().place(Integers{1}),
                  .out = rig().place(Floats(3))};
  EXPECT_EQ(pool({.table = Table::u8_rowwise, .dim = 3}, args), (Floats{10, 110, 265}));
}

TEST_P(Results, ManyBagsAndOneLongOne) {
  std::mt19937 random(1);
  Lookup lookup;
  Floats expected;
  for (int bag = 0; bag < 70'001; ++bag) {
    lookup.lengths.push_back(bag == 66'000 ? 50'000 : static_cast<int>(random() % 3));
    expected.push_back(0);
    for (std::int64_t j = 0; j < lookup.lengths.back(); ++j) {
      lookup.indices.push_back(static_cast<std::int64_t>(random() % 4));
      expected.back() += lookup.rows[lookup.indices.back()];
    }
  }
  EXPECT_TRUE(pool(lookup) == expected);
}

// Enough for each thread block that sums lengths to take several steps.
TEST_P(Results, HugeNumberOfLengths) {
  const std::vector<std::int32_t> lengths(2'500'001, 1);
  Integers indices(lengths.size());
  Floats expected;
  for (std::size_t i = 0; i < indices.size(); ++i)
    expected.push_back(static_cast<float>(indices[i] = static_cast<std::int64_t>(i % 3)));
  const Args args{.table = rig().place(Floats{0, 1, 2}),
                  .indices = rig().place(indices),
                  .lengths = rig().place(lengths),
                  .out = rig().place(Floats(lengths.size()))};
  EXPECT_TRUE(pool({.dim = 1}, args) == expected);
}

// 32-bit indices into more than 2^31 elements and 4 GiB. Only the last row is ever touched.
TEST_P(Results, HugeTable) {
  constexpr std::int32_t kRows = (1 << 27) + 3;
  constexpr std::size_t kBytes = kRows * kDim * sizeof(float);
  const Floats last = spread({42}, kDim);
  const Bytes last_bytes = packed(Table::f32, kDim, last);
  std::shared_ptr<void> memory;
  View<std::uint8_t> table;
  if (const cuda::Stream* stream = rig().stream()) {
    using Buffer = cuda::Buffer<std::uint8_t>;
    const auto buffer = std::make_shared<Buffer>(Buffer::allocate(*stream, kBytes).value());
    memory = buffer;
    table = buffer->view();
    KERNSTAMP_ASSERT_OK(stream->copy(last_bytes, table.slice(kBytes - sizeof(float) * kDim)));
  } else {
    void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(pages, MAP_FAILED);
    memory.reset(pages, [](void* start) { munmap(start, kBytes); });
    table = {static_cast<std::uint8_t*>(pages), kBytes};
    KERNSTAMP_ASSERT_OK(
        quantize(Table::f32, kDim, last, table.slice(kBytes - sizeof(float) * kDim)));
  }
  const Args args{.table = table,
                  .indices = rig().place(std::vector{kRows - 1}),
                  .lengths = rig().place(Integers{1}),
                  .out = rig().place(Floats(kDim))};
  EXPECT_EQ(pool({.dim = kDim, .index = Index::i32}, args), last);
}

TEST_P(Results, APlanIsSharedBetweenThreads) {
  const Plan shared = plan_for({.dim = 1});
  std::array<std::jthread, 4> threads;
  for (std::size_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([&, value = static_cast<float>(t)] {
      kernstamp::detail::Rig own(rig().context());
      const Args args{.table = own.place(Floats{value}),
                      .indices = own.place(Integers(100)),
                      .lengths = own.place(Integers{100}),
                      .out = own.place(Floats(1))};
      for (int i = 0; i < 20; ++i) KERNSTAMP_ASSERT_OK(own.run(shared, args));
      EXPECT_EQ(own.fetch(args.out), Floats{100 * value});
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Results, kernstamp::detail::all_targets(), Results::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
