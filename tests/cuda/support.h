// What the tests of the CUDA owners and of fills share.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <string_view>
#include <thread>
#include <vector>

#include "kernstamp/cuda.h"
#include "kernstamp/detail/testing/rig.h"

#if KERNSTAMP_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace kernstamp::detail {

// Whether the status has this code, and these words in its sentence.
inline testing::AssertionResult is(const Status& status, Code code, std::string_view words = "") {
  if (status.code() == code && status.message().find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << to_string(status.code()) << ": " << status.message();
}

template <class T>
std::vector<std::remove_const_t<T>> download(const cuda::Stream& stream, View<T> view) {
  std::vector<std::remove_const_t<T>> values(view.size());
  stream.copy(view, values).throw_if_error();
  stream.synchronize().throw_if_error();
  return values;
}

// A fixture for tests that need a real GPU.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override { rig_ = Rig::open(Target::cuda); }
  [[nodiscard]] Rig& rig() const { return *rig_; }
  [[nodiscard]] const Context& gpu() const { return rig_->context(); }
  [[nodiscard]] const cuda::Stream& stream() const { return *rig_->stream(); }

 private:
  std::unique_ptr<Rig> rig_;
};

#if KERNSTAMP_HAS_CUDA

// Holds a real stream back, so that whatever fails to wait for it runs first.
inline void stall(const cuda::Stream& stream) {
  const auto sleep = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  ASSERT_EQ(cudaLaunchHostFunc(stream.native(), sleep, nullptr), cudaSuccess);
}

// What `queue_work` puts on a stream. The capture fails if it waits or allocates out of order.
class Graph {
 public:
  template <class QueueWork>
  Graph(const cuda::Stream& stream, const QueueWork& queue_work) {
    EXPECT_EQ(cudaStreamBeginCapture(stream.native(), cudaStreamCaptureModeGlobal), cudaSuccess);
    queue_work();
    EXPECT_EQ(cudaStreamEndCapture(stream.native(), &graph_), cudaSuccess);
    EXPECT_EQ(cudaGraphInstantiate(&executable_, graph_), cudaSuccess);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  [[nodiscard]] std::size_t nodes() const {
    std::size_t count = 0;
    EXPECT_EQ(cudaGraphGetNodes(graph_, nullptr, &count), cudaSuccess);
    return count;
  }

  void launch(const cuda::Stream& stream) const {
    EXPECT_EQ(cudaGraphLaunch(executable_, stream.native()), cudaSuccess);
  }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

#endif

}  // namespace kernstamp::detail
