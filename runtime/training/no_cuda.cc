// In place of the .cu sources, in a build where no GPU can be opened.
#include "training/gpu_steps.h"

namespace kernstamp::training::detail {
namespace {

constexpr int kNoDevice = 100;  // cudaErrorNoDevice

}  // namespace

int deliver(const void*, std::size_t, void*, Zeros, const Launch&) { return kNoDevice; }
int sort_small(Pairs&, Pairs&, std::uint32_t, int, std::uint32_t*, const Launch&) {
  return kNoDevice;
}
int make_keys(const KeysCall&, const Launch&) { return kNoDevice; }
int rank_rows(const RanksCall&, const Launch&) { return kNoDevice; }
int read_rows(const RowsCall&, const Launch&) { return kNoDevice; }
int clear_rows(std::uint8_t*, std::int64_t, std::int64_t, std::int64_t, const Launch&) {
  return kNoDevice;
}

const KernelCode kSortingCode = {nullptr};
const KernelCode kGradientsCode = {nullptr};

}  // namespace kernstamp::training::detail
