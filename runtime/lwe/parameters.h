// These come from tfhe-rs 1.7's parameter sets, for TUniform noise and failure at most 2^-128.
#pragma once

#include "kernstamp/lwe.h"

namespace kernstamp::lwe::detail {

struct NamedSet {
  const char* name;
  Problem problem;
};

inline constexpr NamedSet kNamedSets[] = {
    {"default_2_2", {2048, 918, 4, 4}},       {"ks32_2_2", {2048, 918, 4, 4, 64, 32}},
    {"gpu_group2_2_2", {4096, 918, 3, 5}},    {"gpu_group3_2_2", {2048, 879, 2, 8}},
    {"gpu_group4_1_1", {2048, 760, 3, 4}},    {"gpu_group4_2_2", {2048, 920, 3, 5}},
    {"gpu_group4_3_3", {8192, 1040, 3, 6}},   {"gpu_group4_4_4", {32768, 1160, 2, 12}},
    {"rerandomization", {2048, 2048, 24, 1}}, {"casting", {2048, 918, 4, 4}},
};

}  // namespace kernstamp::lwe::detail
