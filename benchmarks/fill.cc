// Fills beside their peers: the CUDA driver's memset, and memset and std::fill on the CPU.
#include "kernstamp/fill.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "timing.h"

#if KERNSTAMP_HAS_CUDA
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#endif

namespace kernstamp::bench {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;
constexpr std::size_t kRanges = 1000;
constexpr std::size_t kRangeBytes = 4 * kKiB;

using Work = std::function<void()>;

// Its bytes all differ, so that no compiler or library can turn the fill into a memset.
template <class T>
T value_of(std::size_t seed = 0) {
  std::uint8_t bytes[sizeof(T)];
  std::iota(std::begin(bytes), std::end(bytes), static_cast<std::uint8_t>(seed % 200 + 1));
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

// The memory that the benchmarks of one context share, taken when the first of them runs.
class Arena {
 public:
  Arena(const Context& context, bool on_gpu, bool every_kernel)
      : context_(context), every_kernel_(every_kernel) {
    fill::register_kernels(context).throw_if_error();
    if (on_gpu) stream_ = cuda::Stream::create(context).value();
  }

  [[nodiscard]] const cuda::Stream* stream() const { return stream_ ? &*stream_ : nullptr; }
  [[nodiscard]] std::size_t capacity() const { return (stream_ ? 2048 : 256) * kMiB; }

  // The plan that a user gets, or with --every-kernel one for each kernel.
  template <class T>
  [[nodiscard]] std::vector<fill::Plan<T>> plans() const {
    if (!every_kernel_) return {fill::plan<T>(context_).value()};
    std::vector<fill::Plan<T>> plans;
    for (const KernelInfo& kernel : context_.kernels()) {
      const Result<fill::Plan<T>> plan = fill::plan<T>(context_, {kernel.name});
      if (plan.ok() && kernel.pack != "reference") plans.push_back(*plan);
    }
    return plans;
  }

  template <class T>
  View<T> view(std::size_t bytes) {
    if (memory_.empty() && stream_) {
      device_ = cuda::Buffer<std::uint8_t>::allocate(*stream_, capacity()).value();
      memory_ = device_->view();
    } else if (memory_.empty()) {
      host_.resize(capacity() + 64);
      memory_ = View(host_).slice(-reinterpret_cast<std::uintptr_t>(host_.data()) % 64);
    }
    return detail::ViewAccess::make(reinterpret_cast<T*>(memory_.data()), bytes / sizeof(T),
                                    detail::extent(memory_).place);
  }

  template <class T, class Args>
  void run(const fill::Plan<T>& plan, const Args& args) const {
    const Status status = stream_ ? plan.run(args, *stream_) : plan.run(args);
    if (!status.ok()) throw Error(status);
  }

  // Checks `work` against `expected(i)`. Past 8 MiB, only the first and the last MiB are read.
  template <class T>
  void verify(std::size_t bytes, const Work& work, const std::function<T(std::size_t)>& expected) {
    const View<T> all = view<T>(bytes);
    const std::size_t size = (bytes <= 8 * kMiB ? bytes : kMiB) / sizeof(T);
    for (const std::size_t first : {std::size_t{0}, all.size() - size}) {
      std::vector<T> part(size);
      copy(View(part), all.slice(first, size));
      work();
      copy(all.slice(first, size), View(part));
      for (std::size_t i = 0; i < size; ++i) {
        if (part[i] != expected(first + i)) throw std::runtime_error("wrong result");
      }
    }
  }

  // With the caches as a call leaves them. On the CPU, a mean over enough calls for the clock.
  double time(std::size_t bytes, const Work& work) const {
    work();
    if (stream_) return gpu_seconds(context_, *stream_, work);
    const std::size_t calls = std::max<std::size_t>(1, 64 * kMiB / bytes);
    return cpu_seconds([&] {
             for (std::size_t i = 0; i < calls; ++i) work();
           }) /
           static_cast<double>(calls);
  }

  // From a call until the host knows that the GPU has finished: a mean, with the caches warm.
  double time_on_host(const Work& work) const {
    constexpr int kCalls = 8;
    const auto call = [&] {
      work();
      stream()->synchronize().throw_if_error();
    };
    call();
    const double seconds = cpu_seconds([&] {
      for (int i = 0; i < kCalls; ++i) call();
    });
    return seconds / kCalls;
  }

 private:
  template <class T>
  void copy(View<T> from, View<T> to) const {
    if (!stream_) {
      std::memcpy(to.data(), from.data(), from.size() * sizeof(T));
      return;
    }
    stream_->copy(from, to).throw_if_error();
    stream_->synchronize().throw_if_error();
  }

  Context context_;
  bool every_kernel_;
  std::optional<cuda::Stream> stream_;
  std::optional<cuda::Buffer<std::uint8_t>> device_;
  std::vector<std::uint8_t> host_;
  View<std::uint8_t> memory_;
};

// One line of the report, but for who does the work.
template <class T>
struct Cell {
  std::shared_ptr<Arena> arena;
  std::string name;
  std::size_t bytes;  // that are written
  std::size_t span;   // from the first of them to the last
  std::function<T(std::size_t)> expected;
  bool on_host = false;
  std::size_t bits = 8 * sizeof(T);  // in its name

  // `prepare` is given the memory, and returns the work to time.
  void add(const std::string& who, const std::function<Work(View<T>)>& prepare) const {
    const std::string path = std::string(arena->stream() ? "fill/gpu/" : "fill/cpu/") + name + "/" +
                             std::to_string(bits) + "/" + std::to_string(bytes) + "/" + who;
    add_median(path, [cell = *this, prepare, work = std::make_shared<Work>()](benchmark::State&) {
      Arena& memory = *cell.arena;
      if (!*work) {
        const Work untried = prepare(memory.view<T>(cell.span));
        memory.verify(cell.span, untried, cell.expected);
        *work = untried;
      }
      return cell.on_host ? memory.time_on_host(*work) : memory.time(cell.bytes, *work);
    });
  }

  template <class MakeArgs>
  void add_kernels(const MakeArgs& make_args) const {
    for (const fill::Plan<T>& plan : arena->plans<T>()) {
      add(plan.kernel(), [=, &memory = *arena](View<T> out) -> Work {
        return [&memory, plan, args = make_args(out)] { memory.run(plan, args); };
      });
    }
  }
};

// cuMemsetD32Async, found at run time so that the program starts without a driver.
void driver_fill([[maybe_unused]] View<std::uint32_t> out, [[maybe_unused]] std::uint32_t value,
                 [[maybe_unused]] const cuda::Stream& stream) {
#if KERNSTAMP_HAS_CUDA
  static const auto memset32 = [] {
    void* entry = nullptr;
    cudaGetDriverEntryPointByVersion("cuMemsetD32Async", &entry, 12000, cudaEnableDefault, nullptr);
    if (entry == nullptr) throw std::runtime_error("the driver has no cuMemsetD32Async");
    return reinterpret_cast<PFN_cuMemsetD32Async_v3020>(entry);
  }();
  const auto address = reinterpret_cast<CUdeviceptr>(out.data());
  if (memset32(address, value, out.size(), stream.native()) == CUDA_SUCCESS) return;
#endif
  throw std::runtime_error("cuMemsetD32Async failed");
}

// A peer that has one width alone writes as many bytes beside every width.
template <class T, class Word, class Fill>
void add_peer(const Cell<T>& beside, const std::string& who, Fill fill) {
  const Word value = value_of<Word>();
  Cell<Word> cell{beside.arena, beside.name, beside.bytes, beside.span,
                  [=](std::size_t) { return value; }};
  cell.bits = beside.bits;
  cell.add(who, [=](View<Word> out) -> Work { return [=] { fill(out, value); }; });
}

template <class T>
void add_constant(const std::shared_ptr<Arena>& arena, std::size_t bytes) {
  const T value = value_of<T>();
  const Cell<T> cell{arena, "constant", bytes, bytes, [=](std::size_t) { return value; }};
  cell.add_kernels([=](View<T> out) { return fill::Args<T>{out, value}; });
  if (const cuda::Stream* stream = arena->stream()) {
    add_peer<T, std::uint32_t>(cell, "cuMemsetD32Async", [=](auto out, std::uint32_t word) {
      driver_fill(out, word, *stream);
    });
    return;
  }
  add_peer<T, std::uint8_t>(cell, "memset", [](auto out, std::uint8_t byte) {
    std::memset(out.data(), byte, out.size());
  });
  cell.add("std_fill", [=](View<T> out) -> Work {
    return [=] { std::fill(out.data(), out.data() + out.size(), value); };
  });
}

// Every other 4 KiB, each with a value of its own.
template <class T>
void add_ranges(const std::shared_ptr<Arena>& arena, bool on_host) {
  constexpr std::size_t kCount = kRangeBytes / sizeof(T);
  const auto expected = [](std::size_t i) {
    return i / kCount % 2 == 0 ? value_of<T>(i / kCount / 2) : T{};
  };
  const auto ranges_of = [](View<T> out) {
    std::vector<fill::Args<T>> ranges(kRanges);
    for (std::size_t i = 0; i < kRanges; ++i) {
      ranges[i] = {out.slice(2 * i * kCount, kCount), value_of<T>(i)};
    }
    return ranges;
  };
  const std::size_t bytes = kRanges * kRangeBytes;
  const Cell<T> cell{arena,  on_host ? "ranges_host_time" : "ranges", bytes, 2 * bytes, expected,
                     on_host};
  cell.add_kernels(ranges_of);
  if constexpr (sizeof(T) == 4) {
    cell.add("cuMemsetD32Async", [=](View<T> out) -> Work {
      return [stream = arena->stream(), ranges = ranges_of(out)] {
        for (const fill::Args<T>& range : ranges) driver_fill(range.out, range.value, *stream);
      };
    });
  }
}

void add_shapes(const std::shared_ptr<Arena>& arena) {
  using T = std::uint32_t;
  constexpr std::size_t kBytes = 64 * kMiB;
  constexpr std::size_t kColumns = 1024;
  constexpr std::size_t kPitch = 1152;
  constexpr std::size_t kRows = kBytes / sizeof(T) / kColumns;
  const T value = value_of<T>();

  Cell<T>{arena, "sequence", kBytes, kBytes, [](std::size_t i) { return static_cast<T>(i); }}
      .add_kernels([](View<T> out) { return fill::Sequence<T>{out}; });
  Cell<T>{arena, "misaligned", kBytes, kBytes + sizeof(T),
          [=](std::size_t i) { return i == 0 ? 0 : value; }}
      .add_kernels([=](View<T> out) { return fill::Args<T>{out.slice(1), value}; });
  Cell<T>{arena, "pitched", kBytes, kRows * kPitch * sizeof(T),
          [=](std::size_t i) { return i % kPitch < kColumns ? value : 0; }}
      .add_kernels(
          [=](View<T> out) { return fill::Pitched<T>{out, value, kRows, kColumns, kPitch}; });
}

template <class... T>
void add_context(const std::shared_ptr<Arena>& arena, std::initializer_list<std::size_t> sizes) {
  for (const std::size_t bytes : sizes) (add_constant<T>(arena, bytes), ...);
  add_shapes(arena);
  if (arena->stream() == nullptr) return;
  for (const bool on_host : {false, true}) (add_ranges<T>(arena, on_host), ...);
}

void add_all(bool every_kernel) {
  constexpr auto add =
      add_context<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, __uint128_t>;
  const Context cpu;
  const Result<Context> gpu = cuda::open();
  add(std::make_shared<Arena>(cpu, false, every_kernel),
      {4 * kKiB, 16 * kKiB, 256 * kKiB, 4 * kMiB, 16 * kMiB, 32 * kMiB, 64 * kMiB, 256 * kMiB});
  if (!gpu.ok()) return;
  add(std::make_shared<Arena>(*gpu, true, every_kernel),
      {4 * kKiB, kMiB, 4 * kMiB, 16 * kMiB, 64 * kMiB, 256 * kMiB, 2048 * kMiB});
}

}  // namespace
}  // namespace kernstamp::bench

int main(int argc, char** argv) {
  return kernstamp::bench::run_benchmarks(argc, argv, kernstamp::bench::add_all);
}
