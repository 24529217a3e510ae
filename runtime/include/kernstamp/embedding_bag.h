// Embedding bags: each output row pools the table rows that one bag of indices names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/table_formats.h"
#include "kernstamp/view.h"

namespace kernstamp::embedding_bag {

enum class Index : std::uint8_t { i32, i64 };
enum class Mode : std::uint8_t {
  sum,
  mean,  // divides by the number of entries that are not padding, with or without weights
  max,
  mean_by_weight,  // divides by the sum of those entries' weights, and gives zeros if that is 0
  unpooled,        // no bags: an output row for each index
};
// The 16-bit ones are the f32 result, rounded once to nearest and ties to even.
enum class Output : std::uint8_t { f32, f16, bf16 };
enum class BadIndex : std::uint8_t { fail, skip };

// Finds a shipped format, or one that a registered pack declares.
Result<Table> table_named(std::string_view name);

const char* to_string(Table table);
const char* to_string(Index index);
const char* to_string(Mode mode);
const char* to_string(Output output);

inline constexpr std::int64_t kMaxDim = std::int64_t{1} << 24;
inline constexpr int kMaxThreads = 1024;

struct Problem {
  Table table = Table::f32;
  std::int64_t dim = 0;
  Index index = Index::i64;
  Mode mode = Mode::sum;
  Output output = Output::f32;
};

// Rows that were dropped from a table. A pruned entry adds nothing, but counts in a mean's divisor.
struct Pruning {
  // Whether the index -1 stands for a pruned row.
  bool minus_one = false;
  // With this, index i names the row map[i], or a pruned one if that is -1.
  std::optional<View<const std::int32_t>> map = {};
};

// For the CPU. The same bits come out at any count.
struct Threads {
  // The most threads that the call uses, the caller's among them.
  int count = 1;
  // For a thread pool of your own: does only this one of `count` shares, on the calling thread.
  std::optional<int> share = {};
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
  // Give one of these, in either width, or `bag_size`. Offsets rise from 0 to the number of
  // indices, and there is one more than there are bags.
  IndexView offsets = {};
  IndexView lengths = {};

  // At most one of these, and neither with Mode::max: a weight for each index, or one for each
  // place in a bag, enough for the longest.
  std::optional<View<const float>> weights = {};
  std::optional<View<const float>> positional_weights = {};
  // Entries with this index are skipped. Negative values count from the end, as in torch.
  std::optional<std::int64_t> padding_index = {};

  // Bags x dim. Untouched if the arguments are refused; undefined after a fault in the data.
  View<float> out = {};
  // Optional on a GPU, where a call otherwise borrows from the pool; ignored on the CPU.
  View<std::byte> workspace = {};

  // In place of `out`, for Output::f16 and Output::bf16.
  View<std::uint16_t> out16 = {};
  // Elements from one output row to the next; 0 for no gap. Gaps are not written.
  std::size_t out_stride = 0;
  // In place of offsets and lengths: every bag has this many entries.
  std::int64_t bag_size = 0;
  Pruning pruning = {};
  // BadIndex::skip treats an index that is out of range as padding.
  BadIndex bad_index = BadIndex::fail;
  // Optional: one element, which a call that succeeds sets to the number of such indices.
  View<std::int64_t> skipped = {};
  Threads threads = {};

  // False takes offsets as torch does: one for each bag, and the last bag ends with the indices.
  bool include_last_offset = true;
  // A bool or an integer for each index. An entry with 0 is skipped like padding, and its index is
  // not checked. Any value but 0 and 1 is a fault.
  std::optional<AnyView> mask = {};
  // Scales each output row to a Euclidean length of 1. A row of zeros stays zeros.
  bool normalize = false;
};

namespace detail {
struct GroupState;
}

class Plan : public kernstamp::detail::PlanBase {
 public:
  [[nodiscard]] const Problem& problem() const noexcept { return problem_; }

  // What a call on a GPU needs with the lengths of this many bags, or with 0 if it has no lengths.
  [[nodiscard]] Result<std::size_t> workspace_bytes(std::size_t bags) const noexcept;

  // On the CPU.
  Status run(const Args& args) const noexcept;
  // On a GPU: queues the work. Bad indices, offsets and lengths come from stream.synchronize().
  Status run(const Args& args, const cuda::Stream& stream) const noexcept;

 private:
  friend Result<Plan> plan(const Context& context, const Problem& problem, const Options& options);
  friend struct detail::GroupState;
  Plan(kernstamp::detail::Selection selection, const Problem& problem)
      : PlanBase(std::move(selection)), problem_(problem) {}

  Problem problem_;
};

// Adds the shipped kernels. Without them, or a pack of your own, plans use the scalar reference.
Status register_kernels(const Context& context);

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options = {});

