// Fills as a user calls them, on every target. The tester tries each kernel at every alignment.
#include <sys/mman.h>

#include <complex>
#include <cstring>

#include "cuda/support.h"
#include "heap.h"
#include "kernstamp/fill.h"

namespace kernstamp::detail {
namespace {

using fill::Args;
using fill::Pitched;
using fill::Sequence;
using Ints = std::vector<int>;

class Fill : public OnEachTarget {
 protected:
  template <class T>
  [[nodiscard]] fill::Plan<T> plan() const {
    fill::register_kernels(rig().context()).throw_if_error();
    return fill::plan<T>(rig().context()).value();
  }

  template <class Work = Args<int>>
  Status run(const Work& work) const {
    return rig().run(plan<int>(), work);
  }
};

INSTANTIATE_TEST_SUITE_P(, Fill, all_targets(), OnEachTarget::name);

TEST_P(Fill, PlansTheKernelOfItsTargetAndWidth) {
  EXPECT_EQ(plan<float>().choice(), Choice::specialised);
  EXPECT_EQ(plan<float>().target(), GetParam());
  EXPECT_TRUE(is(fill::plan<double>(rig().context(), {plan<float>().kernel()}).status(),
                 Code::invalid_argument, "bits = 32"));
}

TEST_P(Fill, EachFormWritesWhatItNames) {
  const View<int> out = rig().place(Ints(7));
  KERNSTAMP_ASSERT_OK(run({.out = out, .value = -1}));
  KERNSTAMP_ASSERT_OK(run({.out = out, .value = 2, .count = 3}));
  EXPECT_EQ(rig().fetch(out), (Ints{2, 2, 2, -1, -1, -1, -1}));
  KERNSTAMP_ASSERT_OK(run(Sequence<int>{out}));
  KERNSTAMP_ASSERT_OK(run(Sequence<int>{.out = out, .first = 10, .count = 2}));
  EXPECT_EQ(rig().fetch(out), (Ints{10, 11, 2, 3, 4, 5, 6}));
  KERNSTAMP_ASSERT_OK(
      run(Pitched<int>{.out = out, .value = 9, .rows = 2, .columns = 3, .pitch = 4}));
  EXPECT_EQ(rig().fetch(out), (Ints{9, 9, 9, 3, 9, 9, 9}));
  const Args<int> ranges[] = {{out.slice(5), 1}, {}, {out, 2, 1}};
  KERNSTAMP_ASSERT_OK(run(ranges));
  EXPECT_EQ(rig().fetch(out), (Ints{2, 9, 9, 3, 9, 1, 1}));
}

TEST_P(Fill, AStructNeedsOnlyItsOwnAlignment) {
  using Complex = std::complex<double>;
  const View<double> parts = rig().place(std::vector<double>(5), Rig::Guard::before);
  const View<Complex> out =
      ViewAccess::make(reinterpret_cast<Complex*>(parts.data() + 1), 2, extent(parts).place);
  KERNSTAMP_ASSERT_OK(rig().run(plan<Complex>(), Args<Complex>{out, {1.5, -2}}));
  EXPECT_EQ(rig().fetch(parts), (std::vector<double>{0, 1.5, -2, 1.5, -2}));
}

TEST_P(Fill, ARefusedCallWritesNothing) {
  const View<int> out = rig().place(Ints(8, 5));
  const auto expect_too_small = [](const Status& status, int required) {
    EXPECT_TRUE(is(status, Code::output_too_small));
    EXPECT_EQ(status.number("required"), required);
    EXPECT_EQ(status.number("have"), 8);
  };
  expect_too_small(run({out, 1, 9}), 9);
  expect_too_small(run(Sequence<int>{out, 0, 10}), 10);
  expect_too_small(run(Pitched<int>{out, 1, 3, 3, 4}), 11);

  constexpr std::size_t kWraps = (std::size_t{1} << 62) + 1;  // to one element's bytes
  for (const Status& status :
       {run({out, 1, kWraps}), run({out, 1, SIZE_MAX}), run(Sequence<int>{out, 0, kWraps}),
        run(Pitched<int>{out, 1, kWraps, 1, 4}), run(Pitched<int>{out, 1, kWraps, 1, 1}),
        run(Pitched<int>{out, 1, SIZE_MAX, 1, 1}), run(Pitched<int>{out, 1, 0, 1, kWraps})}) {
    EXPECT_TRUE(is(status, Code::length_too_large, "overflows"));
  }
  EXPECT_TRUE(is(run(Pitched<int>{out, 1, 2, 3, 2}), Code::invalid_argument, "pitch is 2"));
  EXPECT_EQ(rig().fetch(out), Ints(8, 5));
}

TEST_P(Fill, OneBadRangeRefusesTheWholeList) {
  const View<int> out = rig().place(Ints(8, 5));
  const Place place = extent(out).place;
  int* const askew = reinterpret_cast<int*>(reinterpret_cast<char*>(out.data()) + 2);
  struct Case {
    Args<int> range;
    Code code;
    const char* words;
  };
  for (const auto& [range, code, words] : {
           Case{{out, 1, 9}, Code::output_too_small, "9 elements are required, but it has 8"},
           Case{{out, 1, SIZE_MAX}, Code::length_too_large, "overflows"},
           Case{{ViewAccess::make(askew, 1, place)}, Code::invalid_argument, "not aligned to 4"},
           Case{{ViewAccess::make<int>(nullptr, 1, place)}, Code::invalid_argument, "null"},
       }) {
    EXPECT_TRUE(is(run(range), code, words));
    std::vector<Args<int>> ranges(3000, {out, 1});  // more than one launch takes
    ranges.back() = range;
    const Status status = run(ranges);
    EXPECT_TRUE(is(status, code, words));
    EXPECT_EQ(status.number("range"), 2999);
  }
  EXPECT_EQ(rig().fetch(out), Ints(8, 5));
}

TEST_P(Fill, ASequenceStopsAtItsTypesLargestValue) {
  const View<std::int8_t> bytes = rig().place(std::vector<std::int8_t>(129, -1));
  const Status refused = rig().run(plan<std::int8_t>(), Sequence<std::int8_t>{bytes});
  EXPECT_TRUE(is(refused, Code::length_too_large));
  EXPECT_EQ(refused.number("limit"), 127);
  EXPECT_EQ(rig().fetch(bytes)[0], -1);
  KERNSTAMP_ASSERT_OK(rig().run(plan<std::int8_t>(), Sequence<std::int8_t>{bytes, 0, 128}));
  EXPECT_EQ(rig().fetch(bytes.slice(126)), (std::vector<std::int8_t>{126, 127, -1}));

  const View<int> ints = rig().place(Ints(2));
  EXPECT_TRUE(is(run(Sequence<int>{ints, INT32_MAX}), Code::length_too_large));
  EXPECT_TRUE(is(run(Sequence<int>{ints, UINT64_MAX}), Code::length_too_large));
}

TEST_P(Fill, ZeroLengthsSucceedAndWriteNothing) {
  const View<int> out = rig().place(Ints(2, 5));
  for (const Status& status :
       {run({}), run({out, 1, 0}), run(Sequence<int>{}), run(Pitched<int>{}),
        run(Pitched<int>{out, 1, 0, 4, 9}), run(Pitched<int>{out, 1, SIZE_MAX, 0, 9}),
        run(std::vector<Args<int>>()), run(std::vector<Args<int>>(50, {out, 1, 0}))}) {
    EXPECT_TRUE(is(status, Code::ok));
  }
  EXPECT_EQ(rig().fetch(out), Ints(2, 5));
}

TEST_P(Fill, RunLeavesTheHeapAlone) {
  const fill::Plan<int> ints = plan<int>();
  const View<int> out = rig().place(Ints(4096));
  const std::vector<Args<int>> ranges(2000, {out, 1, 4});
  const std::size_t before = heap_allocations();
  ASSERT_GT(before, 0U);
  const bool as_expected =
      rig().run(ints, Args<int>{out, 1}).ok() && rig().run(ints, Sequence<int>{out}).ok() &&
      rig().run(ints, Pitched<int>{out, 1, 9, 9, 10}).ok() && rig().run(ints, ranges).ok() &&
      !rig().run(ints, Args<int>{out, 1, 5000}).ok();
  EXPECT_EQ(heap_allocations(), before);
  EXPECT_TRUE(as_expected);
}

TEST_P(Fill, SixteenThreadsShareAPlan) {
  constexpr std::size_t kShare = 1001;
  const fill::Plan<int> shared = plan<int>();
  const View<int> out = rig().place(Ints(16 * kShare));
  Ints expected;
  std::vector<std::jthread> threads;
  for (int id = 0; id < 16; ++id) {
    expected.insert(expected.end(), kShare, 20 * id);
    threads.emplace_back([&, id] {
      const Rig own(rig().context());
      for (int round = 1; round <= 20; ++round) {
        KERNSTAMP_ASSERT_OK(own.run(shared, Args<int>{out.slice(id * kShare, kShare), round * id}));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(rig().fetch(out), expected);
}

// Past 2^32 elements as well as bytes.
TEST_P(Fill, HugeRangesDoNotWrap) {
  constexpr std::size_t k4GiB = std::size_t{1} << 32;
  constexpr std::size_t kBytes = k4GiB + 4096;
  using Bytes = std::vector<std::uint8_t>;
  std::optional<cuda::Buffer<std::uint8_t>> device;
  std::shared_ptr<void> host;
  View<std::uint8_t> out;
  if (rig().stream() != nullptr) {
    device = cuda::Buffer<std::uint8_t>::allocate(*rig().stream(), kBytes).value();
    out = device->view();
  } else {
    // One 16 MiB piece mapped again and again, and a last page of its own: the host needs no 4 GiB.
    constexpr std::size_t kPiece = std::size_t{1} << 24;
    const int flags = MAP_ANONYMOUS | MAP_SHARED | MAP_NORESERVE;
    auto* start =
        static_cast<std::uint8_t*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, flags, -1, 0));
    ASSERT_NE(start, MAP_FAILED);
    host.reset(start, [](void* memory) { munmap(memory, kBytes); });
    for (std::size_t at = kPiece; at < k4GiB; at += kPiece) {
      ASSERT_EQ(mremap(start, 0, kPiece, MREMAP_MAYMOVE | MREMAP_FIXED, start + at), start + at);
    }
    out = {start, kBytes};
  }
  const fill::Plan<std::uint8_t> bytes = plan<std::uint8_t>();
  const auto around_4_gib = [&] { return rig().fetch(out.slice(k4GiB - 2, 6)); };
  KERNSTAMP_ASSERT_OK(rig().run(bytes, Args<std::uint8_t>{out.slice(k4GiB - 2), 0}));
  KERNSTAMP_ASSERT_OK(rig().run(bytes, Args<std::uint8_t>{out, 1, k4GiB + 3}));
  EXPECT_EQ(around_4_gib(), (Bytes{1, 1, 1, 1, 1, 0}));
  const Args<std::uint8_t> halves[] = {{out, 5, k4GiB / 2},
                                       {out.slice(k4GiB / 2), 6, k4GiB / 2 + 2}};
  KERNSTAMP_ASSERT_OK(rig().run(bytes, halves));
  EXPECT_EQ(around_4_gib(), (Bytes{6, 6, 6, 6, 1, 0}));
  const Args<std::uint8_t> ranges[] = {{out, 2, k4GiB + 1}, {out.slice(k4GiB + 2, 1), 3}};
  KERNSTAMP_ASSERT_OK(rig().run(bytes, ranges));
  EXPECT_EQ(around_4_gib(), (Bytes{2, 2, 2, 6, 3, 0}));
  KERNSTAMP_ASSERT_OK(rig().run(bytes, Pitched<std::uint8_t>{out, 4, 65537, 2, 65536}));
  EXPECT_EQ(around_4_gib(), (Bytes{2, 2, 4, 4, 3, 0}));
  const View<std::uint32_t> words =
      ViewAccess::make(reinterpret_cast<std::uint32_t*>(out.data()), kBytes / 4, extent(out).place);
  KERNSTAMP_ASSERT_OK(rig().run(plan<std::uint32_t>(), Sequence<std::uint32_t>{words, 1}));
  EXPECT_EQ(around_4_gib(), (Bytes{0, 0x40, 1, 0, 0, 0x40}));
}

TEST(FillOnTheCpu, TheReferenceServesWithoutKernels) {
  const fill::Plan<short> plan = fill::plan<short>(Context()).value();
  EXPECT_EQ(plan.choice(), Choice::reference);
  std::vector<short> out(6);
  KERNSTAMP_ASSERT_OK(plan.run(Sequence<short>{out, 254}));
  KERNSTAMP_ASSERT_OK(plan.run(Pitched<short>{out, -300, 2, 2, 3}));
  KERNSTAMP_ASSERT_OK(plan.run({.out = out, .value = 7, .count = 1}));
  EXPECT_EQ(out, (std::vector<short>{7, -300, 256, -300, -300, 259}));
}

// Only some cores ask for them, so this calls the kernel as such a core would.
TEST_P(Fill, StringStoresWriteTheSameBytes) {
  if (GetParam() == Target::cuda) GTEST_SKIP() << "only a CPU has string stores";
  using fill::detail::StringStores;
  fill::register_kernels(rig().context()).throw_if_error();
  const fill::detail::Bits values[] = {{0x5A, 0},
                                       {0x01020304, 0},
                                       {0x0102030405060708, 9},
                                       {0x0102030405060708, 0x0102030405060708}};
  const std::size_t widths[] = {1, 4, 16, 16};
  for (std::size_t i = 0; i < std::size(values); ++i) {
    const auto& entry = *static_cast<const fill::detail::CpuEntry*>(
        fill::detail::choose(rig().context(), widths[i], {})->entry);
    for (const std::size_t start : {0, 1, 7, 13, 33, 63}) {
      const bool distant = start % 3 == 1;
      const std::size_t bytes = (distant ? 1 << 20 : 32768) + start * 16;
      std::vector<std::uint8_t> got(bytes + 128, 0xEE), expected = got;
      for (std::size_t at = 0; at < bytes; at += widths[i]) {
        std::memcpy(&expected[start + at], &values[i], widths[i]);
      }
      entry.range(&got[start], bytes, values[i], widths[i],
                  distant ? StringStores::past_second_level : StringStores::always);
      EXPECT_TRUE(got == expected) << "value " << i << ", from " << start;
    }
  }
}

TEST(FillOnTheCpu, AListMayNotOverwriteItself) {
  Args<char> ranges[2];
  ranges[0] = {{reinterpret_cast<char*>(&ranges[1]), sizeof(ranges[1])}, 'x'};
  EXPECT_TRUE(
      is(fill::plan<char>(Context())->run(ranges), Code::invalid_argument, "overlaps the list"));
  EXPECT_EQ(ranges[1].out.data(), nullptr);
}

}  // namespace
}  // namespace kernstamp::detail
