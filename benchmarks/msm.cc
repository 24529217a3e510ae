// Sums of fresh random scalars, each checked through the bases' discrete logarithms. A time is the
// host's, for one call that returns the point, with the scalars on the plan's device.
#include "kernstamp/msm.h"

#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "msm/engine.h"
#include "testing/msm/reference.h"
#include "timing.h"

namespace kernstamp::bench {
namespace {

using msm::detail::Bytes;
using msm::detail::Number;

// Longer lists repeat these points, which changes neither the arithmetic nor the memory traffic.
constexpr std::size_t kDistinctPoints = (1 << 16) + 1;
constexpr std::size_t kWords = msm::kScalarBytes / sizeof(std::uint64_t);

struct Scalars {
  const char* name;
  int bits;
  bool equal = false;
  int uniform_tenths = 0;  // of the scalars, at random places
};

constexpr Scalars kUniform = {"uniform", 256};
constexpr Scalars kSkewed[] = {{"equal", 256, true}, {"0_or_1", 1},  {"8_bit", 8},
                               {"16_bit", 16},       {"64_bit", 64}, {"witness", 1, false, 1}};

struct Setting {
  bool on_gpu;
  std::string curve;
  int log_count;
  std::size_t precompute_bytes;

  bool operator==(const Setting&) const = default;
};

Context open(bool on_gpu) {
  const Context context = on_gpu ? *cuda::open() : Context();
  msm::register_kernels(context).throw_if_error();
  return context;
}

// Bases, of which point i is (i mod kDistinctPoints + 1) kStep G.
class Bench {
 public:
  explicit Bench(const Setting& setting)
      : setting_(setting),
        count_(std::size_t{1} << setting.log_count),
        context_(open(setting.on_gpu)),
        stream_(setting.on_gpu ? std::optional(*cuda::Stream::create(context_)) : std::nullopt),
        plan_(*msm::plan(context_, {setting.curve})),
        curve_(msm::detail::Access::table(load({}, 0)).engine->curve()),
        bases_(load(points(), setting.precompute_bytes)) {
    benchmark::DoNotOptimize(time(kUniform));  // warms the pool
  }

  [[nodiscard]] const Setting& setting() const { return setting_; }

  double time(const Scalars& kind) {
    const std::vector<std::uint64_t> scalars = draw(kind);
    Bytes out(plan_.point_bytes(msm::Encoding::big_endian));
    msm::Args args = {.scalars = scalars, .out = out, .encoding = msm::Encoding::big_endian};
    std::optional<cuda::Buffer<std::uint64_t>> on_device;
    if (stream_) {
      args.scalars =
          on_device.emplace(*cuda::Buffer<std::uint64_t>::copy_of(*stream_, scalars)).view();
      stream_->synchronize().throw_if_error();
    }
    workspace_bytes_ = *plan_.workspace_bytes(bases_, args);
    const double seconds = cpu_seconds([&] {
      (stream_ ? plan_.run(bases_, args, *stream_) : plan_.run(bases_, args)).throw_if_error();
    });
    if (out != expected(scalars)) throw std::runtime_error("the sum is wrong");
    return seconds;
  }

  void report(benchmark::State& state) const {
    state.counters["bases_MiB"] = static_cast<double>(bases_.bytes()) / (1 << 20);
    state.counters["workspace_MiB"] = static_cast<double>(workspace_bytes_) / (1 << 20);
  }

 private:
  static constexpr std::uint64_t kStep = 0x9e3779b97f4a7c15;

  [[nodiscard]] Bytes points() const {
    const std::size_t distinct = std::min(count_, kDistinctPoints);
    const Bytes some = curve_.multiples(kStep, kStep, distinct, msm::Encoding::native);
    Bytes all(count_ * plan_.point_bytes(msm::Encoding::native));
    for (std::size_t at = 0; at < all.size(); at += some.size()) {
      std::memcpy(&all[at], some.data(), std::min(some.size(), all.size() - at));
    }
    return all;
  }

  [[nodiscard]] msm::Bases load(const Bytes& native, std::size_t budget) const {
    const msm::Points given = {.data = native, .check = false};
    return stream_ ? *plan_.load(given, budget, *stream_) : *plan_.load(given, budget);
  }

  std::vector<std::uint64_t> draw(const Scalars& kind) {
    std::vector<std::uint64_t> words(count_ * kWords);
    for (std::size_t i = 0; i < words.size(); i += kWords) {
      if (kind.bits <= 64 && static_cast<int>(random_() % 10) >= kind.uniform_tenths) {
        words[i] = random_() >> (64 - kind.bits);
        continue;
      }
      for (std::size_t k = 0; k < kWords; ++k)
        words[i + k] = kind.equal && i != 0 ? words[k] : random_();
      words[i + kWords - 1] %= curve_.order().value().w[kWords - 1];
    }
    return words;
  }