// One table of a group, and how it is pooled. Features share a table by viewing the same memory,
// which must outlive the plan. The fields mean what they do in Problem and Args.
struct Feature {
  Table format = Table::f32;
  std::int64_t dim = 0;
  AnyView table = {};
  std::size_t row_stride_bytes = 0;
  View<const float> scale_bias = {};
  Mode mode = Mode::sum;  // any but Mode::unpooled
  std::optional<std::int64_t> padding_index = {};
  Pruning pruning = {};
  std::int64_t bag_size = 0;  // set it on every feature, or on none
};

// Many tables, pooled in one call.
struct Group {
  std::vector<Feature> features = {};
  Index index = Index::i64;
  Output output = Output::f32;
};

// Bags are feature-major: in a batch of B samples, bag f * B + b is feature f of sample b.
struct GroupArgs {
  IndexView indices = {};
  // One of these, unless the features have bag sizes.
  IndexView offsets = {};
  IndexView lengths = {};
  std::optional<View<const float>> weights = {};

  // B x GroupPlan::columns(): a sample's features lie side by side.
  View<float> out = {};
  View<std::uint16_t> out16 = {};
  std::size_t out_stride = 0;

  BadIndex bad_index = BadIndex::fail;
  View<std::int64_t> skipped = {};
  Threads threads = {};
  View<std::byte> workspace = {};
};

// Immutable, cheap to copy, and may be shared between threads. On a GPU, destroying the last copy
// waits for the device.
class GroupPlan {
 public:
  // Moving copies, so that no plan is ever empty.
  GroupPlan(const GroupPlan&) = default;
  GroupPlan& operator=(const GroupPlan&) = default;
  ~GroupPlan() = default;

  // The sum of the features' dims.
  [[nodiscard]] std::int64_t columns() const noexcept;
  // What was chosen for each feature. Empty on a GPU, where one kernel serves them all.
  [[nodiscard]] const std::vector<Plan>& plans() const noexcept;
  // The name of that kernel, and why it was chosen. Both are empty on the CPU.
  [[nodiscard]] std::string kernel() const;
  [[nodiscard]] std::string reason() const;

  // These are as in Plan.
  [[nodiscard]] Result<std::size_t> workspace_bytes(std::size_t bags) const noexcept;
  Status run(const GroupArgs& args) const noexcept;
  Status run(const GroupArgs& args, const cuda::Stream& stream) const noexcept;

 private:
  friend Result<GroupPlan> plan_group(const Context& context, const Group& group,
                                      const Options& options);
  explicit GroupPlan(std::shared_ptr<const detail::GroupState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::GroupState> state_;
};

// Checks the tables once, so that calls need not. On the CPU the options apply to every feature,
// and on a GPU to the group's one kernel.
Result<GroupPlan> plan_group(const Context& context, const Group& group,
                             const Options& options = {});

// Host memory for a table, laid out for look-ups: in huge pages where the system gives them, and
// with no row touching more cache lines than it must.
class TableMemory {
 public:
  // Every row starts as zero bytes.
  static Result<TableMemory> allocate(Table table, std::int64_t dim, std::size_t rows);

  TableMemory(TableMemory&&) = default;
  TableMemory& operator=(TableMemory&&) = default;
  ~TableMemory() = default;

  // For the fields `table` and `row_stride_bytes`. The view is empty once moved from.
  [[nodiscard]] View<std::uint8_t> view() & noexcept { return block_.view<std::uint8_t>(); }
  [[nodiscard]] View<const std::uint8_t> view() const& noexcept {
    return block_.view<const std::uint8_t>();
  }
  void view() const&& = delete;  // it would outlive the memory
  [[nodiscard]] std::size_t row_stride_bytes() const noexcept { return stride_; }

  // Copies in rows that have no gaps, such as those of quantize().
  Status write(std::size_t first_row, View<const std::uint8_t> packed) noexcept;

 private:
  TableMemory(kernstamp::detail::Block block, std::size_t row, std::size_t stride)
      : block_(std::move(block)), row_(row), stride_(stride) {}

  kernstamp::detail::Block block_;
  std::size_t row_;
  std::size_t stride_;
};

// The size of a row with no gap after it.
Result<std::size_t> row_bytes(Table table, std::int64_t dim);

struct Packing {
  // Picks each scale and bias by least squares. No row gets a greater squared error than without.
  bool search = false;
  int threads = 1;  // The same bytes come out at any count.
};

// Packs rows of `dim` host floats, with no gaps. By default, rows get the bytes that torch or GGUF
// gives them. A row that the format cannot hold is an error that names it, and nothing is written.
Status quantize(Table table, std::int64_t dim, View<const float> rows, View<std::uint8_t> packed,
                View<float> scale_bias = {}, const Packing& how = {});

// The inverse, up to rounding.
Status dequantize(Table table, std::int64_t dim, View<const std::uint8_t> packed, View<float> rows,
                  View<const float> scale_bias = {});

}  // namespace kernstamp::embedding_bag
