#include <kernstamp/family/tester.h>

#include <random>

#include "ntt/family.h"

static void test(const kernstamp::family::Trial& trial) {
  const std::uint64_t prime = trial.size("prime"), n = trial.size("n");
  const auto plan =
      kernstamp::family::plan<NttFamily>(trial.rig.context(), {prime, n}, {trial.kernel.name});
  // Row 0 is an impulse, whose transform is the powers of w. Row 3 has a fault.
  std::vector<std::uint32_t> x(4 * n, prime - 1);
  std::mt19937 random(n);
  for (std::size_t i = 0; i < 2 * n; ++i) x[i] = i < n ? i == 1 : random() % prime;
  x[3 * n + 5] = x[3 * n + 9] = prime;
  const auto data = trial.rig.place(x);
  EXPECT_EQ(trial.rig.run(*plan, NttFamily::Forward{data}).number("position"), 3 * n + 5);

  const std::vector<std::uint32_t> got = trial.rig.fetch(data);
  ASSERT_EQ(got[n / 2], prime - 1);
  for (std::size_t k = 1; k < n; ++k) ASSERT_EQ(got[k], std::uint64_t{got[k - 1]} * got[1] % prime);
  for (std::size_t k = n; k < 3 * n; ++k) {
    unsigned __int128 sum = 0;
    for (std::size_t j = 0; j < n; ++j)
      sum += std::uint64_t{x[k / n * n + j]} * got[j * k & (n - 1)];
    ASSERT_EQ(got[k], static_cast<std::uint64_t>(sum % prime)) << k;
  }
  KERNSTAMP_ASSERT_OK(trial.rig.run(*plan, NttFamily::Inverse{data.slice(0, 3 * n)}));
  EXPECT_EQ(trial.rig.fetch(data), x);
}
KERNSTAMP_TESTER(ntt, test)
