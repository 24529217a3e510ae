#include "timing.h"

namespace kernstamp::bench {
namespace {

__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

}  // namespace

int keep_busy(CUstream_st* stream) {
  constexpr long long kCycles = 400'000;  // some 200 us, far longer than a few launches take
  spin<<<1, 1, 0, stream>>>(kCycles);
  return cudaGetLastError();
}

}  // namespace kernstamp::bench
