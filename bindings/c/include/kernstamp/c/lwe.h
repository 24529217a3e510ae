/* LWE ciphertexts for C: see kernstamp/lwe.h. kernstamp/c_api.h includes this. */
#ifndef KERNSTAMP_C_LWE_H
#define KERNSTAMP_C_LWE_H

#include "kernstamp/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct ks_lwe_key ks_lwe_key; /* may be used from any thread */

/* For work with no keyswitch, leave output_dimension, base_log and levels 0. */
typedef struct ks_lwe_problem {
  size_t size;
  size_t input_dimension;
  size_t output_dimension;
  int64_t base_log;
  int64_t levels;
  int64_t input_bits;         /* 32, or 0 for 64 */
  int64_t output_bits;        /* the same */
  size_t max_workspace_bytes; /* 0 for 64 MiB */
} ks_lwe_problem;

/* Words are as wide as the plan says. */
typedef struct ks_lwe_args {
  size_t size;
  const void* in; /* ciphertexts for a keyswitch, and else a compact list */
  size_t in_words;
  void* out; /* for a re-randomisation, the ciphertexts */
  size_t out_words;
  const ks_lwe_key* key;
  const void* plain_key; /* on the CPU, in place of `key` */
  size_t plain_key_words;
  const int64_t* in_index; /* for a keyswitch; each may be NULL */
  const int64_t* out_index;
  size_t index_count;
  int64_t partial; /* if not 0, `out` takes only some of the list, from number `first` on */
  size_t first;
  void* workspace; /* on a GPU; if NULL, from the context's pool */
  size_t workspace_bytes;
  int64_t threads; /* for the CPU; 0 stands for 1 */
} ks_lwe_args;

/* Fills in a named set, such as "default_2_2". Set problem->size first. */
ks_status ks_lwe_parameters(const char* name, ks_lwe_problem* problem, ks_error** error);
ks_status ks_lwe_plan(const ks_context* context, const ks_lwe_problem* problem,
                      const ks_options* options, ks_plan** plan, ks_error** error);
ks_status ks_lwe_key_bytes(const ks_plan* plan, size_t* bytes, ks_error** error);
/* With an out_index, `indexed_rows` is how many ciphertexts `out` holds; else 0. */
ks_status ks_lwe_workspace_bytes(const ks_plan* plan, size_t count, size_t indexed_rows,
                                 size_t* bytes, ks_error** error);

/* Copies a plain key. On a GPU the copy is queued, and freed in the order of that stream. */
ks_status ks_lwe_key_prepare(const ks_plan* plan, const void* plain_key, size_t words,
                             ks_stream* stream, ks_lwe_key** key, ks_error** error);
void ks_lwe_key_free(ks_lwe_key* key);

ks_status ks_lwe_expand(const ks_plan* plan, const ks_lwe_args* args, ks_stream* stream,
                        ks_error** error);
ks_status ks_lwe_keyswitch(const ks_plan* plan, const ks_lwe_args* args, ks_stream* stream,
                           ks_error** error);
ks_status ks_lwe_rerandomize(const ks_plan* plan, const ks_lwe_args* args, ks_stream* stream,
                             ks_error** error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
