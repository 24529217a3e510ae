// Gives the tests of a GPU a model of one, whose kernels run on the CPU. The library's own
// definitions of these functions stay in their archives.
#include "cuda/model.h"
#include "emulated_lwe_kernels.h"
#include "lwe/fixture.h"

namespace kernstamp {

Result<std::unique_ptr<detail::Driver>> detail::open_driver(int ordinal, const cuda::Limits&) {
  static Model& model = *new Model;
  model.emulating = true;
  model.capacity = SIZE_MAX / 2;
  return model.driver(ordinal);
}

std::vector<Target> lwe::testing::tested_targets() { return {Target::cuda}; }

Status lwe::register_kernels(const Context& context) {
  return packs::register_emulated_lwe(context);
}

}  // namespace kernstamp

// Real sizes take minutes here, so they run only with --gtest_filter=*Huge*.
int main(int argc, char** argv) {
  GTEST_FLAG_SET(filter, "-*Huge*");
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
