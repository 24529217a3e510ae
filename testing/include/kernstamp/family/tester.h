// The tester of your own family includes this. It brings GoogleTest, and KERNSTAMP_ASSERT_OK.
#pragma once

#include "kernstamp/detail/testing/cases.h"
#include "kernstamp/detail/testing/rig.h"

namespace kernstamp::family {

// A trial is one kernel at one of its cases. docs/families.md lists what a tester may use of it.
using Trial = detail::Trial;

}  // namespace kernstamp::family

// Put this outside any namespace. `function(const Trial&)` tests the kernels of the family `name`.
#define KERNSTAMP_TESTER(name, function)                      \
  namespace kernstamp::detail::testers {                      \
  void test_##name(const Trial& trial) { ::function(trial); } \
  }
