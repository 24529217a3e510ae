// What only a model can arrange: a failure at each step, a full pool, a second GPU. And no GPU.
#include "cuda/model.h"
#include "cuda/support.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/stream_set.h"

namespace kernstamp::detail {
namespace {

using cuda::Buffer;
using cuda::Stream;
using cuda::StreamSet;

// Uses every owner. Throws Error at the first failure, and otherwise checks the result.
void use_everything(const Context& gpu) {
  const std::vector<int> values = {1, 2, 3, 4};
  std::vector<int> back(4);
  {
    const Stream stream = Stream::create(gpu).value();
    const Stream borrowed = Stream::borrow(gpu, stream.native()).value();
    const auto in = Buffer<int>::copy_of(borrowed, values).value();
    auto out = Buffer<int>::allocate(stream, 4).value();
    const auto pinned = cuda::PinnedBuffer<int>::allocate(gpu, 4).value();
    const View<int> view = cuda::borrow(gpu, out.view().data(), 4).value();
    Queue& queue = *StreamAccess::queue(stream);
    const auto launch = [&](int*) {
      return queue.launch(nullptr, [](const Launch&) { return 0; });
    };
    queue.with_workspace(
             {}, [](Arena& arena) { return arena.take<int>(9); }, launch)
        .throw_if_error();
    const auto copy_part = [&](const StreamSet::Part& part) {
      return part.stream.copy(in.view().slice(part.first, part.count), view.slice(part.first));
    };
    StreamSet::create(std::array{gpu}, 2)->split(stream, 4, copy_part).throw_if_error();
    stream.copy(view, back).throw_if_error();
    stream.synchronize().throw_if_error();
  }
  EXPECT_EQ(back, values);
}

TEST(Failures, EachStepMayFailWithNothingLeaked) {
  Model clean;
  use_everything(clean.open());
  for (const Code code : {Code::out_of_memory, Code::device_error}) {
    std::size_t reported = 0;
    for (std::size_t step = 1; step <= clean.calls; ++step) {
      SCOPED_TRACE(testing::Message() << to_string(code) << " at step " << step);
      Model model;
      model.failing_call = step;
      model.failure = code;
      {
        const Context gpu = model.open();
        try {
          use_everything(gpu);
        } catch (const Error& error) {
          EXPECT_TRUE(is(error.status(), code));
          ++reported;
        }
        EXPECT_EQ(cuda::memory_use(gpu)->current_bytes, 0U);
        use_everything(gpu);
      }
      EXPECT_EQ(model.live(), 0U);
    }
    // All are reported but the waits of four dying streams, and seven allocations that are retried.
    EXPECT_EQ(reported, clean.calls - 4 - (code == Code::out_of_memory ? 7 : 0));
  }
}

TEST(Failures, AFullPoolIsReleasedAndTriedOnceMore) {
  Model model;
  model.capacity = 1'000'000;
  const Context gpu = model.open();
  const Stream stream = Stream::create(gpu).value();
  EXPECT_TRUE(Buffer<char>::allocate(stream, 600'000).ok());
  EXPECT_EQ(model.releases, 0U);
  const auto second = Buffer<char>::allocate(stream, 700'000).value();
  EXPECT_EQ(model.releases, 1U);

  const Status refused = Buffer<char>::allocate(stream, 500'000).status();
  EXPECT_TRUE(is(refused, Code::out_of_memory));
  EXPECT_EQ(refused.number("bytes"), 500'000);
  EXPECT_EQ(refused.number("in_use"), 700'000);
  EXPECT_EQ(model.cached, 0U);
  EXPECT_EQ(cuda::memory_use(gpu)->peak_bytes, 700'000U);
  EXPECT_TRUE(Buffer<char>::allocate(stream, 200'000).ok());
  EXPECT_EQ(cuda::PinnedBuffer<char>::allocate(gpu, 1'001'000).status().number("bytes"), 1'001'000);
}

TEST(Failures, ARequestThatFailsIsNeverCounted) {
  Model model;
  const Context gpu = model.open();
  const Stream stream = Stream::create(gpu).value();
  // As another thread might, while the driver is busy with the hopeless request.
  model.during_next_allocation = [&] {
    const auto small = Buffer<char>::allocate(stream, 10).value();
    EXPECT_EQ(cuda::memory_use(gpu)->current_bytes, 10U);
  };
  EXPECT_TRUE(is(Buffer<char>::allocate(stream, model.capacity + 1).status(), Code::out_of_memory));
  EXPECT_EQ(cuda::memory_use(gpu)->peak_bytes, 10U);
}

TEST(Failures, WhatIsOnAnotherGpuCannotBeBorrowed) {
  Model model;
  const Context first = model.open(0);
  const Context second = model.open(1);
  auto buffer = Buffer<int>::allocate(Stream::create(second).value(), 4).value();
  auto pinned = cuda::PinnedBuffer<int>::allocate(second, 4).value();
  for (const Status& status : {cuda::borrow(first, buffer.view().data(), 4).status(),
                               Stream::borrow(first, model.foreign_stream(1)).status()}) {
    EXPECT_TRUE(is(status, Code::invalid_argument, "on GPU 1, but the context is on GPU 0"));
  }
  EXPECT_TRUE(cuda::borrow(first, pinned.view().data(), 4).ok());
}

TEST(Failures, AStreamUnderCaptureCannotBeBorrowed) {
  Model model;
  model.capturing = true;
  EXPECT_TRUE(is(Stream::borrow(model.open(), model.foreign_stream(0)).status(),
                 Code::invalid_argument, "being captured"));
}

TEST(Failures, TheCpusContextOwnsNothingOfCudas) {
  const Context cpu;
  int value = 0;
  for (const Status& status :
       {Stream::create(cpu).status(), cuda::Event::create(cpu).status(),
        cuda::memory_use(cpu).status(), cuda::PinnedBuffer<int>::allocate(cpu, 1).status(),
        cuda::borrow(cpu, &value, 1).status()}) {
    EXPECT_TRUE(is(status, Code::invalid_argument, "cuda::open"));
  }
}

TEST(Failures, AMissingGpuIsUnavailableWithItsCause) {
  EXPECT_TRUE(is(cuda::open(-1).status(), Code::invalid_argument, "negative"));
  const char* cause = "CUDA is unavailable: kernstamp was built without it";
#if KERNSTAMP_HAS_CUDA
  int version = 0;
  int count = 0;
  ASSERT_EQ(cudaDriverGetVersion(&version), cudaSuccess);
  const cudaError_t error = cudaGetDeviceCount(&count);
  cause = version == 0           ? "CUDA is unavailable: no NVIDIA driver is installed"
          : error != cudaSuccess ? cudaGetErrorString(error)
                                 : "there is no GPU 4096";
#endif
  EXPECT_TRUE(is(cuda::open(4096).status(), Code::unavailable, cause));
}

}  // namespace
}  // namespace kernstamp::detail
