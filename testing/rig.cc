#include "kernstamp/detail/testing/rig.h"

#include <cstdlib>
#include <string_view>

#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {

void skip_for_lack_of(Target target, const std::string& why) {
  const char* required = std::getenv("KERNSTAMP_REQUIRE_GPU");
  if (target == Target::cuda && required != nullptr && std::string_view(required) == "1") {
    FAIL() << "KERNSTAMP_REQUIRE_GPU is 1, but " << why;
  }
  GTEST_SKIP() << why;
}

std::unique_ptr<Rig> Rig::open(Target target) {
  if (target == Target::cuda) {
    const Result<Context> gpu = cuda::open();
    if (gpu.ok()) return std::make_unique<Rig>(*gpu);
    skip_for_lack_of(target, gpu.status().message());
    return nullptr;
  }
  const Context cpu;
  ContextState& state = ContextAccess::state(cpu);
  if (!state.runs(target)) {
    skip_for_lack_of(target, state.obstacle(target));
    return nullptr;
  }
  state.cpu.best = target;
  return std::make_unique<Rig>(cpu);
}

}  // namespace kernstamp::detail
