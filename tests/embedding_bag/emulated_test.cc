// The tests of a GPU, with kernels that run on the CPU. The library's own definitions of these
// functions stay in their archives.
#include "embedding_bag/fixture.h"
#include "embedding_bag/lengths.h"
#include "emulated_kernels.h"

namespace kernstamp::embedding_bag {

std::vector<Target> tested_targets() { return {Target::cuda}; }

Status register_kernels(const Context& context) { return packs::register_emulated(context); }

TEST(TunedGroups, GetTheKernelForTheirSizes) {
  const auto rig = kernstamp::detail::Rig::open(Target::cuda);
  KERNSTAMP_ASSERT_OK(register_kernels(rig->context()));
  const auto schedule_of = [&](const Group& group, std::uint64_t batch) {
    const std::string name = plan_group(rig->context(), group, {.typical = {batch}})->kernel();
    return name.substr(name.rfind('.') + 1);
  };
  const Feature wide{Table::f16, 8, rig->place(Bytes(16))};
  EXPECT_EQ(schedule_of({{wide, wide}}, 65536), "c8u8w24s32");
  EXPECT_EQ(schedule_of({{wide, wide}}, 32), "c4u4w32s32");

  const Feature four_rows{Table::f16, 6, rig->place(Bytes(48))};
  const Feature many_rows{Table::f16, 6, rig->place(Bytes(48000))};
  EXPECT_NE(schedule_of({{four_rows}}, 0).find("t128"), std::string::npos);
  EXPECT_NE(schedule_of({{many_rows}}, 0).find("t64"), std::string::npos);
}

// These two stand in for kernels that use CUB, which is not emulated.
int detail::sum_lengths(const Call& call, std::uint64_t* offsets, std::uint64_t*, const Launch&) {
  offsets[0] = 0;
  for (std::int64_t bag = 0; bag < call.bags; ++bag) {
    offsets[bag + 1] = offsets[bag] + integer_at(call.bounds, call.wide_bounds, bag);
  }
  return 0;
}

int detail::check_first_offset(const Call& call, const Launch& launch) {
  const Fault fault = first_offset_fault(call);
  if (fault.kind != kNoFault) *launch.faults.record = {fault, launch.faults.describe};
  return 0;
}

const kernstamp::detail::KernelCode detail::kSumLengthsCode = {nullptr};

}  // namespace kernstamp::embedding_bag
