#include <kernstamp/family/tester.h>

#include <cmath>

#include "row_norm/family.h"

// Row r is r times 1, -2, 3, -4 and so on, whose length has a closed form.
static void test(const kernstamp::family::Trial& trial) {
  const auto dim = static_cast<std::size_t>(trial.size("dim"));
  const auto plan = kernstamp::family::plan<RowNormFamily>(trial.rig.context(), {.dim = dim},
                                                           {.kernel = trial.kernel.name});
  const double length = std::sqrt(double(dim * (dim + 1) * (2 * dim + 1)) / 6);
  const auto entry = [&](std::size_t i) { return float(i % dim + 1) * (i % dim % 2 ? -1.F : 1.F); };
  for (const std::size_t rows : {0, 1, 11}) {
    std::vector<float> x(rows * dim);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = entry(i) * float(int(i / dim));
    const auto y = trial.rig.place(std::vector<float>(x.size(), NAN));
    KERNSTAMP_ASSERT_OK(trial.rig.run(*plan, RowNormFamily::Run{trial.rig.place(x), y}));
    const std::vector<float> got = trial.rig.fetch(y);
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_NEAR(got[i], i < dim ? 0 : entry(i) / length, 1e-6) << i;
    }
  }
}
KERNSTAMP_TESTER(row_norm, test)
