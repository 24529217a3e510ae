/* The backward pass of embedding bags for C: see kernstamp/training.h. kernstamp/c_api.h includes
 * this. Lists of structs are on the host, and the arrays that they name are in the plan's memory.
 */
#ifndef KERNSTAMP_C_TRAINING_H
#define KERNSTAMP_C_TRAINING_H

#include "kernstamp/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(performance-enum-size): C has no say in it */

enum { KS_TRAINING_MAX_STATES = 4 };

typedef struct ks_training_batch ks_training_batch; /* may be used from any thread */

typedef struct ks_training_shape {
  size_t size;
  int64_t rows;
  int64_t dim;
  int64_t frozen; /* if not 0, the table gets no gradient and no update */
} ks_training_shape;

typedef struct ks_training_feature {
  size_t size;
  size_t table; /* its number in the problem's tables */
  int64_t mode; /* KS_MODE_ */
  int64_t has_padding_index;
  int64_t padding_index;
  int64_t minus_one_is_pruned;
  const int32_t* pruning_map; /* optional; it must outlive the plan */
  size_t pruning_map_count;
  int64_t bag_size;
} ks_training_feature;

typedef struct ks_training_problem {
  size_t size;
  const ks_training_shape* tables;
  size_t table_count;
  const ks_training_feature* features;
  size_t feature_count;
} ks_training_problem;

/* These are the forward call's, and mean what they do in ks_embedding_bag_args. */
typedef struct ks_training_bags {
  size_t size;
  int64_t index; /* KS_INDEX_: the type of indices, offsets and lengths */
  const void* indices;
  size_t index_count;
  const void* offsets;
  size_t offset_count;
  const void* lengths;
  size_t length_count;
  const float* weights;
  size_t weight_count;
  const float* positional_weights;
  size_t positional_weight_count;
  int64_t bag_size;
  int64_t bad_index; /* KS_BAD_INDEX_ */
  int64_t omits_last_offset;
  const void* mask;
  size_t mask_count;
  size_t mask_element_bytes;
} ks_training_bags;

/* The gradient of the forward call's output. */
typedef struct ks_training_gradient {
  size_t size;
  const float* values;
  size_t value_count;
  size_t stride;          /* 0 for rows with no gap */
  const int32_t* winners; /* only for a plan that has a max */
  size_t winner_count;
} ks_training_gradient;

/* A table of any format that a call reads. */
typedef struct ks_training_stored_table {
  size_t size;
  int64_t format; /* KS_TABLE_ */
  const void* table;
  size_t table_bytes;
  size_t row_stride_bytes;
  const float* scale_bias; /* KS_TABLE_U8 only */
  size_t scale_bias_count;
} ks_training_stored_table;

/* Where one table's gradient goes. A table with no values is left out. */
typedef struct ks_training_table_gradient {
  size_t size;
  int64_t format; /* KS_TABLE_F32, KS_TABLE_F16 or KS_TABLE_BF16 */
  void* values;
  size_t value_bytes;
  size_t row_stride_bytes;
  int64_t* rows; /* gets the distinct rows; NULL for the dense gradient */
  size_t row_count;
} ks_training_table_gradient;

/* One table of an update. A table with no bytes is left out. */
typedef struct ks_training_trained_table {
  size_t size;
  int64_t format; /* KS_TABLE_F32, KS_TABLE_F16 or KS_TABLE_BF16 */
  void* rows;
  size_t rows_bytes;
  size_t row_stride_bytes;
  float* state[KS_TRAINING_MAX_STATES]; /* in the order of ks_training_state */
  size_t state_counts[KS_TRAINING_MAX_STATES];
  uint64_t seed;
} ks_training_trained_table;

typedef struct ks_training_setting {
  const char* name;
  double value;
} ks_training_setting;

typedef struct ks_training_update {
  size_t size;
  const ks_training_trained_table* tables;
  size_t table_count;
  const ks_training_setting* hyperparameters; /* the others keep their defaults */
  size_t hyperparameter_count;
  int64_t step; /* the first is 1, and 0 is refused */
  int64_t has_gradient_scale;
  double gradient_scale;
} ks_training_update;

/* Every call takes NULL for these defaults. */
typedef struct ks_training_on {
  size_t size;
  ks_stream* stream; /* a GPU needs one */
  int64_t threads;   /* for the CPU; 0 stands for 1 */
  void* workspace;   /* optional, for the calls on a GPU that take a batch */
  size_t workspace_bytes;
} ks_training_on;

ks_status ks_training_plan(const ks_context* context, const ks_training_problem* problem,
                           const ks_options* options, ks_plan** plan, ks_error** error);

/* These two read the tables, so they must come before the update. */
ks_status ks_training_find_winners(const ks_plan* plan, const ks_training_bags* bags,
                                   const ks_training_stored_table* tables, size_t table_count,
                                   int32_t* winners, size_t winner_count, const ks_training_on* on,
                                   ks_error** error);
ks_status ks_training_weights_gradient(const ks_plan* plan, const ks_training_bags* bags,
                                       const ks_training_stored_table* tables, size_t table_count,
                                       const ks_training_gradient* gradient, float* out,
                                       size_t out_count, const ks_training_on* on,
                                       ks_error** error);

ks_status ks_training_batch_bytes(const ks_plan* plan, size_t indices, size_t bags, size_t* bytes,
                                  ks_error** error);
/* The batch views `memory`, which must not change while the batch is in use. */
ks_status ks_training_sort(const ks_plan* plan, const ks_training_bags* bags, void* memory,
                           size_t memory_bytes, const ks_training_on* on, ks_training_batch** batch,
                           ks_error** error);
size_t ks_training_batch_samples(const ks_training_batch* batch);
size_t ks_training_batch_workspace_bytes(const ks_training_batch* batch);
void ks_training_batch_free(ks_training_batch* batch);

ks_status ks_training_count_rows(const ks_training_batch* batch, int64_t* counts, size_t count,
                                 const ks_training_on* on, ks_error** error);
ks_status ks_training_gradients(const ks_training_batch* batch,
                                const ks_training_gradient* gradient,
                                const ks_training_table_gradient* tables, size_t table_count,
                                const ks_training_on* on, ks_error** error);

ks_status ks_training_plan_optimizer(const ks_context* context, const char* name,
                                     const ks_options* options, ks_plan** optimizer,
                                     ks_error** error);
/* These return a name, or NULL past the last one or for another kind of plan. Their last argument
 * may be NULL. */
const char* ks_training_hyperparameter(const ks_plan* optimizer, size_t number,
                                       double* default_value);
const char* ks_training_state(const ks_plan* optimizer, size_t number, int* by_row);
/* Says whether a run would accept the update's hyperparameters and step. */
ks_status ks_training_check(const ks_plan* optimizer, const ks_training_update* update,
                            ks_error** error);
ks_status ks_training_run(const ks_plan* optimizer, const ks_training_batch* batch,
                          const ks_training_gradient* gradient, const ks_training_update* update,
                          const ks_training_on* on, ks_error** error);

/* NOLINTEND(performance-enum-size) */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
