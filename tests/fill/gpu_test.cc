// Fills on streams: whose memory they take, when they launch and wait, and graphs.
#include <algorithm>

#include "cuda/model.h"
#include "cuda/support.h"
#include "kernstamp/detail/fault.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/fill.h"

namespace kernstamp::detail {
namespace {

using cuda::Buffer;
using cuda::Stream;
using fill::Args;
using fill::Pitched;
using fill::Sequence;
using Ints = std::vector<int>;

// On the model, with a kernel that counts its launches and its runs.
class FillOnModel : public testing::Test {
 protected:
  FillOnModel() { current_ = this; }

  static fill::Plan<int> plan_on(const Context& context) {
    static constexpr auto kLaunch = [](const auto& /*call*/, const Launch& launch) {
      ++current_->launched_;
      current_->model_.enqueue(launch.stream, [] { ++current_->finished_; });
      return current_->error_;
    };
    static constexpr fill::detail::CudaEntry kEntry = {kLaunch, kLaunch, kLaunch};
    static constexpr KernelCode kCode = {&kEntry};
    static constexpr Kernel kKernel = {"counter", Target::cuda, nullptr, 0, &kCode};
    static constexpr Pack kPack = {kPackVersion, "model", "fill", &kKernel, 1};
    add_pack(context, kPack).throw_if_error();
    return fill::plan<int>(context).value();
  }

  static inline FillOnModel* current_ = nullptr;
  int launched_ = 0;
  int finished_ = 0;
  int error_ = 0;
  Model model_;
  Context gpu_ = model_.open();
  Stream stream_ = Stream::create(gpu_).value();
  Buffer<int> buffer_ = Buffer<int>::allocate(stream_, 8).value();
  fill::Plan<int> plan_ = plan_on(gpu_);
};

TEST_F(FillOnModel, OnlyTheBlockingFormWaits) {
  KERNSTAMP_ASSERT_OK(plan_.run({buffer_.view()}, stream_));
  EXPECT_EQ(launched_, 1);
  EXPECT_EQ(finished_, 0);
  KERNSTAMP_ASSERT_OK(plan_.run_and_wait({buffer_.view()}, stream_));
  EXPECT_EQ(finished_, 2);
  error_ = 1;
  EXPECT_TRUE(is(plan_.run_and_wait({buffer_.view()}, stream_), Code::device_error, "launching"));
}

TEST_F(FillOnModel, ZeroLengthsLaunchNothing) {
  const View<int> out = buffer_.view();
  KERNSTAMP_ASSERT_OK(plan_.run({out, 1, 0}, stream_));
  KERNSTAMP_ASSERT_OK(plan_.run(Sequence<int>{out, 0, 0}, stream_));
  KERNSTAMP_ASSERT_OK(plan_.run(Pitched<int>{out, 1, 0, 2, 3}, stream_));
  KERNSTAMP_ASSERT_OK(plan_.run(Pitched<int>{out, 1, 2, 0, 3}, stream_));
  EXPECT_EQ(launched_, 0);
}

TEST_F(FillOnModel, ForeignMemoryIsRefusedAtAnyLength) {
  auto foreign = Buffer<int>::allocate(Stream::create(model_.open()).value(), 8).value();
  Ints host(8);
  for (const auto& [out, words] : {std::pair{foreign.view(), "another context"},
                                   {foreign.view().slice(8), "another context"},
                                   {host, "host memory"}}) {
    for (const std::size_t count : {0, 4}) {
      const Args<int> ranges[] = {{buffer_.view()}, {out, 1, count}};
      for (const Status& status :
           {plan_.run({out, 1, count}, stream_), plan_.run(Sequence<int>{out, 0, count}, stream_),
            plan_.run(Pitched<int>{out, 1, count, 1, 2}, stream_),
            plan_.run_and_wait(ranges, stream_)}) {
        EXPECT_TRUE(is(status, Code::invalid_argument, words));
      }
    }
  }
  EXPECT_EQ(launched_, 0);
}

TEST_F(FillOnModel, PlanStreamAndMemoryMustAgree) {
  const fill::Plan<int> on_cpu = fill::plan<int>(Context()).value();
  const Args<int> args{buffer_.view()};
  EXPECT_TRUE(is(plan_.run(args), Code::invalid_argument, "needs a stream"));
  EXPECT_TRUE(is(on_cpu.run(args), Code::invalid_argument, "GPU memory"));
  EXPECT_TRUE(is(on_cpu.run(std::array{args}), Code::invalid_argument, "GPU memory"));
  EXPECT_TRUE(is(on_cpu.run({}, stream_), Code::invalid_argument, "takes no stream"));
  EXPECT_TRUE(is(plan_.run(args, Stream::create(model_.open()).value()), Code::invalid_argument,
                 "another context"));
  const Stream taken = std::move(stream_);
  EXPECT_TRUE(is(plan_.run(args, stream_), Code::invalid_argument, "moved from"));
  EXPECT_EQ(launched_, 0);
}

#if KERNSTAMP_HAS_CUDA

class FillOnGpu : public OnGpu {
 protected:
  [[nodiscard]] fill::Plan<int> plan() const {
    fill::register_kernels(gpu()).throw_if_error();
    return fill::plan<int>(gpu()).value();
  }
};

TEST_F(FillOnGpu, TheBlockingFormWaits) {
  const fill::Plan<int> ints = plan();
  auto pinned = cuda::PinnedBuffer<int>::allocate(gpu(), 1000).value();
  int* const host = pinned.view().data();
  std::fill_n(host, 1000, 0);
  const View<int> out = cuda::borrow(gpu(), host, 1000).value();
  stall(stream());
  KERNSTAMP_ASSERT_OK(ints.run_and_wait({out, 7}, stream()));
  EXPECT_EQ(Ints(host, host + 1000), Ints(1000, 7));
}

TEST_F(FillOnGpu, EveryFormReplaysFromAGraph) {
  const fill::Plan<int> ints = plan();
  const View<int> out = rig().place(Ints(1008));
  Ints expected = {-1, 0, 1, -2, -1, -2, -1, -1};
  const Graph graph(stream(), [&] {
    KERNSTAMP_ASSERT_OK(ints.run({out, -1}, stream()));
    KERNSTAMP_ASSERT_OK(ints.run(Sequence<int>{out.slice(1, 2)}, stream()));
    KERNSTAMP_ASSERT_OK(ints.run(Pitched<int>{out.slice(3), -2, 2, 1, 2}, stream()));
    std::vector<Args<int>> ranges;
    for (int i = 8; i < 1008; ++i) {
      ranges.push_back({out.slice(i, 1), 3 * i});
      expected.push_back(3 * i);
    }
    KERNSTAMP_ASSERT_OK(ints.run(ranges, stream()));
    std::fill(ranges.begin(), ranges.end(), Args<int>{out, 0, 0});  // the graph has its own copy
    KERNSTAMP_ASSERT_OK(ints.run(ranges, stream()));
    KERNSTAMP_ASSERT_OK(ints.run({out, 0, 0}, stream()));
  });
  EXPECT_EQ(graph.nodes(), 4U);  // a thousand ranges are one launch, and nothing is none
  EXPECT_EQ(rig().fetch(out), Ints(1008));
  for (int replay = 0; replay < 2; ++replay) {
    KERNSTAMP_ASSERT_OK(ints.run({out, 99}, stream()));
    graph.launch(stream());
    EXPECT_EQ(rig().fetch(out), expected);
  }
}

#endif

}  // namespace
}  // namespace kernstamp::detail
