// Embedding bags: each output row pools the table rows that one bag of indices names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::embedding_bag {

enum class Table : std::uint8_t {
  f32,
  f16,
  bf16,
  u8,          // codes alone; Args::scale_bias holds each row's scale and bias
  u8_rowwise,  // codes, then an f32 scale and bias
  u4_rowwise,  // codes from the low bits up, then an f16 scale and bias; dim is even
  u2_rowwise,  // the same; dim is a multiple of 4
};
enum class Index : std::uint8_t { i32, i64 };
// `mean` divides by the number of entries that are not padding, with or without weights.
enum class Mode : std::uint8_t { sum, mean, max };

const char* to_string(Table table);
const char* to_string(Index index);
const char* to_string(Mode mode);

inline constexpr std::int64_t kMaxDim = std::int64_t{1} << 24;

struct Problem {
  Table table = Table::f32;
  std::int64_t dim = 0;
  Index index = Index::i64;
  Mode mode = Mode::sum;
};

// Every view must be in the plan's own memory: the host's, or its GPU context's.
struct Args {
  // Bytes, or elements of the table's own width. Its length gives the number of rows.
  AnyView table = {};
  // Bytes from one row to the next; 0 for rows with no gap. The last row needs no gap.
  std::size_t row_stride_bytes = 0;
  // Table::u8 only: row r's scale at 2r, and its bias at 2r + 1.
  View<const float> scale_bias = {};

  IndexView indices = {};
  // Give one of these, in either width. Offsets rise from 0 to the number of indices, and there is
  // one more than there are bags.
  IndexView offsets = {};
  IndexView lengths = {};

  // At most one of these, and neither with Mode::max: a weight for each index, or one for each
  // place in a bag, enough for the longest.
  std::optional<View<const float>> weights = {};
  std::optional<View<const float>> positional_weights = {};
  // Entries that name this row are skipped. Negative values count from the end, as in torch.
  std::optional<std::int64_t> padding_index = {};

  // Bags x dim. Untouched if the arguments are refused; undefined after a fault in the data.
  View<float> out = {};
  // Optional on a GPU, where lengths otherwise borrow from the pool; ignored on the CPU.
  View<std::byte> workspace = {};
};

class Plan : public kernstamp::detail::PlanBase {
 public:
  [[nodiscard]] const Problem& problem() const noexcept { return problem_; }

  // What a call with the lengths of this many bags needs. Offsets, and the CPU, need none.
  [[nodiscard]] Result<std::size_t> workspace_bytes(std::size_t bags) const noexcept;

  // On the CPU.
  Status run(const Args& args) const noexcept;
  // On a GPU: queues the work. Bad indices, offsets and lengths come from stream.synchronize().
  Status run(const Args& args, const cuda::Stream& stream) const noexcept;

 private:
  friend Result<Plan> plan(const Context& context, const Problem& problem, const Options& options);
  Plan(kernstamp::detail::Selection selection, const Problem& problem)
      : PlanBase(std::move(selection)), problem_(problem) {}

  Problem problem_;
};

// Adds the shipped kernels. Without them, or a pack of your own, plans use the scalar reference.
Status register_kernels(const Context& context);

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options = {});

// The size of a row with no gap after it.
Result<std::size_t> row_bytes(Table table, std::int64_t dim);

// Packs rows of `dim` host floats, with no gaps. Quantised rows get the bytes that torch gives
// them. A row that the format cannot hold is an error that names it, and nothing is written.
Status quantize(Table table, std::int64_t dim, View<const float> rows, View<std::uint8_t> packed,
                View<float> scale_bias = {});

// The inverse, up to rounding.
Status dequantize(Table table, std::int64_t dim, View<const std::uint8_t> packed, View<float> rows,
                  View<const float> scale_bias = {});

}  // namespace kernstamp::embedding_bag
