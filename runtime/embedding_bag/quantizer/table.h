// Packs the rows of a table, on some threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

// These rows are of f32, which must be aligned, or of f16 or bf16.
struct Unpacked {
  Table format;
  const void* first;
  std::size_t stride_bytes;
  std::size_t count;
  std::size_t dim;
  std::size_t first_number = 0;  // An error counts rows from this.
};

// The sizes must have been checked. An error names the first row that the format cannot hold, and
// leaves the output half written. With null `packed` this only looks for such a row.
Status pack_table(Table table, const Unpacked& rows, std::uint8_t* packed, float* scale_bias,
                  const Packing& how);

}  // namespace kernstamp::embedding_bag::detail
