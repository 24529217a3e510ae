#include "timing.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string_view>

#include "kernstamp/detail/queue.h"

namespace kernstamp::bench {
namespace {

constexpr int kSamples = 15;
bool any_failed = false;

}  // namespace

double gpu_seconds(const Context& gpu, const cuda::Stream& stream,
                   const std::function<void()>& queue_work) {
  const cuda::Event start = cuda::Event::create(gpu, cuda::Event::Timing::on).value();
  const cuda::Event stop = cuda::Event::create(gpu, cuda::Event::Timing::on).value();
  if constexpr (detail::kHasCuda) {
    if (keep_busy(stream.native()) != 0) throw std::runtime_error("the busy kernel did not launch");
  }
  start.record(stream).throw_if_error();
  queue_work();
  stop.record(stream).throw_if_error();
  stream.synchronize().throw_if_error();
  return stop.seconds_since(start).value();
}

double cpu_seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void add_median(const std::string& name, const std::function<double(benchmark::State&)>& sample) {
  const auto body = [sample](benchmark::State& state) {
    try {
      while (state.KeepRunning()) state.SetIterationTime(sample(state));
    } catch (const std::exception& error) {
      any_failed = true;
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->UseManualTime()
      ->Iterations(1)
      ->Repetitions(kSamples)
      ->ReportAggregatesOnly()
      ->Unit(benchmark::kMicrosecond);
}

int run_benchmarks(int argc, char** argv, const std::function<void(bool)>& add_all) {
  const auto is_ours = [](const char* word) { return std::string_view(word) == "--every-kernel"; };
  const int given = argc;
  argc = static_cast<int>(std::remove_if(argv, argv + argc, is_ours) - argv);
  const bool every_kernel = argc != given;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    add_all(every_kernel);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return any_failed ? 1 : 0;
}

}  // namespace kernstamp::bench
