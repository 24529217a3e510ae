/* Batched solvers for C: see kernstamp/solve.h. kernstamp/c_api.h includes this. */
#ifndef KERNSTAMP_C_SOLVE_H
#define KERNSTAMP_C_SOLVE_H

#include "kernstamp/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(performance-enum-size): C has no say in it */

enum { KS_SOLVE_F32 = 0, KS_SOLVE_F64 = 1, KS_SOLVE_C64 = 2, KS_SOLVE_C128 = 3 };
enum {
  KS_SOLVE_LU = 0,
  KS_SOLVE_CHOLESKY = 1,
  KS_SOLVE_QR = 2,
  KS_SOLVE_EIGH = 3,
  KS_SOLVE_SVD = 4
};

typedef struct ks_solve_problem {
  size_t size;
  int64_t type;   /* KS_SOLVE_F32, ... */
  int64_t method; /* KS_SOLVE_LU, ... */
  int64_t n;
  int64_t rows; /* for QR; 0 stands for n */
} ks_solve_problem;

/* One matrix for each system. With zeros after `count`, they are row-major with no gaps. */
typedef struct ks_matrices {
  void* data; /* not written where it is an input */
  size_t count;
  int64_t column_major;
  size_t leading;
  int64_t has_stride;
  size_t stride;
} ks_matrices;

/* Each function reads the fields that its operation has in C++. `x` is also the inverse. */
typedef struct ks_solve_args {
  size_t size;
  size_t batch;
  size_t rhs;
  ks_matrices a;
  ks_matrices b;
  ks_matrices x;
  ks_matrices factors;
  int32_t* pivots;
  size_t pivot_count;
  int32_t* info; /* `batch` of them, and the same for the next two */
  void* log_abs;
  void* sign;
  void* determinant; /* `batch` of them */
  ks_matrices values;
  ks_matrices vectors;
  ks_matrices u;
  ks_matrices vt;
  int64_t threads; /* for the CPU; 0 stands for 1 */
} ks_solve_args;

ks_status ks_solve_plan(const ks_context* context, const ks_solve_problem* problem,
                        const ks_options* options, ks_plan** plan, ks_error** error);
ks_status ks_solve_run(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                       ks_error** error);
ks_status ks_solve_factor(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                          ks_error** error);
ks_status ks_solve_run_factored(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                                ks_error** error);
ks_status ks_solve_invert(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                          ks_error** error);
ks_status ks_solve_log_determinant(const ks_plan* plan, const ks_solve_args* args,
                                   ks_stream* stream, ks_error** error);
ks_status ks_solve_determinant(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                               ks_error** error);
ks_status ks_solve_eigh(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                        ks_error** error);
ks_status ks_solve_svd(const ks_plan* plan, const ks_solve_args* args, ks_stream* stream,
                       ks_error** error);

/* NOLINTEND(performance-enum-size) */
#pragma GCC visibility pop

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif
