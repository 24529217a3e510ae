// Runs the generated CUDA kernels on the CPU, dressed as CPU kernels for the family's tester.
#include <vector>

#include "embedding_bag/faults.h"
#include "embedding_bag/lengths.h"
#include "emulated_kernels.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/detail/testing/cases.h"
#include "kernstamp/detail/testing/rig.h"

namespace kernstamp::embedding_bag::detail {

namespace core = kernstamp::detail;

void test_kernel(const core::Trial& trial);

namespace {

const CudaEntry* under_test = nullptr;

// The tester gives a CUDA kernel whole calls only.
bool pool(const CpuCall& given, const Share& /*share*/, std::int64_t& /*skipped*/) {
  Call call = static_cast<const Call&>(given);
  std::vector<std::uint64_t> offsets = {0};
  if (call.lengths) {
    for (std::int64_t bag = 0; bag < call.bags; ++bag) {
      offsets.push_back(offsets.back() + integer_at(call.bounds, call.wide_bounds, bag));
    }
    use_summed_lengths(call, offsets.data());
  }
  core::FaultGate gate{};
  core::FaultRecord record{};
  EXPECT_EQ(under_test->pool(call, {nullptr, {&gate, &record, describe, 0}, 1}), 0);
  EXPECT_EQ(describe(record.fault).message(), describe(find_fault(given)).message());
  return record.describe == nullptr;
}

TEST(Emulated, EveryKernelPassesTheTester) {
  const Context listing;
  KERNSTAMP_ASSERT_OK(packs::register_emulated(listing));
  const core::Pack& pack = *core::ContextAccess::state(listing).packs.at(0);
  ASSERT_GT(pack.kernel_count, 0U);
  for (core::Kernel kernel : std::span(pack.kernels, pack.kernel_count)) {
    under_test = static_cast<const CudaEntry*>(kernel.code->entry);
    const CpuEntry entry = {pool, false};
    const core::KernelCode code = {&entry};
    kernel.target = Target::scalar;
    kernel.code = &code;
    const core::Pack dressed = {core::kPackVersion, "dressed", "embedding_bag", &kernel, 1};
    core::Rig rig{Context()};
    KERNSTAMP_ASSERT_OK(add_pack(rig.context(), dressed));

    const KernelInfo info = rig.context().kernels().at(0);
    const std::string& dim = info.axes.back().second;
    // One dim for each of an any-size kernel's slices.
    for (const std::string& size :
         dim == "any" ? std::vector<std::string>{"3", "12", "160"} : std::vector{dim}) {
      SCOPED_TRACE(info.name + " at dim " + size);
      test_kernel({rig, info, "reach=64,dim=" + size});
    }
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
