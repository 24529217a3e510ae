// In place of the .cu sources, in a build where no GPU can be opened.
#include "embedding_bag/copy.h"
#include "embedding_bag/group_choice.h"
#include "embedding_bag/join.h"
#include "embedding_bag/lengths.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kNoDevice = 100;  // cudaErrorNoDevice

}  // namespace

int sum_lengths(const Call&, std::uint64_t*, std::uint64_t*, const Launch&) { return kNoDevice; }
int check_first_offset(const Call&, const Launch&) { return kNoDevice; }
int launch_copy(const GpuCall&, const Launch&) { return kNoDevice; }
int launch_join(std::span<const BagList>, const JoinedBags&, bool, const Launch&) {
  return kNoDevice;
}

const kernstamp::detail::KernelCode kSumLengthsCode = {nullptr};
const kernstamp::detail::KernelCode kCopyCode = {nullptr};
const kernstamp::detail::KernelCode kAnyGroupCode = {nullptr};

}  // namespace kernstamp::embedding_bag::detail
