// The backward pass of embedding bags. A batch is sorted by row, and then each row's gradient is
// summed in a fixed order, and stored or given to an optimiser. docs/training.md is the manual.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernstamp/detail/training/declaration.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::training {

using embedding_bag::BadIndex;
using embedding_bag::Mode;
using embedding_bag::Pruning;
using embedding_bag::Table;

// A batch may have this many indices, and this many bags.
inline constexpr std::size_t kMaxEntries = (std::size_t{1} << 31) - 1;
// The tables of a plan that are not frozen may have this many rows together.
inline constexpr std::int64_t kMaxRows = (std::int64_t{1} << 32) - 1;

struct Shape {
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  bool frozen = false;  // It gets no gradient and no update.
};

// The fields mean what they do in embedding_bag::Feature. Features may share a table.
struct Feature {
  std::size_t table = 0;  // its number in Problem::tables
  Mode mode = Mode::sum;  // Mode::unpooled must be the only feature.
  std::optional<std::int64_t> padding_index = {};
  Pruning pruning = {};  // A map must outlive the plan.
  std::int64_t bag_size = 0;
};

struct Problem {
  std::vector<Shape> tables = {};
  std::vector<Feature> features = {};
};

// These are the forward call's, and mean what they do in embedding_bag::Args and GroupArgs.
struct Bags {
  IndexView indices = {};
  IndexView offsets = {};
  IndexView lengths = {};
  std::optional<View<const float>> weights = {};  // Mode::unpooled takes them too.
  BadIndex bad_index = BadIndex::fail;
  bool include_last_offset = true;
  std::optional<AnyView> mask = {};
  // These two need a plan of one feature.
  std::optional<View<const float>> positional_weights = {};
  std::int64_t bag_size = 0;
};

// The gradient of the forward call's output.
struct Gradient {
  View<const float> values = {};  // samples x the sum of the features' dims
  std::size_t stride = 0;         // elements from one row to the next; 0 for no gap
  // A plan that has a max needs what find_winners() gave.
  View<const std::int32_t> winners = {};
};

// A table of any format that a call reads. The fields mean what they do in embedding_bag::Feature.
struct StoredTable {
  Table format = Table::f32;
  AnyView table = {};
  std::size_t row_stride_bytes = 0;
  View<const float> scale_bias = {};
};

// Rows of f32, f16 or bf16 that a call writes.
class Rows {
 public:
  Rows() = default;
  Rows(View<float> values) : Rows(Table::f32, values) {}
  // The elements are bytes, or have the format's width.
  template <class T>
    requires(!std::is_const_v<T>)
  Rows(Table format, View<T> values, std::size_t row_stride_bytes = 0)
      : format_(format), memory_(kernstamp::detail::extent(values)), stride_(row_stride_bytes) {}

 private:
  friend struct detail::Access;
  Table format_ = Table::f32;
  kernstamp::detail::Extent memory_;
  std::size_t stride_ = 0;
};

// Where one table's gradient goes. A table whose `values` are empty is left out.
struct TableGradient {
  // With no `rows`, this is the dense gradient, and all of it is written.
  Rows values = {};
  // These get the distinct rows in rising order, and `values` a row for each. See count_rows().
  std::optional<View<std::int64_t>> rows = {};
};

// One table of an update. A table whose `rows` are empty is left out.
struct TrainedTable {
  Rows rows = {};
  // These are in the order of Optimizer::state(), and have no gaps. They begin as zeros.
  std::array<View<float>, kMaxStates> state = {};
  // 16-bit rows are rounded stochastically, by a hash of this, the step, the row and the column.
  std::uint64_t seed = 0;
  // A shard gives its first row's number in the whole table, and is then rounded as that would be.
  std::int64_t first_row = 0;
};

struct Setting {
  std::string_view name;
  double value;
};

struct Update {
  std::vector<TrainedTable> tables = {};      // one for each of the problem's
  std::vector<Setting> hyperparameters = {};  // The others keep their defaults.
  std::int64_t step = 1;                      // The first is 1.
  float gradient_scale = 1;                   // The gradient is multiplied by it.
};

