/* Table files for C: see kernstamp/table_file.h. Include this header by itself, and link
 * kernstamp::c_table_file or libkernstamp.so. */
#ifndef KERNSTAMP_C_TABLE_FILE_H
#define KERNSTAMP_C_TABLE_FILE_H

#include "kernstamp/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* It owns its tables' memory, so keep it while their plans run. Any thread may use it. */
typedef struct ks_table_file ks_table_file;

/* Maps the file, and reads its header alone. */
ks_status ks_table_file_open(const char* path, ks_table_file** file, ks_error** error);
/* Copies the tables to the stream's GPU, and waits for that. The copy does not need `file`. */
ks_status ks_table_file_copy_to(const ks_table_file* file, ks_stream* stream, ks_table_file** copy,
                                ks_error** error);
void ks_table_file_free(ks_table_file* file);

/* Tables are numbered from 0, in the order that they were saved. NULL has none. */
size_t ks_table_file_count(const ks_table_file* file);
/* Returns NULL past the last table. That of table 0 begins a list of them all, for a
 * ks_embedding_group. Do not index the list, since the struct may grow. */
const ks_embedding_feature* ks_table_file_feature(const ks_table_file* file, size_t number);
/* Returns UTF-8, or NULL past the last table. A name may hold a NUL, so *bytes gets its length.
 * `bytes` may be NULL. */
const char* ks_table_file_name(const ks_table_file* file, size_t number, size_t* bytes);

#pragma GCC visibility pop

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif
