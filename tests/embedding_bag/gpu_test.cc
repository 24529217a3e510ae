// What only a GPU plan has: streams, workspace, graphs and architectures.
#include "embedding_bag/fixture.h"

#if KERNSTAMP_HAS_CUDA
#include <cuda_runtime_api.h>

#include "old_gpu_kernels.h"
#endif

namespace kernstamp::embedding_bag {
namespace {

class OnGpu : public LookupTest {
 protected:
  [[nodiscard]] const cuda::Stream& stream() const { return *rig().stream(); }
};

TEST_P(OnGpu, PlansStreamsAndMemoryMustMatch) {
  const Plan sums = plan_for({.dim = kDim});
  Args args = place({.indices = {0}, .lengths = {1}});
  EXPECT_EQ(sums.run(args).message(), "the plan runs on a GPU, so run needs a stream");
  EXPECT_EQ(plan(Context(), {.dim = kDim})->run(args, stream()).message(),
            "the plan runs on the CPU, so it takes no stream");
  const cuda::Stream foreign = cuda::Stream::create(cuda::open().value()).value();
  EXPECT_EQ(sums.run(args, foreign).message(), "stream: it belongs to another context");
  args.threads = {2};
  EXPECT_TRUE(sums.run(args, stream()).message().starts_with("threads: "));
  const Integers on_host = {0};
  args.indices = on_host;
  EXPECT_TRUE(sums.run(args, stream()).message().starts_with("indices: it is in host memory"));
}

TEST_P(OnGpu, ATableMayStayInPinnedHostMemory) {
  auto pinned = cuda::PinnedBuffer<float>::allocate(rig().context(), 4 * kDim).value();
  std::ranges::copy(spread({1, 5, 9, -3}, kDim), pinned.view().data());
  Args args = place({.indices = {3, 1}, .lengths = {2}});
  args.table = cuda::borrow(rig().context(), pinned.view().data(), pinned.size()).value();
  EXPECT_EQ(pool({.dim = kDim}, args), Floats(kDim, 2));
}

TEST_P(OnGpu, TheEarliestCallsFaultIsKeptUntilSynchronising) {
  const Plan sums = plan_for({.dim = kDim});
  const Args first = place({.indices = {0, 0, 11}, .lengths = {1, 1, 1}});
  const Args second = place({.indices = {22}, .lengths = {1}});
  const Args good = place({.indices = {1}, .lengths = {1}});
  for (const Args& args : {good, first, second, good})
    KERNSTAMP_ASSERT_OK(sums.run(args, stream()));
  EXPECT_EQ(stream().synchronize().number("value"), 11);
  KERNSTAMP_ASSERT_OK(stream().synchronize());
  EXPECT_EQ(rig().fetch(good.out), Floats(kDim, 5));
}

TEST_P(OnGpu, ACallersWorkspaceReplacesThePool) {
  const Plan sums = plan_for({.dim = kDim});
  EXPECT_EQ(sums.workspace_bytes(SIZE_MAX).status().code(), Code::length_too_large);
  Args args = place({.indices = Integers(3000, 2), .lengths = Integers(3000, 1)});
  const std::size_t bytes = sums.workspace_bytes(3000).value();
  const View<std::byte> workspace = rig().place(std::vector<std::byte>(bytes), {}, 1);
  args.workspace = workspace.slice(1);
  EXPECT_EQ(sums.run(args, stream()).number("required"), bytes);

  Args overlapping = args;
  overlapping.table = workspace.slice(256, kDim * sizeof(float));
  EXPECT_EQ(sums.run(overlapping, stream()).message(), "workspace: it overlaps table");
  overlapping = args;
  const View<std::int64_t> words = rig().place(Integers(bytes / 8 + 1));
  overlapping.skipped = words.slice(0, 1);
  overlapping.workspace =
      *cuda::borrow(rig().context(), reinterpret_cast<std::byte*>(words.data()), bytes);
  EXPECT_EQ(sums.run(overlapping, stream()).message(), "skipped: it overlaps workspace");

  const std::size_t peak = cuda::memory_use(rig().context())->peak_bytes;
  args.workspace = workspace;
  EXPECT_EQ(pool({.dim = kDim}, args), Floats(3000 * kDim, 9));
  EXPECT_EQ(cuda::memory_use(rig().context())->peak_bytes, peak);
  args.workspace = {};
  KERNSTAMP_ASSERT_OK(rig().run(sums, args));
  EXPECT_EQ(cuda::memory_use(rig().context())->peak_bytes, peak + bytes);
}

#if KERNSTAMP_HAS_CUDA
// Capturing fails if `run` waits for the device.
TEST_P(OnGpu, AGraphReplaysWithNewIndicesAndStillReportsFaults) {
  const Plan sums = plan_for({.dim = kDim});
  Args args = place({.lengths = {1000}});  // long enough to be shared between warps
  const View<std::int64_t> indices = rig().place(Integers(1000));
  args.indices = indices;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream().native(), cudaStreamCaptureModeGlobal), cudaSuccess);
  KERNSTAMP_ASSERT_OK(sums.run(args, stream()));
  ASSERT_EQ(cudaStreamEndCapture(stream().native(), &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);
  const auto launch = [&](const Integers& values) {
    stream().copy(values, indices).throw_if_error();
    EXPECT_EQ(cudaGraphLaunch(replay, stream().native()), cudaSuccess);
    return stream().synchronize();
  };
  EXPECT_EQ(launch({1, 7}).number("value"), 7);
  EXPECT_EQ(launch({8, 1}).number("value"), 8);
  KERNSTAMP_ASSERT_OK(launch({1, 2}));
  EXPECT_EQ(rig().fetch(args.out), Floats(kDim, 14 + 998));
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
}

TEST_P(OnGpu, AGroupIsOneKernelInAGraphWhichFollowsNewLengths) {
  const Feature feature{.dim = 1, .table = rig().place(Floats{1, 5})};
  const GroupPlan group = plan_group(rig().context(), {{feature, feature}}).value();
  const View<std::int64_t> offsets = rig().place(Integers(3));
  const GroupArgs args{.indices = rig().place(Integers(1000, 1)),
                       .offsets = offsets,
                       .out = rig().place(Floats(2)),
                       .workspace = rig().place(std::vector<std::byte>(*group.workspace_bytes(0)))};
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream().native(), cudaStreamCaptureModeGlobal), cudaSuccess);
  KERNSTAMP_ASSERT_OK(group.run(args, stream()));
  ASSERT_EQ(cudaStreamEndCapture(stream().native(), &graph), cudaSuccess);
  std::size_t count = 8;
  std::vector<cudaGraphNode_t> nodes(count);
  ASSERT_EQ(cudaGraphGetNodes(graph, nodes.data(), &count), cudaSuccess);
  const auto is_kernel = [](cudaGraphNode_t node) {
    cudaGraphNodeType type{};
    return cudaGraphNodeGetType(node, &type) == cudaSuccess && type == cudaGraphNodeTypeKernel;
  };
  EXPECT_EQ(std::count_if(nodes.data(), nodes.data() + count, is_kernel), 1);
  ASSERT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);
  for (const std::int64_t first : {0, 200, 990}) {
    const Integers bounds = {0, first, 1000};
    stream().copy(bounds, offsets).throw_if_error();
    EXPECT_EQ(cudaGraphLaunch(replay, stream().native()), cudaSuccess);
    KERNSTAMP_ASSERT_OK(stream().synchronize());
    EXPECT_EQ(rig().fetch(args.out), (Floats{5.0F * first, 5.0F * (1000 - first)}));
  }
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
}

