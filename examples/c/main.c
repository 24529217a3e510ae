#include <kernstamp/c_api.h>
#include <stdio.h>

int main(void) {
  const float table[] = {1, 2, 10, 20, 100, 200}; /* 3 rows of 2 columns */
  const int64_t indices[] = {0, 2, 1}, offsets[] = {0, 2, 3};
  float out[4] = {0};

  const ks_embedding_bag_problem problem = {
      .size = sizeof problem, .table = KS_TABLE_F32, .dim = 2};
  const ks_embedding_bag_args args = {.size = sizeof args,
                                      .table = table,
                                      .table_bytes = sizeof table,
                                      .indices = indices,
                                      .index_count = 3,
                                      .offsets = offsets,
                                      .offset_count = 3,
                                      .out = out,
                                      .out_count = 4};
  ks_context* cpu = NULL;
  ks_plan* plan = NULL;
  ks_error* error = NULL;
  ks_status status = ks_context_cpu(&cpu, &error);
  if (status == KS_OK) status = ks_embedding_bag_plan(cpu, &problem, NULL, &plan, &error);
  if (status == KS_OK) status = ks_embedding_bag_run(plan, &args, NULL, &error);

  if (status == KS_OK) {
    printf("%g %g, %g %g\n", out[0], out[1], out[2], out[3]);
  } else {
    fprintf(stderr, "%s: %s\n", ks_status_name(status), ks_error_message(error));
  }
  ks_error_free(error);
  ks_plan_free(plan);
  ks_context_free(cpu);
  return status == KS_OK && out[0] == 101 && out[3] == 20 ? 0 : 1;
}
