// The tuner times sums over ragged bags, of one table or of a group. It verifies the other modes.
#include "kernstamp/family/workload.h"

#include "testing/embedding_bag/workload/group.h"
#include "testing/embedding_bag/workload/one_table.h"

void kernstamp::family::workload(Job& job) {
  if (job.has("tables")) {
    embedding_bag::workload::measure_group(job);
  } else if (job.word("index") == "i64") {
    embedding_bag::workload::measure_table<std::int64_t>(job, embedding_bag::Index::i64);
  } else {
    embedding_bag::workload::measure_table<std::int32_t>(job, embedding_bag::Index::i32);
  }
}
