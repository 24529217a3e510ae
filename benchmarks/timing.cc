#include "timing.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "kernstamp/detail/queue.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::bench {
namespace {

double between_quartiles(const std::vector<double>& samples) {
  std::vector<double> sorted = samples;
  std::ranges::sort(sorted);
  return sorted.empty() ? 0 : sorted[sorted.size() * 3 / 4] - sorted[sorted.size() / 4];
}

void describe_machine() {
  const Context cpu;
  const std::string model = detail::ContextAccess::state(cpu).model();
  benchmark::AddCustomContext("CPU", model + " (" + cpu.name() + ")");
  if (const Result<Context> gpu = cuda::open(); gpu.ok()) {
    benchmark::AddCustomContext("GPU", gpu->name());
  }
#ifdef __clang__
  benchmark::AddCustomContext("compiler", __VERSION__);
#else
  benchmark::AddCustomContext("compiler", "GCC " __VERSION__);
#endif
}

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

double read_seconds(std::size_t bytes) {
  static std::vector<char> memory;
  memory.resize(std::max(memory.size(), bytes), 1);
  const std::size_t passes = std::max<std::size_t>(1, (std::size_t{16} << 20) / bytes);
  const auto read = [&] {
    for (std::size_t pass = 0; pass < passes; ++pass) {
      benchmark::DoNotOptimize(std::memchr(memory.data(), 0, bytes));
      benchmark::ClobberMemory();
    }
  };
  read();
  return cpu_seconds(read) / static_cast<double>(passes);
}

double copy_seconds(const Context& gpu, const cuda::Stream& stream, std::size_t bytes) {
  constexpr std::size_t kHalf = std::size_t{1} << 30;
  auto memory = *cuda::Buffer<std::byte>::allocate(stream, 2 * kHalf);
  const View<std::byte> all = memory.view();
  const auto copy = [&] { stream.copy(all.slice(0, kHalf), all.slice(kHalf)).throw_if_error(); };
  copy();
  return gpu_seconds(gpu, stream, copy) * static_cast<double>(bytes) / (2 * kHalf);
}

void add_median(const std::string& name, const std::function<double(benchmark::State&)>& sample,
                int samples) {
  const auto body = [name, sample](benchmark::State& state) {
    try {
      while (state.KeepRunning()) state.SetIterationTime(sample(state));
    } catch (const std::exception& error) {
      // Google Benchmark 1.7 crashes if only some of a case's repetitions report an error.
      std::cerr << name << ": " << error.what() << '\n';
      std::quick_exit(1);
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->UseManualTime()
      ->Iterations(1)
      ->Repetitions(samples)
      ->ComputeStatistics("spread", between_quartiles)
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
    describe_machine();
    add_all(every_kernel);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}

}  // namespace kernstamp::bench
