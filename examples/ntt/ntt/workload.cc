#include <kernstamp/family/workload.h>

#include "ntt/family.h"

// The printed workload would draw numbers that are not below the prime.
void kernstamp::family::workload(Job& job) {
  const NttFamily::Problem problem = {job.number("prime"), job.number("n")};
  const auto make = [&](const Options& with) {
    return plan<NttFamily>(job.context(), problem, with);
  };
  auto data = job.random<std::uint32_t>(job.sizes({.batch = 64}).batch * problem.n);
  for (std::uint32_t& x : data) x %= problem.prime;
  job.verify(make, NttFamily::Inverse{job.in_place(data)});
  job.measure(make, NttFamily::Forward{job.in_place(data)});
}
