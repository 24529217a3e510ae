#include "lwe_peer.h"

#include <algorithm>

namespace kernstamp::bench {
namespace {

#if KERNSTAMP_HAS_AVX2
[[gnu::target_clones("avx2", "default")]]
#endif
void subtract_row(std::uint64_t* __restrict out, const std::uint64_t* __restrict row,
                  std::uint64_t digit, std::size_t columns) {
  for (std::size_t k = 0; k < columns; ++k) out[k] -= digit * row[k];
}

}  // namespace

void plain_keyswitch(const lwe::Problem& problem, const std::uint64_t* in, const std::uint64_t* key,
                     std::size_t count, std::uint64_t* out) {
  const std::size_t columns = problem.output_dimension + 1;
  const int kept = problem.base_log * problem.levels;
  const std::int64_t base = std::int64_t{1} << problem.base_log;
  const std::int64_t range = std::int64_t{1} << kept;
  for (std::size_t c = 0; c < count; ++c, in += problem.input_dimension + 1, out += columns) {
    std::fill_n(out, columns, 0);
    out[columns - 1] = in[problem.input_dimension];
    const std::uint64_t* row = key;
    for (std::size_t i = 0; i < problem.input_dimension; ++i) {
      const auto top = static_cast<std::int64_t>(in[i] >> (63 - kept));
      std::int64_t state = (top + 1) / 2 % range;
      if (state + top % 2 > range / 2) state -= range;
      for (int level = 0; level < problem.levels; ++level, row += columns) {
        std::int64_t digit = state & (base - 1);
        state >>= problem.base_log;
        if (digit + ((state & base / 2) != 0 ? 1 : 0) > base / 2) {
          digit -= base;
          ++state;
        }
        if (digit != 0) subtract_row(out, row, static_cast<std::uint64_t>(digit), columns);
      }
    }
  }
}

}  // namespace kernstamp::bench
