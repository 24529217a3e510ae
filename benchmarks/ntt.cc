// The NTT of examples/ntt beside a scalar one in Montgomery's form, and what a plan of a declared
// family adds to its kernel.
#include <algorithm>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "ntt/family.h"
#include "timing.h"
#include "transforms_kernels.h"

namespace kernstamp::bench {
namespace {

using Word = std::uint32_t;

constexpr Word kPrime = 2013265921;
constexpr std::size_t kWords = 1 << 16;  // A batch stays in the second-level cache.

// This is the textbook form: in place, radix 2, with a table of roots for each stage.
class Montgomery {
 public:
  explicit Montgomery(std::size_t n) : n_(n), roots_(n) {
    NttFamily::State state;
    NttFamily::setup({kPrime, n}, state).throw_if_error();
    for (std::size_t half = 1; half < n; half *= 2) {
      for (std::size_t i = 0; i < half; ++i) {
        roots_[half + i] = (std::uint64_t{state.roots[i * (n / 2 / half)]} << 32) % kPrime;
      }
    }
    for (std::size_t i = 0; i < n; ++i) {
      std::size_t reversed = 0;
      for (std::size_t bit = 1; bit < n; bit *= 2)
        reversed = 2 * reversed + ((i & bit) != 0 ? 1 : 0);
      if (i < reversed) swaps_.emplace_back(i, reversed);
    }
    for (int step = 0; step < 5; ++step) inverse_ *= 2 - kPrime * inverse_;
  }

  void forward(Word* x) const {
    for (const auto& [i, j] : swaps_) std::swap(x[i], x[j]);
    for (std::size_t half = 1; half < n_; half *= 2) {
      for (Word* block = x; block != x + n_; block += 2 * half) {
        for (std::size_t i = 0; i < half; ++i) {
          const Word a = block[i], b = times(block[half + i], roots_[half + i]);
          block[i] = std::min(a + b, a + b - kPrime);
          block[half + i] = std::min(a - b, a - b + kPrime);
        }
      }
    }
  }

 private:
  [[nodiscard]] Word times(Word a, Word b) const {
    const std::uint64_t product = std::uint64_t{a} * b;
    const Word multiple = static_cast<Word>(product) * inverse_;
    const auto high = static_cast<Word>((product - std::uint64_t{multiple} * kPrime) >> 32);
    return std::min(high, high + kPrime);
  }

  std::size_t n_;
  std::vector<Word> roots_;
  std::vector<std::pair<std::uint16_t, std::uint16_t>> swaps_;
  Word inverse_ = 1;
};

double sample(const family::Plan<NttFamily>& plan, bool of_peer) {
  static std::mt19937 random(std::random_device{}());
  const std::size_t n = plan.problem().n;
  const Montgomery peer(n);
  std::vector<Word> ours(kWords);
  for (Word& x : ours) x = random() % kPrime;
  std::vector<Word> theirs = ours;
  const double own = cpu_seconds([&] { plan.run(NttFamily::Forward{ours}).throw_if_error(); });
  const double other = cpu_seconds([&] {
    for (std::size_t first = 0; first < kWords; first += n) peer.forward(&theirs[first]);
  });
  if (ours != theirs) throw std::runtime_error("wrong result");
  return of_peer ? other : own;
}

// A batch of no rows goes through every check, and into a kernel that has nothing to do.
double empty_call_seconds(const family::Plan<NttFamily>& plan) {
  constexpr int kCalls = 100'000;
  std::vector<Word> data(plan.problem().n);
  const auto repeat = [&] {
    for (int i = 0; i < kCalls; ++i) {
      NttFamily::Forward args = {data, 0};
      benchmark::DoNotOptimize(args);
      if (!plan.run(args).ok()) throw std::runtime_error("the call failed");
    }
  };
  return cpu_seconds(repeat) / kCalls;
}

void add_all(bool /*every_kernel*/) {
  const Context cpu;
  packs::register_transforms(cpu).throw_if_error();
  for (std::size_t n = 16; n <= 4096; n *= 2) {
    const auto plan = *family::plan<NttFamily>(cpu, {kPrime, n});
    const std::string name = "ntt/cpu/forward/n" + std::to_string(n) + "/";
    add_median(name + plan.kernel(), [=](benchmark::State&) { return sample(plan, false); });
    add_median(name + "scalar_montgomery", [=](benchmark::State&) { return sample(plan, true); });
    if (n != 16) continue;
    add_median("ntt/cpu/call_overhead/" + plan.kernel(),
               [=](benchmark::State&) { return empty_call_seconds(plan); });
  }
}

}  // namespace
}  // namespace kernstamp::bench

int main(int argc, char** argv) {
  return kernstamp::bench::run_benchmarks(argc, argv, kernstamp::bench::add_all);
}
