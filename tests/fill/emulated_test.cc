// Runs the generated CUDA kernels on the CPU, in the memory of a model GPU.
#include "cuda/model.h"
#include "emulated_fill_kernels.h"
#include "kernstamp/detail/testing/cases.h"
#include "kernstamp/detail/testing/rig.h"

namespace kernstamp::fill::detail {

namespace core = kernstamp::detail;

void test_kernel(const core::Trial& trial);

namespace {

TEST(Emulated, EveryKernelPassesTheTester) {
  core::Model model;
  core::Rig rig(model.open());
  KERNSTAMP_ASSERT_OK(packs::register_emulated_fill(rig.context()));
  const std::vector<KernelInfo> kernels = rig.context().kernels();
  ASSERT_EQ(kernels.size(), 5U);
  for (const KernelInfo& kernel : kernels) {
    SCOPED_TRACE(kernel.name);
    test_kernel({rig, kernel, "step=1024,stream=0"});
  }
}

}  // namespace
}  // namespace kernstamp::fill::detail
