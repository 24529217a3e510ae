#include "testing/training/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace kernstamp::training::tester {
namespace {

namespace core = kernstamp::detail;
using Bytes = std::vector<std::uint8_t>;

constexpr std::uint8_t kJunk = 0xFF;  // It makes a NaN in every float format.
constexpr float kUnwritten = -768;    // Every float format holds it.

Plan plan_on(Rig& rig, Problem problem, const Options& options) {
  for (Feature& feature : problem.features) {
    auto& map = feature.pruning.map;
    if (map) map = rig.place(std::vector(map->data(), map->data() + map->size()));
  }
  return training::plan(rig.context(), problem, options).value();
}

// Returns the distance between the format's numbers at this size.
double spacing_at(Table format, double size) {
  if (format == Table::f32) return 0;
  const int exponent = std::ilogb(std::max(size, format == Table::f16 ? 0x1p-14 : 0x1p-126));
  return std::ldexp(1, exponent - (format == Table::f16 ? 10 : 7));
}

// A 16-bit format may add `steps` of its spacing. Only the first wrong element is shown.
bool expect_row(const char* what, std::int64_t row, const Floats& all, std::size_t dim,
                const Row& expected, Table format = Table::f32, double steps = 0) {
  for (std::size_t column = 0; column < dim; ++column) {
    const auto [value, error] = expected[column % expected.size()];
    const double size = std::fabs(value) + error, got = all[row * dim + column];
    if (std::isinf(error) || (format == Table::f16 && size > 65504)) continue;
    if (std::fabs(got - value) <= error + steps * spacing_at(format, size)) continue;
    ADD_FAILURE() << what << ", row " << row << ", column " << column << ": " << got << " is not "
                  << value << " within " << error << ", in " << to_string(format);
    return false;
  }
  return true;
}

}  // namespace

struct Harness::Pass {
  Oracle oracle;
  Bags bags;
  std::vector<Floats> tables = {};
  Floats values = {};
  Winners winners = {};
  Gradient gradient = {};
};

Harness::Harness(Rig& rig, Problem problem, Storage storage, const Options& options)
    : rig_(rig),
      problem_(std::move(problem)),
      storage_(std::move(storage)),
      plan_(plan_on(rig, problem_, options)) {
  for (const Shape& shape : problem_.tables) {
    const Table format = storage_.formats[tables.size() % storage_.formats.size()];
    tables.push_back(
        place(format, shape.dim, random_floats(shape.rows * shape.dim), storage_.tables));
  }
}

template <class T>
View<T> Harness::place(const std::vector<T>& values, std::size_t shift) const {
  return rig_.place(values, shift == 0 ? Rig::Guard::after : Rig::Guard::before, shift);
}

On Harness::on(const Batch* batch) const {
  if (rig_.stream() == nullptr) return embedding_bag::Threads{storage_.threads};
  if (batch == nullptr || !storage_.own_workspace) return *rig_.stream();
  return {*rig_.stream(), rig_.place(std::vector(batch->workspace_bytes(), std::byte{kJunk}))};
}

Status Harness::finish(const Status& queued) const {
  return queued.ok() && rig_.stream() != nullptr ? rig_.stream()->synchronize() : queued;
}

Floats Harness::random_floats(std::size_t count, float least, float most) {
  Floats values(count);
  for (float& value : values) {
    value = least + (most - least) * 0x1p-24F * static_cast<float>(random_() >> 8);
  }
  return values;
}

Inputs Harness::draw(std::size_t samples, std::int64_t longest, bool weighted) {
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random_() % end); };
  Inputs inputs;
  for (const Feature& feature : problem_.features) {
    const auto& map = feature.pruning.map;
    const std::int64_t ids = map ? std::ssize(*map) : problem_.tables[feature.table].rows;
    const std::int64_t fixed = feature.mode == Mode::unpooled ? 1 : feature.bag_size;
    if (fixed != 0) inputs.bounds = Bounds::implied;
    for (std::size_t sample = 0; sample < samples; ++sample) {
      inputs.lengths.push_back(fixed != 0 ? fixed : ids == 0 ? 0 : below(longest + 1));
      for (std::int64_t j = 0; j < inputs.lengths.back(); ++j) {
        const bool is_pruned = feature.pruning.minus_one && below(5) == 0;
        inputs.indices.push_back(is_pruned ? -1 : below(1 + below(ids)));
      }
    }
  }
  if (weighted) inputs.weights = random_floats(inputs.indices.size(), 0.25F, 2);
  return inputs;
}

Bags Harness::place(Rig& rig, const Inputs& inputs) {
  const auto integers = [&](const Integers& values) -> IndexView {
    if (!inputs.narrow) return rig.place(values);
    return rig.place(std::vector<std::int32_t>(values.begin(), values.end()));
  };
  Bags bags{.indices = integers(inputs.indices),
            .bad_index = inputs.skip_bad ? BadIndex::skip : BadIndex::fail,
            .include_last_offset = inputs.bounds != Bounds::no_last_offset};
  if (inputs.bounds == Bounds::lengths) {
    bags.lengths = integers(inputs.lengths);
  } else if (inputs.bounds == Bounds::bag_size) {
    bags.bag_size = inputs.lengths[0];
  } else if (inputs.bounds != Bounds::implied) {
    Integers offsets = {0};
    for (const std::int64_t length : inputs.lengths) offsets.push_back(offsets.back() + length);
    if (!bags.include_last_offset) offsets.pop_back();
    bags.offsets = integers(offsets);
  }
  if (!inputs.weights.empty()) {
    (inputs.positional ? bags.positional_weights : bags.weights) = rig.place(inputs.weights);
  }
  if (!inputs.mask.empty()) bags.mask = rig.place(inputs.mask);
  return bags;
}

Matrix Harness::place(Table format, std::int64_t dim, const Floats& values, Spacing spacing) const {
  const std::size_t rows = values.size() / dim, row = embedding_bag::row_bytes(format, dim).value();
  const std::size_t element = format == Table::f32 ? 4 : format <= Table::bf16 ? 2 : 1;
  const std::size_t stride = row + spacing.gap * element;
  Bytes packed(rows * row), spaced(rows == 0 ? 0 : (rows - 1) * stride + row, kJunk);
  Floats pairs(format == Table::u8 ? 2 * rows : 0);
  embedding_bag::quantize(format, dim, values, packed, pairs).throw_if_error();
  for (std::size_t i = 0; i < rows; ++i) std::memcpy(&spaced[i * stride], &packed[i * row], row);
  return {format, dim, stride, place(spaced, spacing.shift * element),
          pairs.empty() ? View<float>() : rig_.place(pairs)};
}

Floats Harness::fetch(const Matrix& matrix) const {
  const std::size_t row = embedding_bag::row_bytes(matrix.format, matrix.dim).value();
  const Bytes spaced = rig_.fetch(matrix.bytes);
  const std::size_t rows = (spaced.size() + matrix.stride - row) / matrix.stride;
  Bytes packed(rows * row);
  bool has_junk = true;
  for (std::size_t i = 0; i < rows; ++i) {
    const std::uint8_t* own = &spaced[i * matrix.stride];
    std::memcpy(&packed[i * row], own, row);
    for (std::size_t at = row; i + 1 < rows && at < matrix.stride; ++at)
      has_junk &= own[at] == kJunk;
  }
  EXPECT_TRUE(has_junk) << "a gap between rows was written";
  Floats values(rows * matrix.dim);
  const Floats pairs = matrix.scale_bias.empty() ? Floats() : rig_.fetch(matrix.scale_bias);
  embedding_bag::dequantize(matrix.format, matrix.dim, packed, values, pairs).throw_if_error();
  return values;
}

std::vector<StoredTable> Harness::stored() const {
  std::vector<StoredTable> all;
  all.reserve(tables.size());
  for (const Matrix& own : tables)
    all.push_back({own.format, own.bytes, own.stride, own.scale_bias});
  return all;
}

Result<Batch> Harness::sort(const Bags& bags) const {
  const std::size_t entries = core::extent(bags.indices).size;
  const std::size_t bounds = core::extent(bags.offsets).size + core::extent(bags.lengths).size;
  const std::size_t bytes = plan_.batch_bytes(entries, bounds != 0 ? bounds : entries).value();
  return plan_.sort(bags, rig_.place(std::vector(bytes, std::byte{kJunk})), on());
}