  [[nodiscard]] Bytes expected(const std::vector<std::uint64_t>& words) const {
    std::array<unsigned __int128, kWords> columns = {};  // 2^26 products of 81 bits fit
    for (std::size_t i = 0; i < words.size(); ++i) {
      columns[i % kWords] +=
          static_cast<unsigned __int128>(words[i]) * (i / kWords % kDistinctPoints + 1);
    }
    Number sum;
    for (std::size_t k = 0; k < kWords; ++k) {
      Number column;
      column.w[k] = static_cast<std::uint64_t>(columns[k]);
      column.w[k + 1] = static_cast<std::uint64_t>(columns[k] >> 64);
      sum = sum + column;
    }
    return curve_.multiple(curve_.order().reduce(sum * kStep));
  }

  Setting setting_;
  std::size_t count_;
  Context context_;
  std::optional<cuda::Stream> stream_;
  msm::Plan plan_;
  msm::detail::ReferenceCurve curve_;
  msm::Bases bases_;
  std::size_t workspace_bytes_ = 0;
  std::mt19937_64 random_{std::random_device()()};
};

constexpr int kTurns = 1 << 20;

// Returns the seconds of a field product's multiplications, at this core's rate for them.
double product_seconds(int limbs) {
  constexpr int kChains = 4;
  const double seconds = cpu_seconds([] {
    for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll kChains
      for (int chain = 0; chain < kChains; ++chain) {
        std::uint64_t word = turn;
        __asm__ volatile("" : "+r"(word));  // so that the compiler can skip none
        const auto product = static_cast<unsigned __int128>(word) * word;
        __asm__ volatile("" : : "r"(static_cast<std::uint64_t>(product >> 64)));
      }
    }
  });
  return 2 * limbs * limbs * seconds / (kTurns * kChains);
}

// IFMA makes eight products at once, and takes two instructions for two limbs of 52 bits.
double ifma_product_seconds(int limbs) {
  const double seconds = cpu_seconds([] {
#ifdef __x86_64__
    // Only AVX-512 has these registers, so the compiler keeps nothing in them.
    for (int turn = 0; turn < kTurns; ++turn) {
      __asm__ volatile(
          ".irp i,16,17,18,19,20,21,22,23,24,25,26,27\n"
          "vpmadd52luq %zmm30, %zmm31, %zmm\\i\n"
          ".endr");
    }
#endif
  });
  const int narrow = 64 * limbs / 52 + 1;
  return 4 * narrow * narrow * seconds / (kTurns * 12 * 8);
}

// The multiplications of the bucket method at its best window. An affine addition has 6 products.
double floor_seconds(const Setting& setting) {
  double additions = HUGE_VAL;
  for (int bits = 2; bits <= msm::kMaxWindowBits; ++bits) {
    const double in_a_window = std::exp2(setting.log_count) + std::exp2(bits - 1);
    additions = std::min(additions, std::ceil(254.0 / bits) * in_a_window);
  }
  const int limbs = setting.curve == "bn254" ? 4 : 6;
  const bool has_ifma = msm::plan(open(false), {setting.curve})->target() == Target::avx512;
  return additions * 6 * (has_ifma ? ifma_product_seconds(limbs) : product_seconds(limbs));
}

// Only one set of bases is held at a time.
std::unique_ptr<Bench> current;

void add(const Setting& setting, const Scalars& kind) {
  const std::string name = std::string(setting.on_gpu ? "msm/gpu/" : "msm/cpu/") + setting.curve +
                           "/log" + std::to_string(setting.log_count) + "/" + kind.name +
                           (setting.precompute_bytes != 0 ? "_precomputed/" : "/");
  const auto sample = [=](benchmark::State& state) {
    if (!current || current->setting() != setting) {
      current.reset();
      current = std::make_unique<Bench>(setting);
    }
    const double seconds = current->time(kind);
    current->report(state);
    return seconds;
  };
  // Drawing and checking millions of scalars takes far longer than their sum.
  add_median(name + "kernstamp", sample, setting.log_count > 20 ? 5 : kSamples);
  if (!setting.on_gpu && setting.precompute_bytes == 0 && &kind == &kUniform) {
    add_median(name + "floor", [=](benchmark::State&) { return floor_seconds(setting); });
  }
}

void add_sizes(bool on_gpu, const std::vector<int>& log_counts, std::size_t budget) {
  for (const char* curve : {"bn254", "bls12_381"}) {
    for (const int log_count : log_counts) {
      add({on_gpu, curve, log_count, 0}, kUniform);
      for (const Scalars& kind : kSkewed) {
        if (log_count != 22) add({on_gpu, curve, log_count, 0}, kind);
      }
      add({on_gpu, curve, log_count, budget}, kUniform);
    }
  }
}

void add_all(bool /*every_kernel*/) {
  add_sizes(false, {12, 16}, std::size_t{128} << 20);
  if (!cuda::open().ok()) return;
  add_sizes(true, {12, 16, 18, 20, 22, 24}, std::size_t{24} << 30);
  add({true, "bn254", 26, 0}, kUniform);
}

}  // namespace
}  // namespace kernstamp::bench

int main(int argc, char** argv) {
  const int status = kernstamp::bench::run_benchmarks(argc, argv, kernstamp::bench::add_all);
  kernstamp::bench::current.reset();  // while CUDA is still there
  return status;
}
