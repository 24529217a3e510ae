// What a GPU plan refuses, on a model of a GPU, so that it is tested where there is none.
#include "cuda/model.h"

#include "cuda/support.h"
#include "kernstamp/detail/embedding_bag/call.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag {
namespace {

namespace core = kernstamp::detail;

class OnModel : public testing::Test {
 protected:
  OnModel() {
    static constexpr detail::CudaEntry kEntry = {[](const auto&, const auto&) { return 0; }};
    static constexpr core::KernelCode kCode = {&kEntry};
    static constexpr core::Kernel kKernel = {"idle", Target::cuda, nullptr, 0, &kCode};
    static constexpr core::Pack kPack = {core::kPackVersion, "model", "embedding_bag", &kKernel, 1};
    add_pack(gpu_, kPack).throw_if_error();
  }

  core::Model model_;
  Context gpu_ = model_.open();
};

TEST_F(OnModel, PlanningRefusesWhatOnlyTheCpuHas) {
  const auto refused = [&](const Problem& problem, const char* words) {
    EXPECT_TRUE(core::is(plan(gpu_, problem).status(), Code::unavailable, words));
  };
  refused({Table::u8_scale_first, 8}, "u8_scale_first: it runs on the CPU only");
  refused({.dim = 8, .mode = Mode::mean_by_weight}, "mean_by_weight");
  refused({.dim = 8, .mode = Mode::unpooled}, "unpooled");
  refused({.dim = 8, .output = Output::f16}, "16-bit output");
  EXPECT_TRUE(core::is(plan_group(gpu_, {{{.dim = 8}}}).status(), Code::unavailable, "CPU only"));
}

TEST_F(OnModel, SoDoesRunning) {
  if (core::kHasCuda && !cuda::open().ok()) {
    GTEST_SKIP() << "in a CUDA build, planning loads a real kernel, and there is no GPU";
  }
  const Plan sums = plan(gpu_, {.dim = 8}).value();
  const cuda::Stream stream = cuda::Stream::create(gpu_).value();
  const auto refused = [&](const Args& args, const char* words) {
    EXPECT_TRUE(core::is(sums.run(args, stream), Code::unavailable, words));
  };
  KERNSTAMP_ASSERT_OK(sums.run({.out_stride = 8}, stream));
  std::int64_t count = 0;
  refused({.out_stride = 9}, "out_stride: it runs on the CPU only");
  refused({.bag_size = 1}, "bag_size");
  refused({.pruning = {.minus_one = true}}, "pruning");
  refused({.pruning = {.map = View<const std::int32_t>()}}, "pruning");
  refused({.bad_index = BadIndex::skip}, "BadIndex::skip");
  refused({.skipped = {&count, 1}}, "skipped");
  refused({.threads = {2}}, "threads");
}

}  // namespace
}  // namespace kernstamp::embedding_bag