TEST_P(OnGpu, AGroupReadsRowsPast32Bits) {
  constexpr std::int64_t kLast = std::int64_t{1} << 32;
  auto table = cuda::Buffer<std::uint16_t>::allocate(stream(), kLast + 1);
  if (!table.ok()) GTEST_SKIP() << table.status().message();
  const std::vector<std::uint16_t> two_and_four = {0x4000, 0x4400};
  stream().copy(View(two_and_four).slice(0, 1), table->view().slice(0, 1)).throw_if_error();
  stream().copy(two_and_four, table->view().slice(kLast - 1)).throw_if_error();
  const Feature feature{.format = Table::f16, .dim = 1, .table = table->view()};
  const GroupArgs args{.indices = rig().place(Integers{kLast - 1, kLast}),
                       .lengths = rig().place(Integers{1, 1}),
                       .out = rig().place(Floats(2))};
  KERNSTAMP_ASSERT_OK(rig().run(*plan_group(rig().context(), {{feature, feature}}), args));
  EXPECT_EQ(rig().fetch(args.out), (Floats{2, 4}));
}

TEST_P(OnGpu, CodeForAnotherArchitectureNamesBoth) {
  const std::string gpu = rig().context().name();
  if (gpu.find("sm_75") != std::string::npos) GTEST_SKIP() << "this GPU runs that code";
  KERNSTAMP_ASSERT_OK(packs::register_old_gpu(rig().context()));
  const Status status = plan(rig().context(), {.dim = 4}).status();
  EXPECT_EQ(status.code(), Code::unavailable);
  EXPECT_NE(status.message().find("compiled for sm_75, which " + gpu), std::string::npos)
      << status.message();
  EXPECT_EQ(pool({.indices = {1}, .lengths = {1}}), Floats{5});
}
#endif

INSTANTIATE_TEST_SUITE_P(, OnGpu, testing::Values(Target::cuda), OnGpu::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
