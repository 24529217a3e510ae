/* kernstamp for C99, and for every language that calls C. docs/c.md is the manual.
 *
 * - A function that can fail returns a ks_status, and takes a last argument `error`. That may be
 *   NULL. If it is not, *error becomes NULL on success, and else a ks_error that the caller frees.
 * - A function that makes a handle sets it to NULL on failure. Handles may be freed in any order,
 *   and freeing NULL does nothing.
 * - Set a struct to zeros, then any `size` to its sizeof. Those that have one grow at the end.
 * - Counts are in elements, unless their names say bytes.
 */
#ifndef KERNSTAMP_C_API_H
#define KERNSTAMP_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(performance-enum-size): C has no say in it */

typedef int32_t ks_status;
enum {
  KS_OK = 0,
  KS_INVALID_ARGUMENT = 1,
  KS_INDEX_OUT_OF_RANGE = 2,
  KS_INVALID_OFFSETS = 3,
  KS_OUTPUT_TOO_SMALL = 4,
  KS_LENGTH_TOO_LARGE = 5,
  KS_NOT_FOUND = 6,
  KS_UNAVAILABLE = 7,
  KS_OUT_OF_MEMORY = 8,
  KS_DEVICE_ERROR = 9
};

typedef struct ks_error ks_error;
typedef struct ks_context ks_context; /* may be used from any thread */
typedef struct ks_plan ks_plan;       /* the same */
typedef struct ks_stream ks_stream;   /* by one thread at a time */
typedef struct ks_buffer ks_buffer;

const char* ks_version(void);
const char* ks_status_name(ks_status status);

/* Text that a handle returns lives as long as the handle. That of NULL is empty. */
const char* ks_error_message(const ks_error* error);
/* Returns 1 and sets *value if the message has a number of this name, such as "bag"; else 0. */
int ks_error_number(const ks_error* error, const char* name, int64_t* value);
void ks_error_free(ks_error* error);

/* ---- Contexts and plans ---- */

ks_status ks_context_cpu(ks_context** context, ks_error** error);
ks_status ks_context_cuda(int device, ks_context** context, ks_error** error);
const char* ks_context_name(const ks_context* context);
void ks_context_free(ks_context* context);

/* Planning functions take NULL for the defaults. */
typedef struct ks_options {
  size_t size;
  const char* kernel;          /* use the kernel of this name, or fail */
  int64_t require_specialised; /* if not 0, fail where planning would fall back */
  /* These pick among kernels that were tuned for different sizes; 0 where one is not known. */
  uint64_t typical_batch, typical_rows, typical_length;
} ks_options;

/* For a group of tables on the CPU, each has a line for every feature. */
const char* ks_plan_kernel(const ks_plan* plan);
const char* ks_plan_reason(const ks_plan* plan);
void ks_plan_free(ks_plan* plan);

/* ---- CUDA ----
 * A plan of a GPU context runs on a stream, and takes any pointers that its GPU can use. On the CPU
 * the stream is NULL. */

ks_status ks_stream_create(const ks_context* context, ks_stream** stream, ks_error** error);
/* `native` is a cudaStream_t that outlives the handle and its buffers. */
ks_status ks_stream_borrow(const ks_context* context, void* native, ks_stream** stream,
                           ks_error** error);
void* ks_stream_native(const ks_stream* stream);
/* Queues a copy. Each side is host memory or the GPU's, and stays alive until the copy has run. */
ks_status ks_stream_copy(ks_stream* stream, void* to, const void* from, size_t bytes,
                         ks_error** error);
/* Waits, then returns the first fault that a kernel found in its data since the last call. */
ks_status ks_stream_synchronize(ks_stream* stream, ks_error** error);
void ks_stream_free(ks_stream* stream);

/* GPU memory, allocated and freed in the order of the stream. */
ks_status ks_buffer_allocate(ks_stream* stream, size_t bytes, ks_buffer** buffer, ks_error** error);
void* ks_buffer_data(const ks_buffer* buffer);
void ks_buffer_free(ks_buffer* buffer);

/* ---- Embedding bags: see kernstamp/embedding_bag.h ---- */

