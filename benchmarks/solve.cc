// The fused solvers with one right-hand side: on a GPU beside the vendor's calls and a copy of as
// many bytes, and on the CPU alone, for which solve_beside_peers.py has the peers.
#include "kernstamp/solve.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "solve_vendor.h"
#include "timing.h"

namespace kernstamp::bench {
namespace {

using solve::Method;

struct Gpu {
  Context context;
  cuda::Stream stream;
};

std::size_t gpu_batch(std::size_t n) { return n <= 8 ? 1 << 20 : n <= 32 ? 1 << 17 : 1 << 15; }

// Column-major, as the vendor's calls need. A batch repeats them, since making gigabytes of random
// numbers would take far longer than solving them.
template <class T>
struct Systems {
  static constexpr std::size_t kDistinct = 1024;

  Systems(Method method, std::size_t size) : n(size), a(kDistinct * n * n), b(kDistinct * n) {
    static std::mt19937 random(std::random_device{}());
    std::uniform_real_distribution<T> uniform(-1, 1);
    for (T& element : a) element = uniform(random);
    for (T& element : b) element = uniform(random);
    for (std::size_t at = 0; method == Method::cholesky && at < a.size(); ++at) {
      const std::size_t i = at % n;
      const std::size_t j = at / n % n;
      if (i < j) a[at] = a[at - (j * n + i) + (i * n + j)];
      if (i == j) a[at] = static_cast<T>(n);
    }
  }

  // One random matrix in some thousands is singular in single precision, and gets NaN.
  void verify(const std::vector<T>& x) const {
    const auto lost = std::ranges::count_if(x, [](T value) { return std::isnan(value); });
    if (std::cmp_greater(lost, x.size() / 100)) throw std::runtime_error("too many systems failed");
    for (std::size_t row = 0; row < b.size(); ++row) {
      if (std::isnan(x[row])) continue;
      const std::size_t first = row / n * n;
      double residual = b[row];
      double scale = 0;
      for (std::size_t j = 0; j < n; ++j) {
        residual -= double{a[(first + j) * n + row % n]} * x[first + j];
        scale += std::abs(x[first + j]);
      }
      if (!(std::abs(residual) <= 8 * std::numeric_limits<T>::epsilon() * n * scale)) {
        throw std::runtime_error("a wrong solution");
      }
    }
  }

