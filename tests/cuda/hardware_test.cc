// The owners beside a caller's own CUDA code, and at the limits of a real GPU.
#include "cuda/faulty_kernel.h"
#include "cuda/support.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/stream_set.h"

#if KERNSTAMP_HAS_CUDA

namespace kernstamp::detail {
namespace {

using cuda::Buffer;
using cuda::Stream;
using Hardware = OnGpu;
using Ints = std::vector<int>;

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  return free;
}

TEST_F(Hardware, EveryKindOfCudaMemoryCanBeBorrowed) {
  const Ints values(1024, 5);
  constexpr std::size_t kBytes = 1024 * sizeof(int);
  std::array<void*, 4> memory{};
  ASSERT_EQ(cudaMalloc(&memory[0], kBytes), cudaSuccess);
  ASSERT_EQ(cudaMallocManaged(&memory[1], kBytes), cudaSuccess);
  ASSERT_EQ(cudaMallocAsync(&memory[2], kBytes, stream().native()), cudaSuccess);
  ASSERT_EQ(cudaMallocHost(&memory[3], kBytes), cudaSuccess);
  for (void* pointer : memory) {
    int* ints = static_cast<int*>(pointer);
    // From a thread that has made no CUDA call.
    Result<View<int>> view = Status();
    std::jthread([&] { view = cuda::borrow(gpu(), ints, 1024); }).join();
    ASSERT_TRUE(is(view.status(), Code::ok));
    KERNSTAMP_ASSERT_OK(stream().copy(values, *view));
    EXPECT_EQ(download(stream(), *view), values);
    EXPECT_EQ(cuda::borrow(gpu(), ints + 1, 1024).status().number("have"), kBytes - sizeof(int));
  }
  for (int i = 0; i < 3; ++i) EXPECT_EQ(cudaFree(memory[i]), cudaSuccess);
  EXPECT_EQ(cudaFreeHost(memory[3]), cudaSuccess);
  EXPECT_TRUE(is(cuda::borrow(gpu(), static_cast<int*>(memory[0]), 1).status(),
                 Code::invalid_argument, "not in device"));
}

TEST_F(Hardware, EveryKindOfStreamCanBeBorrowed) {
  const Ints values(16, 5);
  cudaStream_t own = nullptr;
  ASSERT_EQ(cudaStreamCreate(&own), cudaSuccess);
  for (cudaStream_t native : {own, cudaStreamLegacy, cudaStreamPerThread}) {
    const Stream borrowed = Stream::borrow(gpu(), native).value();
    const auto copied = Buffer<int>::copy_of(borrowed, values);
    EXPECT_EQ(download(borrowed, copied->view()), values);
  }
  EXPECT_EQ(cudaStreamDestroy(own), cudaSuccess);
}

TEST_F(Hardware, RefusingToBorrowLeavesACaptureIntact) {
  const Graph graph(stream(), [&] {
    EXPECT_TRUE(is(Stream::borrow(gpu(), stream().native()).status(), Code::invalid_argument,
                   "being captured"));
  });
  EXPECT_EQ(graph.nodes(), 0U);
}

// With one GPU this shows only that nothing else of the thread's state is disturbed.
TEST_F(Hardware, CallsLeaveTheThreadAsTheyFoundIt) {
  int count = 0;
  int current = -1;
  ASSERT_EQ(cudaGetDeviceCount(&count), cudaSuccess);
  ASSERT_EQ(cudaSetDevice(count - 1), cudaSuccess);
  cudaGetLastError();
  const Stream other = Stream::create(cuda::open(0).value()).value();
  EXPECT_TRUE(is(Buffer<char>::allocate(other, PTRDIFF_MAX).status(), Code::out_of_memory));
  EXPECT_TRUE(Buffer<char>::allocate(other, 1).ok());
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, count - 1);
  EXPECT_EQ(cudaSetDevice(0), cudaSuccess);
}

TEST_F(Hardware, AGraphKeepsASplitItsWorkspacesAndItsFaults) {
  const auto set = cuda::StreamSet::create(std::array{gpu()}, 2).value();
  const View<int> in = rig().place(Ints(2));
  const View<int> out = rig().place(Ints(2));
  const auto queue_part = [&](const cuda::StreamSet::Part& part) {
    Queue& queue = *StreamAccess::queue(part.stream);
    const auto lay_out = [](Arena& arena) { return arena.take<int>(1); };
    return queue.with_workspace({}, lay_out, [&](int* memory) {
      const View<int> scratch = ViewAccess::make(memory, 1, queue.place());
      KERNSTAMP_TRY(part.stream.copy(in.slice(part.first, 1), scratch));
      KERNSTAMP_TRY(part.stream.copy(scratch, out.slice(part.first)));
      return queue.launch([](const Fault&) { return Status(Code::index_out_of_range, "found"); },
                          [](const Launch& launch) { return launch_faulty_kernel(0, launch); });
    });
  };
  const Graph graph(stream(), [&] { KERNSTAMP_ASSERT_OK(set.split(stream(), 2, queue_part)); });
  EXPECT_EQ(cuda::memory_use(gpu())->current_bytes, 4 * sizeof(int));
  for (const Ints& values : {Ints{1, 2}, Ints{3, 4}}) {
    KERNSTAMP_ASSERT_OK(stream().copy(values, in));
    graph.launch(stream());
    EXPECT_TRUE(is(stream().synchronize(), Code::index_out_of_range));
    EXPECT_EQ(rig().fetch(out), values);
  }
}

TEST_F(Hardware, HugeRequestsFailCleanly) {
  const std::size_t before = free_bytes();
  for (const std::size_t bytes : {before + (std::size_t{1} << 30), std::size_t{1} << 50}) {
    const Status refused = Buffer<char>::allocate(stream(), bytes).status();
    EXPECT_TRUE(is(refused, Code::out_of_memory));
    EXPECT_EQ(refused.number("bytes"), bytes);
    EXPECT_EQ(cuda::memory_use(gpu())->peak_bytes, 0U);
    EXPECT_LT(cuda::memory_use(gpu())->reserved_bytes, before / 16);
  }
  const Ints values(16, 5);
  const auto copied = Buffer<int>::copy_of(stream(), values);
  EXPECT_EQ(download(stream(), copied->view()), values);
}

TEST_F(Hardware, HugeCachedMemoryMakesWayAndGoesWithItsContext) {
  const std::size_t before = free_bytes();
  {
    const Context context = cuda::open().value();
    const Stream own = Stream::create(context).value();
    KERNSTAMP_ASSERT_OK(Buffer<char>::allocate(own, before / 10 * 6).status());
    KERNSTAMP_ASSERT_OK(own.synchronize());
    EXPECT_GE(cuda::memory_use(context)->reserved_bytes, before / 10 * 6);
    KERNSTAMP_ASSERT_OK(Buffer<char>::allocate(own, before / 10 * 7).status());
  }
  EXPECT_GT(free_bytes(), before / 10 * 9);
}

}  // namespace
}  // namespace kernstamp::detail

#endif
