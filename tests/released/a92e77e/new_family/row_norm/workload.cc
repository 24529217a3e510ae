#include <kernstamp/family/workload.h>

#include "row_norm/family.h"

// What `kernstamp tune` verifies and times.
void kernstamp::family::workload(Job& job) {
  const std::size_t dim = job.number("dim"), size = dim * job.sizes({.batch = 1024}).batch;
  job.measure(
      [&](const Options& with) { return plan<RowNormFamily>(job.context(), {dim}, with); },
      RowNormFamily::Args{job.input(job.random<float>(size)), job.output<float>(size, 1e-6)});
}
