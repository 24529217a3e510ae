// Long calls are cut into slices, between which a binding may stop them.
#include "core/interrupt.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "embedding_bag/threads.h"
#include "process/calls.h"

namespace kernstamp {
namespace {

// It has waited out the time that a call is left in peace, so its first question stops the call.
class Impatient final : detail::Interrupt {
 public:
  Impatient() {
    detail::interrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(210));
  }

 private:
  bool should_stop() noexcept override { return true; }
};

std::string outcome_of(const calls::Call& call) {
  const Impatient interrupt;
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "finished";
}

TEST(Interrupt, StopsAHugeCallOfEachFamily) {
  using enum solve::Method;
  const int threads = embedding_bag::detail::kHasThreads ? 2 : 1;
  int number = 0;
  for (const calls::Call& call :
       {calls::bags(4000, 1, 1, 4096), calls::sum(600, 1),
        calls::systems({solve::Type::f32, lu, 64}, 600),
        calls::systems({solve::Type::f32, lu, 3}, 1, 5000),
        calls::systems({solve::Type::c64, qr, 200}, 1), calls::keyswitch(1, 64),
        calls::keyswitch(30, 64), calls::keyswitch(30, 64, true),
        calls::keyswitch(64, 64, false, threads)}) {
    EXPECT_EQ(outcome_of(call), "the call was interrupted") << "call " << number++;
  }
}

TEST(Interrupt, TheSlicesOfAHugeCallMakeOneResult) {
  const auto repeats = [](const calls::Call& whole, const calls::Call& one) {
    const std::vector<std::uint8_t> all = whole();
    const std::vector<std::uint8_t> part = one();
    std::size_t at = 0;
    return all.size() > part.size() &&
           std::ranges::all_of(all, [&](auto byte) { return byte == part[at++ % part.size()]; });
  };
  const solve::Problem problem{solve::Type::f64, solve::Method::cholesky, 64};
  EXPECT_TRUE(repeats(calls::systems(problem, 1001), calls::systems(problem, 1)));
  EXPECT_TRUE(repeats(calls::bags(4000, 1, 1, 4096), calls::bags(1, 1, 1, 4096)));
}

}  // namespace
}  // namespace kernstamp
