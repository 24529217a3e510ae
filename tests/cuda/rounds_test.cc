// The tuner times calls by the GPU's clock. On the model, each piece of work takes a second.
#include "testing/tuning/rounds.h"

#include <gtest/gtest.h>

#include "cuda/model.h"
#include "kernstamp/detail/queue.h"

namespace {
int holds = 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker chooses the name
extern "C" int __wrap_cudaLaunchHostFunc(CUstream_st*, void (*)(void*), void*) {
  ++holds;
  return 0;
}

namespace kernstamp::detail {
namespace {

class TimedRounds : public testing::Test {
 protected:
  // Returns the report of one round of a kernel whose calls queue three pieces of work.
  std::string report(std::size_t turns, const std::vector<Restoration>& restorations = {}) {
    const MakeRunner make = [this](const Options&) -> Runner {
      return [this](std::size_t turn) {
        turns_.push_back(turn);
        for (int piece = 0; piece < 3; ++piece) model_.enqueue(placer_.stream()->native(), [] {});
        return Status();
      };
    };
    testing::internal::CaptureStdout();
    Rounds{placer_, make, turns, restorations}.run({"toy"}, 1, 0);
    return testing::internal::GetCapturedStdout();
  }

  Model model_;
  Placer placer_{model_.open()};
  std::vector<std::size_t> turns_;
};

// There is a pair of calls to size the sample, one call to warm up, and the sample's pair.
TEST_F(TimedRounds, SamplesArePairsOfTurnsOnAHeldStream) {
  holds = 0;
  EXPECT_TRUE(report(5).ends_with("@ time toy 3.000000e+00\n"));
  EXPECT_EQ(turns_, (std::vector<std::size_t>{0, 1, 2, 3, 0}));
  EXPECT_EQ(holds, kHasCuda ? 3 : 0);
}

TEST_F(TimedRounds, RestoringIsNotTimed) {
  const std::vector<std::byte> initial = {std::byte{7}};
  const View<std::byte> changed = placer_.place(std::vector<std::byte>(1));
  EXPECT_TRUE(report(2, {{placer_.place(initial), changed}}).ends_with("toy 3.000000e+00\n"));
  EXPECT_EQ(placer_.fetch(changed), initial);
}

}  // namespace
}  // namespace kernstamp::detail
