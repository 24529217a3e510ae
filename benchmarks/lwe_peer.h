// The keyswitch as anyone would first write it, to time beside kernstamp's on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/lwe.h"

namespace kernstamp::bench {

// From 64-bit words to 64-bit words. It uses AVX2 where the processor has it.
void plain_keyswitch(const lwe::Problem& problem, const std::uint64_t* in, const std::uint64_t* key,
                     std::size_t count, std::uint64_t* out);

}  // namespace kernstamp::bench