// Where a call runs: on threads of the CPU, or on a stream. The bits do not depend on the threads.
class On {
 public:
  On() = default;
  On(embedding_bag::Threads threads) : threads_(threads) {}
  // The workspace is for the calls that take a batch. Other calls, and those with none, borrow
  // from the pool.
  On(const cuda::Stream& stream, View<std::byte> workspace = {})
      : stream_(&stream), workspace_(workspace) {}

 private:
  friend struct detail::Access;
  embedding_bag::Threads threads_ = {};
  const cuda::Stream* stream_ = nullptr;
  View<std::byte> workspace_ = {};
};

// A batch that is sorted by row. It views the memory that sort() was given, which must not change
// while the batch is in use. It no longer needs the indices, offsets or weights.
class Batch {
 public:
  // Moving copies, so that no batch is ever empty.
  Batch(const Batch&) = default;
  Batch& operator=(const Batch&) = default;
  ~Batch() = default;

  [[nodiscard]] std::size_t samples() const noexcept { return sorted_.samples; }
  // What the calls that take this batch need on a GPU.
  [[nodiscard]] std::size_t workspace_bytes() const noexcept;

  // Counts each table's distinct rows.
  Status count_rows(View<std::int64_t> counts, const On& on = {}) const noexcept;
  // Stores the gradients. There is an item for each of the problem's tables.
  Status gradients(const Gradient& gradient, const std::vector<TableGradient>& tables,
                   const On& on = {}) const noexcept;

 private:
  friend struct detail::Access;
  Batch(std::shared_ptr<const detail::Layout> layout, const detail::Sorted& sorted)
      : layout_(std::move(layout)), sorted_(sorted) {}

  std::shared_ptr<const detail::Layout> layout_;
  detail::Sorted sorted_;
};

// It knows the tables' shapes, and not their memory.
class Plan : public kernstamp::detail::PlanBase {
 public:
  [[nodiscard]] const Problem& problem() const noexcept;

  // This much memory holds a batch of up to so many indices and bags.
  [[nodiscard]] Result<std::size_t> batch_bytes(std::size_t indices,
                                                std::size_t bags) const noexcept;
  // Checks every index. On a GPU a fault comes from stream.synchronize(), and then no call that
  // takes the batch changes a table or its state.
  Result<Batch> sort(const Bags& bags, View<std::byte> memory, const On& on = {}) const noexcept;

  // These two read the tables, so they must come before the update.

  // For each column of a max, finds the position of the first entry that gave it, or -1.
  // `winners` has the shape of the output, with no gaps.
  Status find_winners(const Bags& bags, const std::vector<StoredTable>& tables,
                      View<std::int32_t> winners, const On& on = {}) const noexcept;
  // Gives each entry the gradient of its weight, or 0 if it was skipped.
  Status weights_gradient(const Bags& bags, const std::vector<StoredTable>& tables,
                          const Gradient& gradient, View<float> out,
                          const On& on = {}) const noexcept;

 private:
  friend struct detail::Access;
  Plan(kernstamp::detail::Selection selection, std::shared_ptr<const detail::Layout> layout)
      : PlanBase(std::move(selection)), layout_(std::move(layout)) {}

  std::shared_ptr<const detail::Layout> layout_;
};

// It holds no state of its own, and serves the batches of any plan of its context.
class Optimizer : public kernstamp::detail::PlanBase {
 public:
  [[nodiscard]] std::span<const Hyperparameter> hyperparameters() const noexcept;
  [[nodiscard]] std::span<const State> state() const noexcept;

  // Says whether run() would accept the update's hyperparameters and step.
  Status check(const Update& update) const noexcept;
  // Updates each row that the batch names, once, and stores no gradient.
  Status run(const Batch& batch, const Gradient& gradient, const Update& update,
             const On& on = {}) const noexcept;

 private:
  friend struct detail::Access;
  explicit Optimizer(kernstamp::detail::Selection selection) : PlanBase(std::move(selection)) {}
};

// Adds the shipped kernels. This family has no reference, so plans need them or a pack of your own.
Status register_kernels(const Context& context);

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options = {});

// "sgd", "adagrad", "rowwise_adagrad", "sparse_adam", "adamw", or one that a pack declares.
Result<Optimizer> plan_optimizer(const Context& context, const std::string& name,
                                 const Options& options = {});

}  // namespace kernstamp::training
