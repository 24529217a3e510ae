// The tests of a GPU, with kernels that run on the CPU.
#include "emulated_solve_kernels.h"
#include "kernstamp/solve.h"
#include "solve/targets.h"

namespace kernstamp::solve {

std::vector<Target> tested_targets() { return {Target::cuda}; }

// The library's own definition stays in its archive.
Status register_kernels(const Context& context) { return packs::register_emulated_solve(context); }

}  // namespace kernstamp::solve
