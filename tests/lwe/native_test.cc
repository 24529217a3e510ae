// What cannot run on the emulated GPU: the shipped kernels, the heap, graphs and the C interface.
#include <sys/mman.h>

#include "heap.h"
#include "kernstamp/c/lwe.h"
#include "kernstamp/detail/lwe/gpu_layout.h"
#include "kernstamp/detail/registry.h"
#include "lwe/fixture.h"

namespace kernstamp::lwe::testing {

std::vector<Target> tested_targets() {
  return {Target::scalar, Target::avx2, Target::avx512, Target::cuda};
}

namespace {

using core::is;

TEST(Cpu, RunningDoesNotUseTheHeap) {
  const Context cpu;
  KERNSTAMP_ASSERT_OK(register_kernels(cpu));
  const Plan switching = plan(cpu, {4, 2, 4, 4}).value();
  const Values key(48, 1);
  const Values in(5, 1);
  Values out(60);
  const std::vector<std::int32_t> from(20);
  const std::size_t allocations = core::heap_allocations();
  const Status fine = switching.run(Keyswitch{in, key, out, from});
  const Status repeated = switching.run(Keyswitch{in, key, out, from, from});
  EXPECT_EQ(core::heap_allocations(), allocations);
  EXPECT_TRUE(is(fine, Code::ok));
  EXPECT_TRUE(is(repeated, Code::invalid_argument, "position 1"));
}

TEST(Cpu, Avx512WithNoVnniGetsTheAvx2Kernel) {
  const Context cpu;
  core::ContextState& state = core::ContextAccess::state(cpu);
  if (KERNSTAMP_HAS_AVX512 == 0) GTEST_SKIP() << "this build is not for x86-64";
  KERNSTAMP_ASSERT_OK(register_kernels(cpu));
  state.cpu = {};  // Nothing is run, so the real CPU does not matter.
  state.cpu.best = Target::avx512;
  state.cpu.features = ~core::Features{};
  EXPECT_EQ(plan(cpu, {4, 2, 4, 4})->target(), Target::avx512);
  state.cpu.features &= ~core::kAvx512vnni;
  EXPECT_EQ(plan(cpu, {4, 2, 4, 4})->target(), Target::avx2);
}

// A sparse mapping makes 2^21 ciphertexts of dimension 2048 cheap.
TEST(Cpu, HugeArraysAreReachedPast32Bits) {
  const std::size_t rows = std::size_t{1} << 21;
  const std::size_t bytes = rows * 2049 * sizeof(std::uint64_t);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "32 GiB of address space are not to be had";
  const std::shared_ptr<void> owner(memory, [](void* start) { munmap(start, bytes); });
  const View<std::uint64_t> all(static_cast<std::uint64_t*>(memory), rows * 2049);
  const std::vector<std::int32_t> last = {static_cast<std::int32_t>(rows - 1)};
  const Context cpu;
  KERNSTAMP_ASSERT_OK(register_kernels(cpu));
  const Values key(4098, 1);
  const Values in = {std::uint64_t{3} << 60, 10};
  KERNSTAMP_ASSERT_OK(
      plan(cpu, {1, 2048, 4, 1})->run(Keyswitch{in, View(key).slice(2049), all, {}, last}));
  EXPECT_EQ(all.data()[all.size() - 1], 10 - 3);
  Values out(2);
  KERNSTAMP_ASSERT_OK(
      plan(cpu, {2048, 1, 63, 1})->run(Keyswitch{all, View(key).slice(2), out, last}));
  EXPECT_EQ(out, (Values{2048, 7 + 2048}));  // each -3 rounds to the digit -1
}

TEST(Slices, FillTheGpuAndRespectTheBoundOnSums) {
  EXPECT_EQ(detail::slice_steps(256, 2056, 58, 132), 128);
  EXPECT_EQ(detail::slice_steps(256, 2056, 132, 132), 256);
  for (const int steps : {1, 412, 413, 100000, 63 << 15}) {
    const int length = detail::slice_steps(steps, 412, 132, 132);
    EXPECT_TRUE(length >= 1 && length <= 412) << steps << " steps in slices of " << length;
  }
}

#if KERNSTAMP_HAS_CUDA
using RealGpu = core::OnGpu;

TEST_F(RealGpu, AGraphRerandomisesEachTimeItRuns) {
  KERNSTAMP_ASSERT_OK(register_kernels(gpu()));
  const Problem problem{64, 64, 24, 1};
  Draws draws(7);
  Harness harness(rig(), problem, draws.words(key_words(problem)));
  const Values zeros = draws.words(list_words(64, 100));
  const Values before = draws.words(6500);
  const auto out = rig().place(before);
  const Rerandomize work{out, rig().place(zeros), harness.key()};
  const core::Graph graph(stream(),
                          [&] { KERNSTAMP_ASSERT_OK(harness.plan().run(work, stream())); });
  graph.launch(stream());
  graph.launch(stream());
  EXPECT_TRUE(
      same_words(rig().fetch(out), harness.rerandomize(harness.rerandomize(before, zeros), zeros)));

  const core::Graph empty(stream(), [&] {
    KERNSTAMP_ASSERT_OK(harness.plan().run(Keyswitch{.key = harness.key()}, stream()));
  });
  EXPECT_EQ(empty.nodes(), 0U);
}
#endif

// The C interface, on a problem of dimensions 2 to 1 with two levels of 4 bits.
class FromC : public ::testing::Test {
 protected:
  FromC() {
    EXPECT_EQ(ks_context_cpu(&context_, nullptr), KS_OK);
    EXPECT_EQ(ks_lwe_plan(context_, &problem_, nullptr, &plan_, nullptr), KS_OK);
  }
  ~FromC() override {
    ks_plan_free(plan_);
    ks_context_free(context_);
  }

