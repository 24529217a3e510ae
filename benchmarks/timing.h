// How every benchmark takes its times.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <string>

#include "kernstamp/cuda.h"

namespace kernstamp::bench {

inline constexpr int kSamples = 15;

// Seconds between events around `queue_work`. They are queued behind a busy kernel, so the time
// that the host takes to launch is left out.
double gpu_seconds(const Context& gpu, const cuda::Stream& stream,
                   const std::function<void()>& queue_work);

double cpu_seconds(const std::function<void()>& work);

// Floors. One core reads this many bytes in order, from wherever a second pass finds them.
double read_seconds(std::size_t bytes);
// This many bytes, read or written, at the rate of a large copy.
double copy_seconds(const Context& gpu, const cuda::Stream& stream, std::size_t bytes);

// `name` is a case, and then a kernel, a peer or "floor".
// Reports the median of some calls of `sample`, which returns seconds. If it throws, as it must on
// a wrong result, the program says why and exits with status 1.
void add_median(const std::string& name, const std::function<double(benchmark::State&)>& sample,
                int samples = kSamples);

// The body of main(). `add_all` is told whether --every-kernel was given.
int run_benchmarks(int argc, char** argv, const std::function<void(bool every_kernel)>& add_all);

// Returns a cudaError_t.
int keep_busy(CUstream_st* stream);

}  // namespace kernstamp::bench
