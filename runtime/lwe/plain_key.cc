#include "lwe/plain_key.h"

#include <cstring>
#include <vector>

#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/lwe/access.h"
#include "kernstamp/detail/lwe/gpu_layout.h"
#include "lwe/validate.h"

namespace kernstamp::lwe::detail {
namespace {

// Undoes one group and step of the kernel lay_out_key.
void read_part(const Shape& shape, std::int64_t group, int step, const std::byte* from,
               std::byte* plain) {
  const std::int64_t columns = shape.output_dimension + 1;
  for (int at = 0; at < kStepWords * kGroupBytes; ++at) {
    // The part is [vector][lane][matrix of the vector's two][register][byte].
    const int lane = at / 16 % 32;
    const int matrix = at / 512 * 2 + at / 8 % 2;
    const std::int64_t i = word_at(step / shape.levels * kStepWords, lane, at / 4 % 2, at % 4);
    const std::int64_t column =
        (group * kMatrices + matrix) / shape.output_bytes * 8 + word_in_column(lane / 4);
    if (i >= shape.input_dimension || column >= columns) continue;
    const std::int64_t word = (i * shape.levels + step % shape.levels) * columns + column;
    plain[word * shape.output_bytes + matrix % shape.output_bytes] = from[at];
  }
}

}  // namespace

Status copy_plain_key(const Key& key, void* plain, const cuda::Stream* stream) {
  const View<const std::byte> prepared = Access::block(key).view<const std::byte>();
  if (stream == nullptr) {
    std::memcpy(plain, prepared.data(), prepared.size());
    return {};
  }
  const Shape shape = shape_of(Access::problem(key));
  const GpuLayout layout = gpu_layout(shape);
  constexpr std::size_t kPartBytes = std::size_t{kStepWords} * kGroupBytes;
  std::vector<std::byte> parts(layout.steps * kPartBytes);
  for (std::int64_t group = 0; group < layout.groups; ++group) {
    KERNSTAMP_TRY(stream->copy(prepared.slice(group * parts.size(), parts.size()), View(parts)));
    KERNSTAMP_TRY(stream->synchronize());
    for (int step = 0; step < layout.steps; ++step) {
      read_part(shape, group, step, &parts[step * kPartBytes], static_cast<std::byte*>(plain));
    }
  }
  return {};
}

}  // namespace kernstamp::lwe::detail
