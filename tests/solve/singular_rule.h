// What every engine must say of singular and of extreme matrices.
#pragma once

#include "testing/solve/harness.h"

namespace kernstamp::solve::checking {

// A right-hand side of ones for each matrix.
Batch ones_for(const Batch& a);

// Nearly all of so many singular matrices must fail, and none that is within the condition limit.
void test_singular_rule(const Harness& harness, std::size_t systems);

// The plan is for QR at n = 2, in single precision.
void test_qr_range(const Harness& harness);

// The plan is for QR with four columns and many rows.
void test_dependent_tall_columns(const Harness& harness);

}  // namespace kernstamp::solve::checking
