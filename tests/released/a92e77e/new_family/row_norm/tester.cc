#include <kernstamp/family/tester.h>

#include <random>

#include "row_norm/family.h"

static void test(const kernstamp::family::Trial& trial) {
  const auto dim = static_cast<std::size_t>(trial.size("dim"));
  const auto plan = kernstamp::family::plan<RowNormFamily>(trial.rig.context(), {.dim = dim},
                                                           {.kernel = trial.kernel.name});
  std::mt19937 random(dim);
  for (const std::size_t rows : {0, 1, 11}) {
    std::vector<float> in(rows * dim), expected(in.size());
    for (float& value : in) value = std::normal_distribution<float>()(random);
    if (rows > 1) std::fill_n(in.begin(), dim, 0.0F);
    RowNormFamily::reference({in.data(), expected.data(), rows, dim});

    const auto out = trial.rig.place(std::vector<float>(in.size(), NAN));
    KERNSTAMP_ASSERT_OK(trial.rig.run(*plan, RowNormFamily::Args{trial.rig.place(in), out}));
    const std::vector<float> got = trial.rig.fetch(out);
    for (std::size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], expected[i], 1e-6) << i;
  }
}
KERNSTAMP_TESTER(row_norm, test)
