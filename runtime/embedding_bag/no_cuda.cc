// In place of the .cu sources, in a build where no GPU can be opened.
#include "embedding_bag/group_kernel.h"
#include "embedding_bag/lengths.h"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kNoDevice = 100;  // cudaErrorNoDevice

}  // namespace

int sum_lengths(const Call&, std::uint64_t*, std::uint64_t*, const Launch&) { return kNoDevice; }
int check_first_offset(const Call&, const Launch&) { return kNoDevice; }
Variant variant_for(const Call&) {
  return {.number = 0, .aligned = false, .teams = 1, .tiling = {1, 1}};
}
int pool_group(const GroupLayout&, const GpuCall&, const Launch&) { return kNoDevice; }

const kernstamp::detail::KernelCode kSumLengthsCode = {nullptr};
const kernstamp::detail::KernelCode kGroupCode = {nullptr};

}  // namespace kernstamp::embedding_bag::detail