enum {
  KS_TABLE_F32 = 0,
  KS_TABLE_F16 = 1,
  KS_TABLE_BF16 = 2,
  KS_TABLE_U8 = 3,
  KS_TABLE_U8_ROWWISE = 4,
  KS_TABLE_U4_ROWWISE = 5,
  KS_TABLE_U2_ROWWISE = 6,
  KS_TABLE_U8_SCALE_FIRST = 7,
  KS_TABLE_U4_SCALE_FIRST = 8,
  KS_TABLE_U2_SCALE_FIRST = 9,
  KS_TABLE_FP8_ROWWISE = 10,
  KS_TABLE_Q8_0 = 11,
  KS_TABLE_Q4_0 = 12,
  KS_TABLE_MXFP4 = 13
};
enum { KS_INDEX_I64 = 0, KS_INDEX_I32 = 1 };
enum {
  KS_MODE_SUM = 0,
  KS_MODE_MEAN = 1,
  KS_MODE_MAX = 2,
  KS_MODE_MEAN_BY_WEIGHT = 3,
  KS_MODE_UNPOOLED = 4
};
enum { KS_OUTPUT_F32 = 0, KS_OUTPUT_F16 = 1, KS_OUTPUT_BF16 = 2 };
enum { KS_BAD_INDEX_FAIL = 0, KS_BAD_INDEX_SKIP = 1 };

typedef struct ks_embedding_bag_problem {
  size_t size;
  int64_t table; /* KS_TABLE_ */
  int64_t dim;
  int64_t index;  /* KS_INDEX_: the type of indices, offsets and lengths */
  int64_t mode;   /* KS_MODE_ */
  int64_t output; /* KS_OUTPUT_ */
} ks_embedding_bag_problem;

/* An optional array is left out by a NULL pointer and a count of 0. */
typedef struct ks_embedding_bag_args {
  size_t size;
  const void* table;
  size_t table_bytes;
  size_t row_stride_bytes; /* 0 for rows with no gap */
  const float* scale_bias; /* KS_TABLE_U8 only */
  size_t scale_bias_count;
  const void* indices;
  size_t index_count;
  const void* offsets; /* one more than there are bags; or give lengths */
  size_t offset_count;
  const void* lengths;
  size_t length_count;
  const float* weights; /* optional */
  size_t weight_count;
  const float* positional_weights; /* optional */
  size_t positional_weight_count;
  int64_t has_padding_index;
  int64_t padding_index;
  void* out; /* of the problem's output type */
  size_t out_count;
  void* workspace; /* optional */
  size_t workspace_bytes;
  size_t out_stride; /* 0 for rows with no gap */
  int64_t bag_size;  /* if not 0, in place of offsets and lengths */
  int64_t minus_one_is_pruned;
  const int32_t* pruning_map; /* optional */
  size_t pruning_map_count;
  int64_t bad_index; /* KS_BAD_INDEX_ */
  int64_t* skipped;  /* optional: one element, in the plan's memory */
  int64_t threads;   /* 0 stands for 1 */
  int64_t has_share; /* if not 0, do only this share of `threads`, on the calling thread */
  int64_t share;
  int64_t omits_last_offset; /* if not 0, there is one offset for each bag */
  const void* mask;          /* optional: 0 or 1 for each index */
  size_t mask_count;
  size_t mask_element_bytes; /* 1, 2, 4 or 8; 0 stands for 1 */
  int64_t normalize;
} ks_embedding_bag_args;

ks_status ks_embedding_bag_plan(const ks_context* context, const ks_embedding_bag_problem* problem,
                                const ks_options* options, ks_plan** plan, ks_error** error);
ks_status ks_embedding_bag_workspace_bytes(const ks_plan* plan, size_t bags, size_t* bytes,
                                           ks_error** error);
ks_status ks_embedding_bag_run(const ks_plan* plan, const ks_embedding_bag_args* args,
                               ks_stream* stream, ks_error** error);

