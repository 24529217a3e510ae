/* Multi-scalar multiplication for C: see kernstamp/msm.h. kernstamp/c_api.h includes this. */
#ifndef KERNSTAMP_C_MSM_H
#define KERNSTAMP_C_MSM_H

#include "kernstamp/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(performance-enum-size): C has no say in it */

enum {
  KS_POINT_NATIVE = 0,
  KS_POINT_BIG_ENDIAN = 1,
  KS_POINT_COMPRESSED = 2,
  KS_POINT_GNARK = 3,
  KS_POINT_GNARK_COMPRESSED = 4,
  KS_POINT_ARKWORKS = 5,
  KS_POINT_ARKWORKS_COMPRESSED = 6
};
enum { KS_SCALAR_LITTLE_ENDIAN = 0, KS_SCALAR_BIG_ENDIAN = 1, KS_SCALAR_MONTGOMERY = 2 };

typedef struct ks_msm_bases ks_msm_bases; /* may be used from any thread */

typedef struct ks_msm_problem {
  size_t size;
  const char* curve;
  int32_t threads;            /* 0 is 1 */
  int32_t window_bits;        /* 0 picks a width for each call */
  size_t max_workspace_bytes; /* 0 is 4 GiB */
} ks_msm_problem;

typedef struct ks_msm_points {
  size_t size;
  const void* data;
  size_t bytes;
  size_t stride_bytes;  /* 0 for packed */
  size_t infinity_flag; /* the offset of such a byte within the stride; 0 for none */
  int32_t encoding;     /* KS_POINT_... */
  int32_t skip_checks;
  int64_t on_device; /* if not 0, `data` is in the GPU's memory */
} ks_msm_points;

typedef struct ks_msm_args {
  size_t size;
  const void* scalars; /* 32 bytes each */
  size_t scalar_count; /* of all the vectors together */
  size_t first;
  size_t batch; /* 0 is 1 */
  void* out;    /* on the host */
  size_t out_bytes;
  void* workspace; /* may be NULL */
  size_t workspace_bytes;
  int32_t form;     /* KS_SCALAR_... */
  int32_t encoding; /* KS_POINT_..., of `out` */
  int64_t scalars_on_device;
} ks_msm_args;

ks_status ks_msm_plan(const ks_context* context, const ks_msm_problem* problem,
                      const ks_options* options, ks_plan** plan, ks_error** error);
/* 0 unless it is a plan of this family, whose curve has this encoding. */
size_t ks_msm_point_bytes(const ks_plan* plan, int32_t encoding);

ks_status ks_msm_load(const ks_plan* plan, const ks_msm_points* points, size_t precompute_bytes,
                      ks_stream* stream, ks_msm_bases** bases, ks_error** error);
size_t ks_msm_bases_count(const ks_msm_bases* bases);
size_t ks_msm_bases_bytes(const ks_msm_bases* bases);
void ks_msm_bases_free(ks_msm_bases* bases);

ks_status ks_msm_workspace_bytes(const ks_plan* plan, const ks_msm_bases* bases,
                                 const ks_msm_args* args, size_t* bytes, ks_error** error);
/* On a GPU this waits for the stream. */
ks_status ks_msm_run(const ks_plan* plan, const ks_msm_bases* bases, const ks_msm_args* args,
                     ks_stream* stream, ks_error** error);
ks_status ks_msm_add(const ks_plan* plan, const ks_msm_points* points, void* out, size_t out_bytes,
                     int32_t encoding, ks_error** error);

/* NOLINTEND(performance-enum-size) */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
