// Refusals, sizes, workspaces and streams.
#include <numeric>
#include <string>

#include "heap.h"
#include "lwe/fixture.h"

namespace kernstamp::lwe::testing {
namespace {

using core::is;
using Indices = std::vector<std::int64_t>;

constexpr Code kInvalid = Code::invalid_argument;
constexpr Problem kSmall = {4, 2, 4, 4};

class Arguments : public OnTarget {
 protected:
  Status planning(const Problem& problem) { return plan(rig().context(), problem).status(); }
  Harness small() { return {rig(), kSmall, draws_.words(key_words(kSmall))}; }
  View<std::uint64_t> words(std::size_t count) { return rig().place(draws_.words(count)); }

  Draws draws_{5};
};

TEST_P(Arguments, IllegalProblemsAreRefusedByName) {
  EXPECT_TRUE(is(planning({8, 8, 2, 16, 32, 32}), kInvalid, "16 levels of 2 bits"));
  EXPECT_TRUE(is(planning({8, 8, 15, 3, 32, 32}), kInvalid, "more than the 31 allowed"));
  EXPECT_TRUE(is(planning({8, 8, 11, 3, 64, 32}), kInvalid, "more than the 32 allowed"));
  EXPECT_TRUE(is(planning({8, 8, 64, 1}), kInvalid, "more than the 63 allowed"));
  EXPECT_TRUE(is(planning({8, 8, 1 << 16, 1 << 16}), kInvalid, "more than the 63 allowed"));
  EXPECT_TRUE(is(planning({8, 8, 0, 4}), kInvalid, "base_log: it is 0"));
  EXPECT_TRUE(is(planning({8, 8, 4, -1}), kInvalid, "levels: it is -1"));
  EXPECT_TRUE(is(planning({8, 8, 4, 4, 32, 64}), kInvalid, "output_bits"));
  EXPECT_TRUE(is(planning({8, 8, 4, 4, 16, 16}), kInvalid, "input_bits"));
  EXPECT_TRUE(is(planning({}), kInvalid, "input_dimension: it is 0"));
  EXPECT_TRUE(is(planning({8, 0, 4, 4}), kInvalid, "output_dimension: it is 0"));
  EXPECT_TRUE(is(planning({8, SIZE_MAX, 4, 4}), Code::length_too_large, "output_dimension"));
  EXPECT_TRUE(is(parameters("defualt").status(), Code::not_found, "default_2_2, ks32_2_2"));
}

TEST_P(Arguments, WrongLengthsWidthsAndOverlapsChangeNothing) {
  const Harness harness = small();
  const KeyView key = harness.key();
  const auto in = words(15);
  const auto all = words(30);
  const auto out = all.slice(0, 9);
  const auto list = words(7);
  const auto narrow = rig().place(std::vector<std::uint32_t>(15));
  const auto two = rig().place(Indices{0, 1});
  const Values before = rig().fetch(all);
  const auto run = [&](const auto& work) { return rig().run(harness.plan(), work); };

  EXPECT_TRUE(is(run(Keyswitch{in.slice(1), key, out}), kInvalid, "in: its 14 words"));
  EXPECT_TRUE(is(run(Keyswitch{in, key, out.slice(3)}), Code::output_too_small, "must hold 3"));
  EXPECT_TRUE(is(run(Keyswitch{in, key, all}), kInvalid, "out: it holds 10"));
  EXPECT_TRUE(is(run(Keyswitch{narrow, key, out}), kInvalid, "in: its words have 32 bits"));
  EXPECT_TRUE(is(run(Keyswitch{in, {}, out}), kInvalid, "key: "));
  EXPECT_TRUE(is(run(Keyswitch{in, in, out}), kInvalid, "key: "));
  EXPECT_TRUE(is(run(Keyswitch{in, key, out, {}, two}), kInvalid, "out_index: it has 2 entries"));
  EXPECT_TRUE(is(run(Keyswitch{all.slice(8, 15), key, out}), kInvalid, "out: it overlaps"));
  EXPECT_TRUE(
      is(run(Rerandomize{out, list.slice(1), key}), kInvalid, "has 7 words, but this has 6"));
  EXPECT_TRUE(is(run(Rerandomize{out, all.slice(8, 7), key}), kInvalid, "it overlaps zeros"));
  EXPECT_TRUE(is(run(Rerandomize{out, list, key, 1}), kInvalid, "pass the list's 3"));
  EXPECT_TRUE(is(run(Rerandomize{out, list, key, SIZE_MAX}), kInvalid, "first: "));
  EXPECT_TRUE(is(run(Rerandomize{out, list.slice(3), key, 0}), kInvalid, "no compact list"));
  EXPECT_TRUE(is(run(Expand{all.slice(14, 7), all.slice(0, 15)}), kInvalid, "it overlaps list"));

  const Plan adding = plan(rig().context(), {2}).value();
  EXPECT_TRUE(is(rig().run(adding, Keyswitch{in, key, out}), kInvalid, "cannot keyswitch"));
  EXPECT_TRUE(is(rig().run(adding, Rerandomize{out, list, key}), kInvalid, "takes none"));
  const Plan odd = plan(rig().context(), {9}).value();
  EXPECT_TRUE(is(rig().run(odd, Expand{in, all}), kInvalid, "power of two, not 9"));
  const Plan short_words = plan(rig().context(), {.input_dimension = 4, .input_bits = 32}).value();
  EXPECT_TRUE(is(rig().run(short_words, Rerandomize{narrow, list}), kInvalid, "64 bits"));
  EXPECT_EQ(rig().fetch(all), before);
}

TEST_P(Arguments, APreparedKeyServesOnlyItsOwnProblem) {
  const Harness other(rig(), {4, 2, 3, 4}, Values(48), {}, Harness::Guard::before);
  EXPECT_TRUE(is(rig().run(small().plan(), Keyswitch{words(5), other.key(), words(3)}), kInvalid,
                 "4 levels of 3 bits"));
  const Harness narrow(rig(), {4, 2, 4, 4, 64, 32}, Values(48), {}, Harness::Guard::before);
  EXPECT_TRUE(is(rig().run(small().plan(), Keyswitch{words(5), narrow.key(), words(3)}), kInvalid,
                 "key: its words have 32 bits"));
  EXPECT_THROW(Harness(rig(), kSmall, Values(47), {}, Harness::Guard::before), Error);
}

TEST_P(Arguments, TheFirstBadIndexIsNamedAndChangesNothing) {
  const Harness harness = small();
  const auto in = words(15);
  const auto out = words(12);
  const Values before = rig().fetch(out);
  const auto run = [&](const Indices& from, const Indices& to) {
    return rig().run(harness.plan(),
                     Keyswitch{in, harness.key(), out, rig().place(from), rig().place(to)});
  };
  constexpr Code kRange = Code::index_out_of_range;
  EXPECT_TRUE(is(run({0, 1, 3}, {0, 1, 2}), kRange,
                 "in_index: position 2 names ciphertext 3, but there are 3"));
  EXPECT_TRUE(is(run({0, 1, 9}, {0, -1, 2}), kRange, "out_index: position 1 names ciphertext -1"));
  EXPECT_TRUE(is(run({0, 1, 2}, {0, 1, 4}), kRange, "out_index: position 2 names ciphertext 4"));
  EXPECT_TRUE(is(run({INT64_MIN}, {INT64_MAX}), kRange, "in_index: position 0"));
  EXPECT_TRUE(is(run({0, 0, 0, 0, 7}, {3, 1, 1, 3, 0}), kInvalid,
                 "out_index: position 2 names ciphertext 1, as position 1 does"));
  EXPECT_EQ(rig().fetch(out), before);
  KERNSTAMP_ASSERT_OK(run({2, 2}, {3, 0}));
  EXPECT_NE(rig().fetch(out), before);
}

TEST_P(Arguments, RepeatsAreFoundAmongMillionsOfRows) {
  const Harness harness(rig(), {1, 1, 4, 1, 32, 32}, {1, 2});
  const auto in = rig().place(std::vector<std::uint32_t>(8));
  const auto out = rig().place(std::vector<std::uint32_t>(4 << 20));
  const auto run = [&](const Indices& to) {
    return rig().run(harness.plan(), Keyswitch{in, harness.key(), out, {}, rig().place(to)});
  };
  EXPECT_TRUE(is(run({5, 5 + (1 << 19), 5 + (1 << 20), (2 << 20) - 1}), Code::ok));
  EXPECT_TRUE(is(run({5, 1600000, 1600000, 5}), kInvalid, "position 2 names ciphertext 1600000"));
}

TEST_P(Arguments, NoCiphertextsIsASuccess) {
  Harness harness = small();
  EXPECT_EQ(harness.keyswitch({}, {}), Values());
  EXPECT_EQ(harness.rerandomize({}, {}), Values());
  EXPECT_EQ(harness.expand({}, 0), Values());
  EXPECT_EQ(harness.keyswitch(Values(5, 1), Values(3, 2), Indices(), Indices()), Values(3, 2));
}

TEST_P(Arguments, SizesAreBoundedAndNeverWrap) {
  Problem problem = parameters("default_2_2").value();
  const Plan capped = plan(rig().context(), problem).value();
  problem.max_workspace_bytes = SIZE_MAX;
  const Plan free = plan(rig().context(), problem).value();
  const std::size_t allocations = core::heap_allocations();
  const bool on_gpu = rig().stream() != nullptr;
  for (const std::size_t count : {std::size_t{1} << 17, std::size_t{1} << 21, SIZE_MAX}) {
    EXPECT_LE(*capped.workspace_bytes(count), std::size_t{64} << 20);
    EXPECT_GE(*capped.workspace_bytes(count), on_gpu ? std::size_t{60} << 20 : 0);
    EXPECT_GE(*free.workspace_bytes(count), on_gpu ? std::size_t{512} << 20 : 0);
  }
  EXPECT_EQ(core::heap_allocations(), allocations);
  EXPECT_EQ(free.workspace_bytes(1, SIZE_MAX / 4).ok(), !on_gpu);

  for (const char* name : {"default_2_2", "ks32_2_2", "gpu_group4_4_4", "rerandomization"}) {
    const Problem named = parameters(name).value();
    const std::size_t plain = key_words(named) * named.output_bits / 8;
    const std::size_t prepared = plan(rig().context(), named)->key_bytes();
    EXPECT_TRUE(plain <= prepared && prepared <= plain + plain / 50) << name << ": " << prepared;
  }
}

KERNSTAMP_ON_TESTED_TARGETS(Arguments);

// ---- On a GPU alone ----

class Streams : public core::OnGpu {
 protected:
  static constexpr std::size_t kCount = 150;

  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    KERNSTAMP_ASSERT_OK(register_kernels(gpu()));
  }