/* One table of a group. The arrays must outlive the plan. */
typedef struct ks_embedding_feature {
  size_t size;
  int64_t format; /* KS_TABLE_ */
  int64_t dim;
  int64_t mode; /* KS_MODE_ */
  const void* table;
  size_t table_bytes;
  size_t row_stride_bytes;
  const float* scale_bias;
  size_t scale_bias_count;
  int64_t has_padding_index;
  int64_t padding_index;
  int64_t minus_one_is_pruned;
  const int32_t* pruning_map;
  size_t pruning_map_count;
  int64_t bag_size;
} ks_embedding_feature;

typedef struct ks_embedding_group {
  size_t size;
  const ks_embedding_feature* features;
  size_t feature_count;
  int64_t index;  /* KS_INDEX_ */
  int64_t output; /* KS_OUTPUT_ */
} ks_embedding_group;

/* Many tables in one call. ks_embedding_bag_run runs such a plan too: its bags are feature-major,
 * and its arguments leave at zero positional_weights, omits_last_offset, the mask, normalize, and
 * all that a feature has. */
ks_status ks_embedding_group_plan(const ks_context* context, const ks_embedding_group* group,
                                  const ks_options* options, ks_plan** plan, ks_error** error);

/* Zeroed host memory for rows * *row_stride_bytes bytes, laid out for look-ups. */
ks_status ks_embedding_bag_allocate_table(int64_t table, int64_t dim, size_t rows,
                                          size_t* row_stride_bytes, ks_buffer** buffer,
                                          ks_error** error);

/* Finds a shipped format, or one that a registered pack declares. */
ks_status ks_embedding_bag_table_named(const char* name, int64_t* table, ks_error** error);
ks_status ks_embedding_bag_row_bytes(int64_t table, int64_t dim, size_t* bytes, ks_error** error);
/* On the host. `scale_bias` is for KS_TABLE_U8 only. */
ks_status ks_embedding_bag_quantize(int64_t table, int64_t dim, const float* rows, size_t count,
                                    void* packed, size_t packed_bytes, float* scale_bias,
                                    size_t scale_bias_count, ks_error** error);
/* If `search` is not 0, each scale and bias is picked by least squares. */
ks_status ks_embedding_bag_quantize_with(int64_t table, int64_t dim, const float* rows,
                                         size_t count, void* packed, size_t packed_bytes,
                                         float* scale_bias, size_t scale_bias_count, int search,
                                         int threads, ks_error** error);
ks_status ks_embedding_bag_dequantize(int64_t table, int64_t dim, const void* packed,
                                      size_t packed_bytes, float* rows, size_t count,
                                      const float* scale_bias, size_t scale_bias_count,
                                      ks_error** error);

/* ---- Fills: see kernstamp/fill.h ----
 * An element has 1, 2, 4, 8 or 16 bytes. `value` and `ranges` are on the host. */

typedef struct ks_fill_range {
  void* out;
  size_t count;
  unsigned char value[16]; /* the element comes first */
} ks_fill_range;

ks_status ks_fill_plan(const ks_context* context, size_t element_bytes, const ks_options* options,
                       ks_plan** plan, ks_error** error);
ks_status ks_fill_run(const ks_plan* plan, void* out, size_t count, const void* value,
                      ks_stream* stream, ks_error** error);
/* `count` is the room at `out`. Row r is `columns` elements from element r * pitch. */
ks_status ks_fill_run_pitched(const ks_plan* plan, void* out, size_t count, size_t rows,
                              size_t columns, size_t pitch, const void* value, ks_stream* stream,
                              ks_error** error);
/* out[i] = first + i, as aligned unsigned integers. */
ks_status ks_fill_run_sequence(const ks_plan* plan, void* out, size_t count, uint64_t first,
                               ks_stream* stream, ks_error** error);
ks_status ks_fill_run_ranges(const ks_plan* plan, const ks_fill_range* ranges, size_t count,
                             ks_stream* stream, ks_error** error);

/* NOLINTEND(performance-enum-size) */
#pragma GCC visibility pop

#ifdef __cplusplus
} /* extern "C" */

namespace kernstamp {
class Context;
/* For registering a pack of your own, from C++ that links kernstamp::c. */
const Context& context_of(const ks_context& context);
}  // namespace kernstamp
#endif

#include "kernstamp/c/lwe.h"
#include "kernstamp/c/msm.h"
#include "kernstamp/c/solve.h"
#include "kernstamp/c/training.h"

#endif