  std::size_t n;
  std::vector<T> a;
  std::vector<T> b;
};

template <class T>
cuda::Buffer<T> repeated(const Gpu& gpu, const std::vector<T>& values, std::size_t times) {
  cuda::Buffer<T> buffer = *cuda::Buffer<T>::allocate(gpu.stream, values.size() * times);
  const View<T> all = buffer.view();
  gpu.stream.copy(values, all.slice(0, values.size())).throw_if_error();
  for (std::size_t done = values.size(); done < all.size(); done *= 2) {
    gpu.stream.copy(all.slice(0, done), all.slice(done, done)).throw_if_error();
  }
  return buffer;
}

// `time(a, b, x)` returns seconds. The last systems of the batch are verified.
template <class T, class Time>
void add_on_gpu(const Gpu& gpu, const std::string& name, Method method, std::size_t n,
                const Time& time) {
  add_median(name, [=, &gpu](benchmark::State&) {
    const Systems<T> systems(method, n);
    const std::size_t times = gpu_batch(n) / systems.kDistinct;
    auto a = repeated(gpu, systems.a, times);
    auto b = repeated(gpu, systems.b, times);
    auto x = repeated(gpu, systems.b, times);
    const double seconds = time(a.view(), b.view(), x.view());
    std::vector<T> last(systems.b.size());
    gpu.stream.copy(x.view().slice(x.size() - last.size()), last).throw_if_error();
    gpu.stream.synchronize().throw_if_error();
    systems.verify(last);
    return seconds;
  });
}

template <class T>
void add_kernel(const Gpu* gpu, const std::string& name, const solve::Plan& plan) {
  const Method method = plan.problem().method;
  const auto n = static_cast<std::size_t>(plan.problem().n);
  const solve::Layout by_columns{solve::Order::column_major};
  if (gpu == nullptr) {
    return add_median(name + plan.kernel(), [=](benchmark::State&) {
      const Systems<T> systems(method, n);
      std::vector<T> x(systems.b.size());
      std::vector<std::int32_t> info(systems.kDistinct);
      const solve::Solve operation{info.size(), {systems.a, by_columns}, systems.b, x, 1, info};
      const double seconds = cpu_seconds([&] { plan.run(operation).throw_if_error(); });
      systems.verify(x);
      return seconds;
    });
  }
  add_on_gpu<T>(*gpu, name + plan.kernel(), method, n, [=](View<T> a, View<T> b, View<T> x) {
    auto info = *cuda::Buffer<std::int32_t>::allocate(gpu->stream, b.size() / n);
    const solve::Solve operation{info.size(), {a, by_columns}, b, x, 1, info.view()};
    return gpu_seconds(gpu->context, gpu->stream,
                       [&] { plan.run(operation, gpu->stream).throw_if_error(); });
  });
}

template <class T>
void add_gpu_peers(const Gpu& gpu, const std::string& name, [[maybe_unused]] Method method,
                   std::size_t n) {
  add_median(name + "floor", [&gpu, n](benchmark::State&) {
    auto memory = *cuda::Buffer<T>::allocate(gpu.stream, gpu_batch(n) * (n * n + 2 * n));
    const std::size_t half = memory.size() / 2;
    return gpu_seconds(gpu.context, gpu.stream, [&] {
      gpu.stream.copy(memory.view().slice(0, half), memory.view().slice(half)).throw_if_error();
    });
  });
#ifdef KERNSTAMP_HAS_CUSOLVER
  add_on_gpu<T>(gpu, name + "vendor", method, n, [=, &gpu](View<T> a, View<T>, View<T> x) {
    return vendor_seconds(gpu.context, gpu.stream, method, static_cast<int>(n), a, x);
  });
#endif
}

// With `every_kernel`, each one that fits a case, and else the one that a plan picks.
template <class T>
void add_cases(const Context& context, const Gpu* gpu, bool every_kernel) {
  const solve::Type type = sizeof(T) == 4 ? solve::Type::f32 : solve::Type::f64;
  for (const Method method : {Method::cholesky, Method::lu}) {
    for (const std::int64_t n : {2, 3, 4, 5, 6, 7, 8, 11, 12, 15, 16, 20, 24, 31, 32, 48, 63, 64}) {
      const std::string name = std::string("solve/") + (gpu != nullptr ? "gpu/" : "cpu/alone_") +
                               to_string(method) + "/" + to_string(type) + "/n" +
                               std::to_string(n) + "/";
      const Result<solve::Plan> best = solve::plan(context, {type, method, n});
      if (!best.ok()) continue;
      add_kernel<T>(gpu, name, *best);
      for (const KernelInfo& kernel :
           every_kernel ? context.kernels() : std::vector<KernelInfo>()) {
        const Result<solve::Plan> forced = solve::plan(context, {type, method, n}, {kernel.name});
        if (forced.ok() && kernel.name != best->kernel()) add_kernel<T>(gpu, name, *forced);
      }
      if (gpu != nullptr) {
        add_gpu_peers<T>(*gpu, name, method, n);
      } else {
        const std::size_t bytes = Systems<T>::kDistinct * n * (n + 2) * sizeof(T);
        add_median(name + "floor", [bytes](benchmark::State&) { return read_seconds(bytes); });
      }
    }
  }
}

void add_device(const Context& context, const Gpu* gpu, bool every_kernel) {
  solve::register_kernels(context).throw_if_error();
  add_cases<float>(context, gpu, every_kernel);
  add_cases<double>(context, gpu, every_kernel);
}

}  // namespace
}  // namespace kernstamp::bench

int main(int argc, char** argv) {
  using namespace kernstamp;
  std::optional<bench::Gpu> gpu;
  return bench::run_benchmarks(argc, argv, [&gpu](bool every_kernel) {
    bench::add_device(Context(), nullptr, every_kernel);
    const Result<Context> opened = cuda::open();
    if (!opened.ok()) return;
    gpu.emplace(bench::Gpu{*opened, *cuda::Stream::create(*opened)});
    bench::add_device(gpu->context, &*gpu, every_kernel);
#ifdef KERNSTAMP_HAS_CUSOLVER
    bench::add_median("solve/gpu/handle_look_up/kernstamp",
                      [](benchmark::State&) { return bench::handle_seconds(); });
#endif
  });
}