Update Harness::begin(const Optimizer& optimizer) const {
  Update update;
  for (const Shape& shape : problem_.tables) {
    const std::size_t number = update.tables.size();
    TrainedTable& own = update.tables.emplace_back();
    if (shape.frozen) continue;
    own.rows = tables[number].rows();
    own.seed = number;
    for (std::size_t k = 0; k < optimizer.state().size(); ++k) {
      const Floats zeros(shape.rows * (optimizer.state()[k].by_row ? 1 : shape.dim));
      own.state[k] = place(zeros, storage_.state_shift);
    }
  }
  return update;
}

Bytes Harness::bits(const Update& update) const {
  Bytes all;
  const auto append = [&](const Floats& values) {
    const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
    all.insert(all.end(), first, first + values.size() * sizeof(float));
  };
  for (std::size_t number = 0; number < tables.size(); ++number) {
    append(fetch(tables[number]));
    for (const View<float> state : update.tables[number].state) append(rig_.fetch(state));
  }
  return all;
}

Harness::Pass Harness::prepare(const Inputs& inputs) {
  Pass pass{Oracle(problem_, inputs), place(inputs)};
  for (const Matrix& table : tables) pass.tables.push_back(fetch(table));
  const std::size_t columns = pass.oracle.columns(), count = pass.oracle.samples() * columns;
  pass.values = random_floats(count);
  for (float& value : pass.values) value = storage_.integers ? std::floor(2.5F + value) : value;
  const Matrix placed =
      place(Table::f32, static_cast<std::int64_t>(columns), pass.values, storage_.gradient);
  const core::Extent memory = core::extent(placed.bytes);
  pass.gradient.values = core::ViewAccess::make(static_cast<const float*>(memory.data),
                                                memory.size / sizeof(float), memory.place);
  pass.gradient.stride = storage_.gradient.gap == 0 ? 0 : columns + storage_.gradient.gap;
  if (std::ranges::count(problem_.features, Mode::max, &Feature::mode) == 0) return pass;
  const View<std::int32_t> winners = rig_.place(Winners(count, -7));
  finish(plan_.find_winners(pass.bags, stored(), winners, on())).throw_if_error();
  pass.winners = pass.oracle.winners(pass.tables);
  EXPECT_EQ(rig_.fetch(winners), pass.winners);
  pass.gradient.winners = winners;
  return pass;
}

void Harness::check_winners(const Inputs& inputs) { prepare(inputs); }

void Harness::check_gradients(const Inputs& inputs) {
  const Pass pass = prepare(inputs);
  const Batch batch = sort(pass.bags).value();
  EXPECT_EQ(batch.samples(), pass.oracle.samples());
  std::vector<std::map<std::int64_t, Row>> expected;
  Integers counts;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    expected.push_back(pass.oracle.row_gradients(table, pass.values, pass.winners, 1));
    counts.push_back(std::ssize(expected.back()));
  }
  const View<std::int64_t> counted = rig_.place(Integers(tables.size(), -1));
  finish(batch.count_rows(counted, on(&batch))).throw_if_error();
  ASSERT_EQ(rig_.fetch(counted), counts);

  // Neighbours take opposite forms, so that one call has both.
  for (std::size_t turn = 0; turn < 2; ++turn) {
    std::vector<Matrix> results;
    std::vector<TableGradient> to;
    for (const Shape& shape : problem_.tables) {
      const std::size_t table = to.size();
      const bool is_dense = (table + turn) % 2 == 0;
      const std::int64_t rows = shape.frozen ? 0 : is_dense ? shape.rows : counts[table];
      const Floats unwritten(rows * shape.dim, kUnwritten);
      results.push_back(place(tables[table].format, shape.dim, unwritten, storage_.tables));
      to.push_back({results.back().rows()});
      if (!is_dense) to.back().rows = rig_.place(Integers(rows, -1));
    }
    finish(batch.gradients(pass.gradient, to, on(&batch))).throw_if_error();
    for (std::size_t table = 0; table < tables.size(); ++table) {
      const Matrix& result = results[table];
      const auto& rows = to[table].rows;
      const Floats got = fetch(result);
      Integers named;
      for (const auto& each : expected[table]) named.push_back(each.first);
      if (rows) {
        ASSERT_EQ(rig_.fetch(*rows), named) << "table " << table;
      }
      const Row zeros(1);
      for (std::int64_t i = 0; i < std::ssize(got) / result.dim; ++i) {
        const auto found = expected[table].find(rows ? named[i] : i);
        const bool is_named = found != expected[table].end();
        ASSERT_TRUE(expect_row(rows ? "the distinct rows" : "the dense gradient", i, got,
                               result.dim, is_named ? found->second : zeros, result.format, 0.5))
            << "table " << table;
      }
    }
  }
}

