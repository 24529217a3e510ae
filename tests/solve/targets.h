// Each test program that has results_test.cc defines this.
#pragma once

#include <vector>

#include "kernstamp/context.h"

namespace kernstamp::solve {

std::vector<Target> tested_targets();

}  // namespace kernstamp::solve
