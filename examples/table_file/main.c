#include <kernstamp/c/table_file.h>
#include <stdio.h>

int main(void) {
  const int64_t indices[] = {0, 1, 0, 2}, offsets[] = {0, 2, 4};
  float out[4] = {0};
  const ks_embedding_bag_args args = {.size = sizeof args,
                                      .indices = indices,
                                      .index_count = 4,
                                      .offsets = offsets,
                                      .offset_count = 3,
                                      .out = out,
                                      .out_count = 4};
  ks_context* cpu = NULL;
  ks_table_file* file = NULL;
  ks_plan* plan = NULL;
  ks_error* error = NULL;
  ks_status status = ks_context_cpu(&cpu, &error);

  if (status == KS_OK) status = ks_table_file_open("tables.safetensors", &file, &error);
  const ks_embedding_group group = {.size = sizeof group,
                                    .features = ks_table_file_feature(file, 0),
                                    .feature_count = ks_table_file_count(file)};
  if (status == KS_OK) status = ks_embedding_group_plan(cpu, &group, NULL, &plan, &error);
  if (status == KS_OK) status = ks_embedding_bag_run(plan, &args, NULL, &error);

  if (status == KS_OK) {
    printf("%g %g %g %g\n", out[0], out[1], out[2], out[3]);
  } else {
    fprintf(stderr, "%s\n", ks_error_message(error));
  }
  ks_error_free(error);
  ks_plan_free(plan);
  ks_table_file_free(file);
  ks_context_free(cpu);
  return status == KS_OK ? 0 : 1;
}