  // Chunks of 48, with an extra plane.
  Problem problem_{.input_dimension = 64,
                   .output_dimension = 9,
                   .base_log = 24,
                   .levels = 1,
                   .max_workspace_bytes = 14000};
  Draws draws_{6};
  Values key_ = draws_.words(key_words(problem_));
  Values in_ = draws_.words(kCount * 65);
  Values before_ = draws_.words(kCount * 10);
  core::Rig cpu_{Context()};
  Harness reference_{cpu_, problem_, key_};
};

TEST_F(Streams, ChunksStayWithinTheCallersWorkspace) {
  in_[100 * 65] = std::uint64_t{1} << 63;  // +B/2, in the third chunk alone
  const Harness harness(rig(), problem_, key_);
  const std::size_t bytes = harness.plan().workspace_bytes(kCount).value();
  EXPECT_LE(bytes, problem_.max_workspace_bytes);
  const auto out = rig().place(before_);
  const auto workspace = rig().place(std::vector<std::byte>(bytes));
  Keyswitch work{rig().place(in_), harness.key(), out, {}, {}, workspace.slice(1)};
  EXPECT_TRUE(is(rig().run(harness.plan(), work), Code::output_too_small, "workspace"));
  work.workspace = workspace;
  const std::size_t peak = cuda::memory_use(gpu())->peak_bytes;
  KERNSTAMP_ASSERT_OK(rig().run(harness.plan(), work));
  EXPECT_EQ(cuda::memory_use(gpu())->peak_bytes, peak);
  EXPECT_TRUE(same_words(rig().fetch(out), reference_.keyswitch(in_, before_)));

  problem_.max_workspace_bytes = 4096;
  EXPECT_TRUE(is(plan(gpu(), problem_).status(), kInvalid, "the smallest chunk needs 5120"));
}

TEST_F(Streams, ASetSharesABatchAndItsIndexCheck) {
  const Harness harness(rig(), problem_, key_);
  const auto set = cuda::StreamSet::create({&gpu(), 1}, 4).value();
  const auto run = [&](const auto& work) {
    const Status queued = harness.plan().run(work, stream(), set);
    return queued.ok() ? stream().synchronize() : queued;
  };
  Indices to(kCount);
  std::iota(to.rbegin(), to.rend(), 0);
  const auto in = rig().place(in_);
  const auto out = rig().place(before_);
  KERNSTAMP_ASSERT_OK(run(Keyswitch{in, harness.key(), out, {}, rig().place(to)}));
  const Values switched = reference_.keyswitch(in_, before_, {}, to);
  EXPECT_TRUE(same_words(rig().fetch(out), switched));

  to.back() = to.front();  // in different parts
  EXPECT_TRUE(is(run(Keyswitch{in, harness.key(), out, {}, rig().place(to)}), kInvalid, "149"));
  const Values zeros = draws_.words(list_words(64, kCount));
  KERNSTAMP_ASSERT_OK(run(Rerandomize{out, rig().place(zeros), harness.key()}));
  EXPECT_TRUE(same_words(rig().fetch(out), reference_.rerandomize(switched, zeros)));
  KERNSTAMP_ASSERT_OK(run(Expand{rig().place(zeros), in}));
  EXPECT_TRUE(same_words(rig().fetch(in), reference_.expand(zeros, kCount)));
}

TEST_F(Streams, NothingOfAnotherContextIsUsed) {
  const Harness harness(rig(), problem_, key_);
  const Harness on_cpu(cpu_, problem_, key_, {}, Harness::Guard::before);
  const auto in = rig().place(in_);
  const auto out = rig().place(before_);
  const Plan& own = harness.plan();
  EXPECT_TRUE(is(own.run(Keyswitch{in, on_cpu.key(), out}, stream()), kInvalid, "another context"));
  EXPECT_TRUE(is(own.run(Keyswitch{in_, harness.key(), out}, stream()), kInvalid, "host memory"));
  EXPECT_TRUE(is(own.run(Keyswitch{in, harness.key(), out}), kInvalid, "needs a stream"));
  EXPECT_TRUE(is(own.prepare(key_).status(), kInvalid, "needs a stream"));
  const std::vector<Context> both = {gpu(), cuda::open().value()};
  const auto set = cuda::StreamSet::create(both, 1).value();
  EXPECT_TRUE(is(own.run(Keyswitch{in, harness.key(), out}, stream(), set), kInvalid, "stream: "));
  EXPECT_EQ(rig().fetch(out), before_);
}

}  // namespace
}  // namespace kernstamp::lwe::testing
