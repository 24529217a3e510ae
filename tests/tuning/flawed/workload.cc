#include <kernstamp/family.h>
#include <kernstamp/family/workload.h>

#include "flawed/call.h"

namespace kernstamp::family {

struct Flawed {
  static constexpr const char* kName = "flawed";
  using Call = FlawedCall;
  using Problem = std::size_t;
  using Args = std::pair<View<const int>, View<int>>;

  static Result<Axes> axes(Problem n) { return Axes{{"n", n}}; }
  static Call prepare(Problem, const Args& args, Checks&) {
    return {args.first.data(), args.second.data(), args.first.size()};
  }
  static void reference(const Call& call) {
    for (std::size_t i = 0; i < call.count; ++i) call.out[i] = call.in[i] / 4 * 2;
  }
};

void workload(Job& job) {
  const std::size_t count = job.sizes({.batch = 64}).batch;
  job.measure(
      [&](const Options& with) { return plan<Flawed>(job.context(), job.number("n"), with); },
      Flawed::Args{job.input(job.random<int>(count)), job.output<int>(count)});
}

}  // namespace kernstamp::family
