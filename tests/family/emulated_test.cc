// Runs the CUDA kernels of a declared family on the CPU, in the memory of a model GPU.
#define KERNSTAMP_EMULATED
#include "declared_test.cc"  // NOLINT(bugprone-suspicious-include)