  std::string message() {
    std::string text = ks_error_message(error_);
    ks_error_free(error_);
    return text;
  }

  ks_lwe_problem problem_ = {sizeof(ks_lwe_problem), 2, 1, 4, 2, 0, 0, 0};
  ks_context* context_ = nullptr;
  ks_plan* plan_ = nullptr;
  ks_error* error_ = nullptr;
  const Values key_ = {1, 2, 3, 4, 5, 6, 7, 8};
  const Values list_ = {0x12ULL << 56, 0x788ULL << 52, 0x30ULL << 56, 0x40ULL << 56};
};

TEST_F(FromC, ExpandsKeyswitchesAndRerandomises) {
  Values zeros(6);
  ks_lwe_args args{};
  args.size = sizeof args;
  args.in = list_.data();
  args.in_words = 4;
  args.out = zeros.data();
  args.out_words = 6;
  ASSERT_EQ(ks_lwe_expand(plan_, &args, nullptr, nullptr), KS_OK);
  EXPECT_EQ(zeros[3], 0x878ULL << 52);

  ks_lwe_key* key = nullptr;
  ASSERT_EQ(ks_lwe_key_prepare(plan_, key_.data(), 8, nullptr, &key, nullptr), KS_OK);
  Values out(4, 100);
  args.key = key;
  args.out = out.data();
  args.out_words = 4;
  EXPECT_EQ(ks_lwe_rerandomize(plan_, &args, nullptr, nullptr), KS_OK);
  EXPECT_EQ(out, (Values{0x4a, 0x3000000000000046, 0x70, 0x400000000000007c}));
  args.first = 1;
  args.partial = 1;
  args.out_words = 2;
  EXPECT_EQ(ks_lwe_rerandomize(plan_, &args, nullptr, nullptr), KS_OK);
  EXPECT_EQ(out[0], 0x4aU + 0xc);
  ks_lwe_key_free(key);

  const std::int64_t swapped[] = {1, 0};
  args = {};
  args.size = sizeof args;
  args.in = zeros.data();
  args.in_words = 6;
  args.out = out.data();
  args.out_words = 4;
  args.plain_key = key_.data();
  args.plain_key_words = 8;
  args.out_index = swapped;
  args.index_count = 2;
  ASSERT_EQ(ks_lwe_keyswitch(plan_, &args, nullptr, nullptr), KS_OK);
  EXPECT_EQ(out, (Values{0xc, 0x4000000000000018, 0xffffffffffffffe6, 0x2fffffffffffffe2}));
  EXPECT_EQ(ks_lwe_expand(plan_, &args, nullptr, &error_), KS_INVALID_ARGUMENT);
  EXPECT_EQ(message(), "args: only a keyswitch takes indices");
}

TEST_F(FromC, ReadsThreadsOnlyFromAStructThatHasThem) {
  Values out(6);
  ks_lwe_args args{};
  args.size = sizeof args;
  args.in = list_.data();
  args.in_words = 4;
  args.out = out.data();
  args.out_words = 6;
  args.threads = 1025;
  EXPECT_EQ(ks_lwe_expand(plan_, &args, nullptr, &error_), KS_INVALID_ARGUMENT);
  EXPECT_EQ(message(), "threads: it is 1025, but must be from 1 to 1024");
  args.size = offsetof(ks_lwe_args, threads);
  EXPECT_EQ(ks_lwe_expand(plan_, &args, nullptr, nullptr), KS_OK);
}

TEST_F(FromC, NamesSetsSizesAndMistakes) {
  ks_plan* named = nullptr;
  ASSERT_EQ(ks_lwe_parameters("ks32_2_2", &problem_, nullptr), KS_OK);
  ASSERT_EQ(ks_lwe_plan(context_, &problem_, nullptr, &named, nullptr), KS_OK);
  std::size_t bytes = 1;
  EXPECT_EQ(ks_lwe_workspace_bytes(named, 100, 0, &bytes, nullptr), KS_OK);
  EXPECT_EQ(bytes, 0U);
  EXPECT_EQ(ks_lwe_key_bytes(named, &bytes, nullptr), KS_OK);
  EXPECT_EQ(bytes, 60227584U / 2);
  ks_plan_free(named);

  EXPECT_EQ(ks_lwe_parameters("none", &problem_, nullptr), KS_NOT_FOUND);
  EXPECT_EQ(ks_lwe_keyswitch(plan_, nullptr, nullptr, &error_), KS_INVALID_ARGUMENT);
  EXPECT_EQ(message(), "args: it is null");
  problem_.levels = (std::int64_t{1} << 32) + 4;
  EXPECT_EQ(ks_lwe_plan(context_, &problem_, nullptr, &named, &error_), KS_INVALID_ARGUMENT);
  EXPECT_EQ(message(), "levels: it is 4294967300, which is out of range");
  ks_lwe_key* key = nullptr;
  EXPECT_EQ(ks_lwe_key_prepare(plan_, key_.data(), 7, nullptr, &key, &error_), KS_INVALID_ARGUMENT);
  EXPECT_EQ(message(), "key: it has 7 words, but must have 8");
}

}  // namespace
}  // namespace kernstamp::lwe::testing
