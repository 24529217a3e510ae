// What only the real libraries can show.
#include <cuda_runtime_api.h>
#include <cusolverDn.h>

#include <cstdlib>
#include <latch>
#include <set>
#include <thread>

#include "cusolver/poisson.h"
#include "kernstamp/detail/testing/rig.h"

namespace kernstamp::cusolver {
namespace {

// For compute-sanitizer's leak check.
class Release : public testing::Environment {
  void TearDown() override { static_cast<void>(release_handles()); }
};
const testing::Environment* const kRelease = testing::AddGlobalTestEnvironment(new Release);

using Vendor = kernstamp::detail::OnEachTarget;
using VendorDeathTest = Vendor;

cudaStream_t stream_of(const Lease<cusolverDnContext>& lease) {
  cudaStream_t stream = nullptr;
  EXPECT_EQ(cusolverDnGetStream(lease.get(), &stream), CUSOLVER_STATUS_SUCCESS);
  return stream;
}

TEST(Handles, AreAnErrorWithNoGpu) {
  if (cuda::open().ok()) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_EQ(dense_handle().status().code(), Code::unavailable);
  EXPECT_EQ(sparse_handle().status().code(), Code::unavailable);
}

TEST_P(Vendor, AHandleIsBoundToTheCallersStream) {
  EXPECT_EQ(stream_of(*dense_handle(rig().stream()->native())), rig().stream()->native());
  EXPECT_EQ(stream_of(*dense_handle()), cudaStreamPerThread);
  EXPECT_NE(sparse_handle()->get(), nullptr);
}

TEST_P(Vendor, AThousandShortThreadsShareOneHandle) {
  std::set<cusolverDnContext*> seen;
  for (int i = 0; i < 1000; ++i) std::thread([&] { seen.insert(dense_handle()->get()); }).join();
  EXPECT_EQ(seen.size(), 1U);
}

TEST_P(Vendor, SolvesAHugePoissonProblem) {
  Poisson<double> problem(500);
  KERNSTAMP_ASSERT_OK(solve_sparse(problem.system(), *rig().stream()));
  EXPECT_TRUE(problem.is_solved(1e-9));
}

// Returns whether a new context gets a handle that works. In a process of its own, since a reset
// would take the other tests' memory.
bool survives_reset() {
  static std::latch holding(1);
  std::thread([] {
    const auto dense = dense_handle();
    const auto sparse = sparse_handle();
    holding.count_down();
    std::latch(1).wait();
  }).detach();
  holding.wait();
  if (!dense_handle().ok() || !sparse_handle().ok() || cudaDeviceReset() != cudaSuccess)
    return false;
  Poisson<double> problem(4);
  const cuda::Stream stream = *cuda::Stream::create(*cuda::open());
  return solve_sparse(problem.system(), stream).ok() && problem.is_solved(1e-13) &&
         dense_handle().ok();
}

TEST_P(VendorDeathTest, HugeResetAndExitWhileThreadsHoldHandles) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // CUDA does not survive a plain fork
  EXPECT_EXIT(std::exit(survives_reset() ? 0 : 1), testing::ExitedWithCode(0), "");
}

INSTANTIATE_TEST_SUITE_P(, Vendor, testing::Values(Target::cuda), Vendor::name);
INSTANTIATE_TEST_SUITE_P(, VendorDeathTest, testing::Values(Target::cuda), Vendor::name);

}  // namespace
}  // namespace kernstamp::cusolver
