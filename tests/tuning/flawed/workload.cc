#include <kernstamp/family.h>
#include <kernstamp/family/workload.h>

#include "flawed/call.h"

namespace kernstamp::family {

struct Flawed {
  static constexpr const char* kName = "flawed";
  using Call = FlawedCall;
  using Problem = std::size_t;
  struct Args {
    View<const int> in;
    View<int> out;
    int operation;
  };

  static Result<Axes> axes(Problem n) { return Axes{{"n", n}}; }
  static Call prepare(Problem, const Args& args, Checks&) {
    return {args.in.data(), args.out.data(), args.in.size(), args.operation};
  }
  static void reference(const Call& call) {
    if (call.operation == 1) call.out[0] = -call.out[0];
    for (std::size_t i = 0; i < call.count; ++i) {
      if (call.operation == 0) call.out[i] = call.in[i] / 4 * 2;
      if (call.operation == 2) call.out[i] += call.in[i] / 4;
    }
  }
};

void workload(Job& job) {
  const std::size_t count = job.sizes({.batch = 64}).batch;
  const auto make = [&](const Options& with) {
    return plan<Flawed>(job.context(), job.number("n"), with);
  };
  const View<const int> in = job.input(job.random<int>(count));
  const View<int> out = job.output<int>(count);
  job.measure(make, [&](std::size_t turn) { return Flawed::Args{in, out, turn % 2 == 0 ? 0 : 1}; });
  job.verify(make, Flawed::Args{in, job.in_place(std::vector<int>(count, 7)), 2});
}

}  // namespace kernstamp::family
