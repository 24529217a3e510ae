/* The C interface of release a92e77e, on 64-bit Linux. Programs in other languages hold copies of
 * these numbers. This compiles only while they stand, and links only while the functions exist. */
#include <kernstamp/c_api.h>

#define VALUE(name, value) _Static_assert((name) == (value), #name)
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define FIELD(owner, name, type, offset)                                                \
  _Static_assert(offsetof(owner, name) == (offset) &&                                   \
                     __builtin_types_compatible_p(__typeof__(((owner*)0)->name), type), \
                 #owner "." #name)
/* A struct that begins with its size may grow, and the others may not. */
#define GROWS(owner, bytes) _Static_assert(sizeof(owner) >= (bytes), #owner)
#define FIXED(owner, bytes) _Static_assert(sizeof(owner) == (bytes), #owner)
#define FUNCTION(result, name, parameters) result(*const pinned_##name) parameters = name
/* NOLINTEND(bugprone-macro-parentheses) */

_Static_assert(__builtin_types_compatible_p(ks_status, int32_t), "ks_status");
VALUE(KS_OK, 0);
VALUE(KS_INVALID_ARGUMENT, 1);
VALUE(KS_INDEX_OUT_OF_RANGE, 2);
VALUE(KS_INVALID_OFFSETS, 3);
VALUE(KS_OUTPUT_TOO_SMALL, 4);
VALUE(KS_LENGTH_TOO_LARGE, 5);
VALUE(KS_NOT_FOUND, 6);
VALUE(KS_UNAVAILABLE, 7);
VALUE(KS_OUT_OF_MEMORY, 8);
VALUE(KS_DEVICE_ERROR, 9);
VALUE(KS_TABLE_F32, 0);
VALUE(KS_TABLE_F16, 1);
VALUE(KS_TABLE_BF16, 2);
VALUE(KS_TABLE_U8, 3);
VALUE(KS_TABLE_U8_ROWWISE, 4);
VALUE(KS_TABLE_U4_ROWWISE, 5);
VALUE(KS_TABLE_U2_ROWWISE, 6);
VALUE(KS_TABLE_U8_SCALE_FIRST, 7);
VALUE(KS_TABLE_U4_SCALE_FIRST, 8);
VALUE(KS_TABLE_U2_SCALE_FIRST, 9);
VALUE(KS_INDEX_I64, 0);
VALUE(KS_INDEX_I32, 1);
VALUE(KS_MODE_SUM, 0);
VALUE(KS_MODE_MEAN, 1);
VALUE(KS_MODE_MAX, 2);
VALUE(KS_MODE_MEAN_BY_WEIGHT, 3);
VALUE(KS_MODE_UNPOOLED, 4);
VALUE(KS_OUTPUT_F32, 0);
VALUE(KS_OUTPUT_F16, 1);
VALUE(KS_OUTPUT_BF16, 2);
VALUE(KS_BAD_INDEX_FAIL, 0);
VALUE(KS_BAD_INDEX_SKIP, 1);
VALUE(KS_POINT_NATIVE, 0);
VALUE(KS_POINT_BIG_ENDIAN, 1);
VALUE(KS_POINT_COMPRESSED, 2);
VALUE(KS_SCALAR_LITTLE_ENDIAN, 0);
VALUE(KS_SCALAR_BIG_ENDIAN, 1);
VALUE(KS_SCALAR_MONTGOMERY, 2);
VALUE(KS_SOLVE_F32, 0);
VALUE(KS_SOLVE_F64, 1);
VALUE(KS_SOLVE_C64, 2);
VALUE(KS_SOLVE_C128, 3);
VALUE(KS_SOLVE_LU, 0);
VALUE(KS_SOLVE_CHOLESKY, 1);
VALUE(KS_SOLVE_QR, 2);

FIELD(ks_options, size, size_t, 0);
FIELD(ks_options, kernel, const char*, 8);
FIELD(ks_options, require_specialised, int64_t, 16);
FIELD(ks_options, typical_batch, uint64_t, 24);
FIELD(ks_options, typical_rows, uint64_t, 32);
FIELD(ks_options, typical_length, uint64_t, 40);
FIELD(ks_embedding_bag_problem, size, size_t, 0);
FIELD(ks_embedding_bag_problem, table, int64_t, 8);
FIELD(ks_embedding_bag_problem, dim, int64_t, 16);
FIELD(ks_embedding_bag_problem, index, int64_t, 24);
FIELD(ks_embedding_bag_problem, mode, int64_t, 32);
FIELD(ks_embedding_bag_problem, output, int64_t, 40);
FIELD(ks_embedding_bag_args, size, size_t, 0);
FIELD(ks_embedding_bag_args, table, const void*, 8);
FIELD(ks_embedding_bag_args, table_bytes, size_t, 16);
FIELD(ks_embedding_bag_args, row_stride_bytes, size_t, 24);
FIELD(ks_embedding_bag_args, scale_bias, const float*, 32);
FIELD(ks_embedding_bag_args, scale_bias_count, size_t, 40);
FIELD(ks_embedding_bag_args, indices, const void*, 48);
FIELD(ks_embedding_bag_args, index_count, size_t, 56);
FIELD(ks_embedding_bag_args, offsets, const void*, 64);
FIELD(ks_embedding_bag_args, offset_count, size_t, 72);
FIELD(ks_embedding_bag_args, lengths, const void*, 80);
FIELD(ks_embedding_bag_args, length_count, size_t, 88);
FIELD(ks_embedding_bag_args, weights, const float*, 96);
FIELD(ks_embedding_bag_args, weight_count, size_t, 104);
FIELD(ks_embedding_bag_args, positional_weights, const float*, 112);
FIELD(ks_embedding_bag_args, positional_weight_count, size_t, 120);
FIELD(ks_embedding_bag_args, has_padding_index, int64_t, 128);
FIELD(ks_embedding_bag_args, padding_index, int64_t, 136);
FIELD(ks_embedding_bag_args, out, void*, 144);
FIELD(ks_embedding_bag_args, out_count, size_t, 152);
FIELD(ks_embedding_bag_args, workspace, void*, 160);
FIELD(ks_embedding_bag_args, workspace_bytes, size_t, 168);
FIELD(ks_embedding_bag_args, out_stride, size_t, 176);
FIELD(ks_embedding_bag_args, bag_size, int64_t, 184);
FIELD(ks_embedding_bag_args, minus_one_is_pruned, int64_t, 192);
FIELD(ks_embedding_bag_args, pruning_map, const int32_t*, 200);
FIELD(ks_embedding_bag_args, pruning_map_count, size_t, 208);
FIELD(ks_embedding_bag_args, bad_index, int64_t, 216);
FIELD(ks_embedding_bag_args, skipped, int64_t*, 224);
FIELD(ks_embedding_bag_args, threads, int64_t, 232);
FIELD(ks_embedding_bag_args, has_share, int64_t, 240);
FIELD(ks_embedding_bag_args, share, int64_t, 248);
FIELD(ks_embedding_feature, size, size_t, 0);
FIELD(ks_embedding_feature, format, int64_t, 8);
FIELD(ks_embedding_feature, dim, int64_t, 16);
FIELD(ks_embedding_feature, mode, int64_t, 24);
FIELD(ks_embedding_feature, table, const void*, 32);
FIELD(ks_embedding_feature, table_bytes, size_t, 40);
FIELD(ks_embedding_feature, row_stride_bytes, size_t, 48);
FIELD(ks_embedding_feature, scale_bias, const float*, 56);
FIELD(ks_embedding_feature, scale_bias_count, size_t, 64);
FIELD(ks_embedding_feature, has_padding_index, int64_t, 72);
FIELD(ks_embedding_feature, padding_index, int64_t, 80);
FIELD(ks_embedding_feature, minus_one_is_pruned, int64_t, 88);
FIELD(ks_embedding_feature, pruning_map, const int32_t*, 96);
FIELD(ks_embedding_feature, pruning_map_count, size_t, 104);
FIELD(ks_embedding_feature, bag_size, int64_t, 112);
FIELD(ks_embedding_group, size, size_t, 0);
FIELD(ks_embedding_group, features, const ks_embedding_feature*, 8);
FIELD(ks_embedding_group, feature_count, size_t, 16);
FIELD(ks_embedding_group, index, int64_t, 24);
FIELD(ks_embedding_group, output, int64_t, 32);
FIELD(ks_fill_range, out, void*, 0);
FIELD(ks_fill_range, count, size_t, 8);
FIELD(ks_fill_range, value, unsigned char[16], 16);
FIELD(ks_lwe_problem, size, size_t, 0);
FIELD(ks_lwe_problem, input_dimension, size_t, 8);
FIELD(ks_lwe_problem, output_dimension, size_t, 16);
FIELD(ks_lwe_problem, base_log, int64_t, 24);
FIELD(ks_lwe_problem, levels, int64_t, 32);
FIELD(ks_lwe_problem, input_bits, int64_t, 40);
FIELD(ks_lwe_problem, output_bits, int64_t, 48);
FIELD(ks_lwe_problem, max_workspace_bytes, size_t, 56);
FIELD(ks_lwe_args, size, size_t, 0);
FIELD(ks_lwe_args, in, const void*, 8);
FIELD(ks_lwe_args, in_words, size_t, 16);
FIELD(ks_lwe_args, out, void*, 24);
FIELD(ks_lwe_args, out_words, size_t, 32);
FIELD(ks_lwe_args, key, const ks_lwe_key*, 40);
FIELD(ks_lwe_args, plain_key, const void*, 48);
FIELD(ks_lwe_args, plain_key_words, size_t, 56);
FIELD(ks_lwe_args, in_index, const int64_t*, 64);
FIELD(ks_lwe_args, out_index, const int64_t*, 72);
FIELD(ks_lwe_args, index_count, size_t, 80);
FIELD(ks_lwe_args, partial, int64_t, 88);
FIELD(ks_lwe_args, first, size_t, 96);
FIELD(ks_lwe_args, workspace, void*, 104);
FIELD(ks_lwe_args, workspace_bytes, size_t, 112);
FIELD(ks_msm_problem, size, size_t, 0);
FIELD(ks_msm_problem, curve, const char*, 8);
FIELD(ks_msm_problem, threads, int32_t, 16);
FIELD(ks_msm_problem, window_bits, int32_t, 20);
FIELD(ks_msm_problem, max_workspace_bytes, size_t, 24);
FIELD(ks_msm_points, size, size_t, 0);
FIELD(ks_msm_points, data, const void*, 8);
FIELD(ks_msm_points, bytes, size_t, 16);
FIELD(ks_msm_points, stride_bytes, size_t, 24);
FIELD(ks_msm_points, infinity_flag, size_t, 32);
FIELD(ks_msm_points, encoding, int32_t, 40);
FIELD(ks_msm_points, skip_checks, int32_t, 44);
FIELD(ks_msm_points, on_device, int64_t, 48);
FIELD(ks_msm_args, size, size_t, 0);
FIELD(ks_msm_args, scalars, const void*, 8);
FIELD(ks_msm_args, scalar_count, size_t, 16);
FIELD(ks_msm_args, first, size_t, 24);
FIELD(ks_msm_args, batch, size_t, 32);
FIELD(ks_msm_args, out, void*, 40);
FIELD(ks_msm_args, out_bytes, size_t, 48);
FIELD(ks_msm_args, workspace, void*, 56);
FIELD(ks_msm_args, workspace_bytes, size_t, 64);
FIELD(ks_msm_args, form, int32_t, 72);
FIELD(ks_msm_args, encoding, int32_t, 76);
FIELD(ks_msm_args, scalars_on_device, int64_t, 80);
FIELD(ks_solve_problem, size, size_t, 0);
FIELD(ks_solve_problem, type, int64_t, 8);
FIELD(ks_solve_problem, method, int64_t, 16);
FIELD(ks_solve_problem, n, int64_t, 24);
FIELD(ks_solve_problem, rows, int64_t, 32);
FIELD(ks_matrices, data, void*, 0);
FIELD(ks_matrices, count, size_t, 8);
FIELD(ks_matrices, column_major, int64_t, 16);
FIELD(ks_matrices, leading, size_t, 24);
FIELD(ks_matrices, has_stride, int64_t, 32);
FIELD(ks_matrices, stride, size_t, 40);
FIELD(ks_solve_args, size, size_t, 0);
FIELD(ks_solve_args, batch, size_t, 8);
FIELD(ks_solve_args, rhs, size_t, 16);
FIELD(ks_solve_args, a, ks_matrices, 24);
FIELD(ks_solve_args, b, ks_matrices, 72);
FIELD(ks_solve_args, x, ks_matrices, 120);
FIELD(ks_solve_args, factors, ks_matrices, 168);
FIELD(ks_solve_args, pivots, int32_t*, 216);
FIELD(ks_solve_args, pivot_count, size_t, 224);
FIELD(ks_solve_args, info, int32_t*, 232);
FIELD(ks_solve_args, log_abs, void*, 240);
FIELD(ks_solve_args, sign, void*, 248);

GROWS(ks_options, 48);
GROWS(ks_embedding_bag_problem, 48);
GROWS(ks_embedding_bag_args, 256);
GROWS(ks_embedding_feature, 120);
GROWS(ks_embedding_group, 40);
FIXED(ks_fill_range, 32);
GROWS(ks_lwe_problem, 64);
GROWS(ks_lwe_args, 120);
GROWS(ks_msm_problem, 32);
GROWS(ks_msm_points, 56);
GROWS(ks_msm_args, 88);
GROWS(ks_solve_problem, 40);
FIXED(ks_matrices, 48);
GROWS(ks_solve_args, 256);

FUNCTION(const char*, ks_version, (void));
FUNCTION(const char*, ks_status_name, (ks_status));
FUNCTION(const char*, ks_error_message, (const ks_error*));
FUNCTION(int, ks_error_number, (const ks_error*, const char*, int64_t*));
FUNCTION(void, ks_error_free, (ks_error*));
FUNCTION(ks_status, ks_context_cpu, (ks_context**, ks_error**));
FUNCTION(ks_status, ks_context_cuda, (int, ks_context**, ks_error**));
FUNCTION(const char*, ks_context_name, (const ks_context*));
FUNCTION(void, ks_context_free, (ks_context*));
FUNCTION(const char*, ks_plan_kernel, (const ks_plan*));
FUNCTION(const char*, ks_plan_reason, (const ks_plan*));
FUNCTION(void, ks_plan_free, (ks_plan*));
FUNCTION(ks_status, ks_stream_create, (const ks_context*, ks_stream**, ks_error**));
FUNCTION(ks_status, ks_stream_borrow, (const ks_context*, void*, ks_stream**, ks_error**));
FUNCTION(void*, ks_stream_native, (const ks_stream*));
FUNCTION(ks_status, ks_stream_copy, (ks_stream*, void*, const void*, size_t, ks_error**));
FUNCTION(ks_status, ks_stream_synchronize, (ks_stream*, ks_error**));
FUNCTION(void, ks_stream_free, (ks_stream*));
FUNCTION(ks_status, ks_buffer_allocate, (ks_stream*, size_t, ks_buffer**, ks_error**));
FUNCTION(void*, ks_buffer_data, (const ks_buffer*));
FUNCTION(void, ks_buffer_free, (ks_buffer*));
FUNCTION(ks_status, ks_embedding_bag_plan,
         (const ks_context*, const ks_embedding_bag_problem*, const ks_options*, ks_plan**,
          ks_error**));
FUNCTION(ks_status, ks_embedding_bag_workspace_bytes,
         (const ks_plan*, size_t, size_t*, ks_error**));
FUNCTION(ks_status, ks_embedding_bag_run,
         (const ks_plan*, const ks_embedding_bag_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_embedding_group_plan,
         (const ks_context*, const ks_embedding_group*, const ks_options*, ks_plan**, ks_error**));
FUNCTION(ks_status, ks_embedding_bag_allocate_table,
         (int64_t, int64_t, size_t, size_t*, ks_buffer**, ks_error**));
FUNCTION(ks_status, ks_embedding_bag_row_bytes, (int64_t, int64_t, size_t*, ks_error**));
FUNCTION(ks_status, ks_embedding_bag_quantize,
         (int64_t, int64_t, const float*, size_t, void*, size_t, float*, size_t, ks_error**));
FUNCTION(ks_status, ks_embedding_bag_dequantize,
         (int64_t, int64_t, const void*, size_t, float*, size_t, const float*, size_t, ks_error**));
FUNCTION(ks_status, ks_fill_plan,
         (const ks_context*, size_t, const ks_options*, ks_plan**, ks_error**));
FUNCTION(ks_status, ks_fill_run,
         (const ks_plan*, void*, size_t, const void*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_fill_run_pitched,
         (const ks_plan*, void*, size_t, size_t, size_t, size_t, const void*, ks_stream*,
          ks_error**));
FUNCTION(ks_status, ks_fill_run_sequence,
         (const ks_plan*, void*, size_t, uint64_t, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_fill_run_ranges,
         (const ks_plan*, const ks_fill_range*, size_t, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_lwe_parameters, (const char*, ks_lwe_problem*, ks_error**));
FUNCTION(ks_status, ks_lwe_plan,
         (const ks_context*, const ks_lwe_problem*, const ks_options*, ks_plan**, ks_error**));
FUNCTION(ks_status, ks_lwe_key_bytes, (const ks_plan*, size_t*, ks_error**));
FUNCTION(ks_status, ks_lwe_workspace_bytes, (const ks_plan*, size_t, size_t, size_t*, ks_error**));
FUNCTION(ks_status, ks_lwe_key_prepare,
         (const ks_plan*, const void*, size_t, ks_stream*, ks_lwe_key**, ks_error**));
FUNCTION(void, ks_lwe_key_free, (ks_lwe_key*));
FUNCTION(ks_status, ks_lwe_expand, (const ks_plan*, const ks_lwe_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_lwe_keyswitch, (const ks_plan*, const ks_lwe_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_lwe_rerandomize,
         (const ks_plan*, const ks_lwe_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_msm_plan,
         (const ks_context*, const ks_msm_problem*, const ks_options*, ks_plan**, ks_error**));
FUNCTION(size_t, ks_msm_point_bytes, (const ks_plan*, int32_t));
FUNCTION(ks_status, ks_msm_load,
         (const ks_plan*, const ks_msm_points*, size_t, ks_stream*, ks_msm_bases**, ks_error**));
FUNCTION(size_t, ks_msm_bases_count, (const ks_msm_bases*));
FUNCTION(size_t, ks_msm_bases_bytes, (const ks_msm_bases*));
FUNCTION(void, ks_msm_bases_free, (ks_msm_bases*));
FUNCTION(ks_status, ks_msm_workspace_bytes,
         (const ks_plan*, const ks_msm_bases*, const ks_msm_args*, size_t*, ks_error**));
FUNCTION(ks_status, ks_msm_run,
         (const ks_plan*, const ks_msm_bases*, const ks_msm_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_msm_add,
         (const ks_plan*, const ks_msm_points*, void*, size_t, int32_t, ks_error**));
FUNCTION(ks_status, ks_solve_plan,
         (const ks_context*, const ks_solve_problem*, const ks_options*, ks_plan**, ks_error**));
FUNCTION(ks_status, ks_solve_run, (const ks_plan*, const ks_solve_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_solve_factor,
         (const ks_plan*, const ks_solve_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_solve_run_factored,
         (const ks_plan*, const ks_solve_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_solve_invert,
         (const ks_plan*, const ks_solve_args*, ks_stream*, ks_error**));
FUNCTION(ks_status, ks_solve_log_determinant,
         (const ks_plan*, const ks_solve_args*, ks_stream*, ks_error**));

int main(void) { return pinned_ks_version()[0] == 0; }