void Harness::check_weights_gradient(const Inputs& inputs) {
  const Pass pass = prepare(inputs);
  const View<float> out = rig_.place(Floats(inputs.indices.size(), kUnwritten));
  finish(plan_.weights_gradient(pass.bags, stored(), pass.gradient, out, on())).throw_if_error();
  expect_row("the weights' gradient", 0, rig_.fetch(out), out.size(),
             pass.oracle.weights_gradient(pass.tables, pass.values));
}

void Harness::check_update(const Optimizer& optimizer, Update& update, const Inputs& inputs,
                           const char* assignments) {
  if (assignments == nullptr) assignments = assignments_of(rig_.context(), optimizer);
  const Pass pass = prepare(inputs);
  const std::span<const State> states = optimizer.state();
  // A table's arrays are its rows, and then each state.
  const auto arrays_of = [&](std::size_t table) {
    std::vector<Floats> arrays = {fetch(tables[table])};
    for (const View<float> state : std::span(update.tables[table].state).first(states.size())) {
      arrays.push_back(rig_.fetch(state));
    }
    return arrays;
  };
  std::vector<std::vector<Floats>> before(tables.size());
  for (std::size_t table = 0; table < tables.size(); ++table) before[table] = arrays_of(table);
  const Batch batch = sort(pass.bags).value();
  finish(optimizer.run(batch, pass.gradient, update, on(&batch))).throw_if_error();

  Variables given = {{"t", {Row(1, {static_cast<double>(update.step++)}), true}}};
  for (const auto& [name, value] : optimizer.hyperparameters())
    given[name] = {Row(1, {value}), true};
  for (const auto& [name, value] : update.hyperparameters)
    given.find(name)->second.items[0] = {value};
  std::size_t updated = 0, bounded = 0;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    const Shape& shape = problem_.tables[table];
    const std::vector<Floats> after = arrays_of(table);
    const auto name_of = [&](std::size_t k) { return k == 0 ? "w" : states[k - 1].name; };
    const auto width_of = [&](std::size_t k) { return after[k].size() / shape.rows; };
    const auto gradients =
        pass.oracle.row_gradients(table, pass.values, pass.winners, update.gradient_scale);
    for (const auto& [row, gradient] : gradients) {
      Variables variables = given;
      variables["g"] = {gradient};
      for (std::size_t k = 0; k < after.size(); ++k) {
        variables[name_of(k)] = row_of(before[table][k], row, width_of(k));
      }
      evaluate(assignments, shape.dim, variables);
      for (std::size_t k = 0; k < after.size(); ++k) {
        const std::size_t width = width_of(k);
        ASSERT_TRUE(expect_row(name_of(k), row, after[k], width, variables[name_of(k)].items,
                               k == 0 ? tables[table].format : Table::f32, 1))
            << "table " << table << ", step " << update.step - 1;
        std::copy_n(&after[k][row * width], width, &before[table][k][row * width]);
      }
      ++updated;
      bounded += std::isfinite(variables["w"].items[0].error) ? 1 : 0;
    }
    for (std::size_t k = 0; k < after.size(); ++k) {
      const std::size_t bytes = after[k].size() * sizeof(float);
      EXPECT_TRUE(bytes == 0 || std::memcmp(after[k].data(), before[table][k].data(), bytes) == 0)
          << name_of(k) << " of table " << table << " changed in a row that no entry names";
    }
  }
  EXPECT_GE(4 * bounded, updated) << "the rule gives most rows no finite value";
}

}  // namespace kernstamp::training::tester
