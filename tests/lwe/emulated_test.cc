// The tests of a GPU, with kernels that run on the CPU.
#include "emulated_lwe_kernels.h"
#include "lwe/fixture.h"

namespace kernstamp {

std::vector<Target> lwe::testing::tested_targets() { return {Target::cuda}; }

// The library's own definition stays in its archive.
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
