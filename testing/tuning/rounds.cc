#include "testing/tuning/rounds.h"

#include <algorithm>
#include <random>

#include "testing/tuning/clock.h"
#include "testing/tuning/report.h"

namespace kernstamp::detail {
namespace {

constexpr double kSampleSeconds = 2e-3;

// Each sample goes on from the turn after the last sample's.
class Sampler {
 public:
  // A workload may alternate two kinds of turn, so samples and cycles are whole pairs.
  explicit Sampler(const Rounds& rounds)
      : rounds_(rounds),
        clock_(rounds.placer.context(), rounds.placer.stream()),
        least_calls_(std::min<std::size_t>(rounds.turns, 2)),
        turns_(rounds.turns - rounds.turns % least_calls_) {}

  std::size_t calls_for(const Runner& runner) {
    std::size_t calls = least_calls_;
    while (seconds(runner, calls) < kSampleSeconds) calls *= 2;
    return calls;
  }

  double seconds(const Runner& runner, std::size_t calls) {
    const std::size_t most = rounds_.placer.stream() != nullptr ? Clock::kMostHeldCalls : calls;
    double total = 0;
    for (std::size_t done = 0; done < calls; done += most) {
      total += in_a_row(runner, std::min(most, calls - done));
    }
    return total;
  }

 private:
  double in_a_row(const Runner& runner, std::size_t calls) {
    const bool restores = !rounds_.restorations.empty();
    while (calls != 0) {
      if (restores && turn_ == 0) restore();
      const std::size_t span = restores ? std::min(calls, turns_ - turn_) : calls;
      clock_.start();
      for (std::size_t call = 0; call < span; ++call) {
        runner(turn_).throw_if_error();
        if (++turn_ == turns_) turn_ = 0;
      }
      clock_.stop();
      calls -= span;
    }
    return clock_.take();
  }

  // On a GPU this only queues the copies.
  void restore() const {
    for (const auto& [from, to] : rounds_.restorations) {
      if (const cuda::Stream* stream = rounds_.placer.stream()) {
        stream->copy(from, to).throw_if_error();
      } else {
        rounds_.placer.copy(from, to);
      }
    }
  }

  const Rounds& rounds_;
  Clock clock_;
  std::size_t least_calls_;
  std::size_t turns_;
  std::size_t turn_ = 0;
};

struct Candidate {
  std::string kernel;
  Runner runner;
  std::size_t calls = 0;
};

}  // namespace

void Rounds::run(const std::vector<std::string>& kernels, std::size_t count,
                 std::uint64_t seed) const {
  Sampler sampler(*this);
  std::vector<Candidate> candidates;
  for (const std::string& kernel : kernels) {
    say("begin " + kernel);
    Candidate& one = candidates.emplace_back(Candidate{kernel, make({.kernel = kernel})});
    one.calls = sampler.calls_for(one.runner);
  }
  std::mt19937_64 random(seed);
  for (std::size_t round = 0; round < count; ++round) {
    std::ranges::shuffle(candidates, random);
    for (const auto& [kernel, runner, calls] : candidates) {
      say("begin " + kernel);
      sampler.seconds(runner, calls / 4 + 1);  // The caches hold what the last kernel left.
      const double seconds = sampler.seconds(runner, calls) / static_cast<double>(calls);
      say("time " + kernel + " " + scientific(seconds));
    }
  }
}

}  // namespace kernstamp::detail
