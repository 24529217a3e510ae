#include "testing/training/oracle.h"

#include <cmath>

namespace kernstamp::training::tester {
namespace {

constexpr double kRounding = 0x1p-24;
constexpr std::int64_t kPruned = -1, kSkipped = -2;

std::int64_t row_named(const Feature& feature, std::int64_t rows, std::int64_t index) {
  const auto& map = feature.pruning.map;
  const std::int64_t ids = map ? static_cast<std::int64_t>(map->size()) : rows;
  if (index == -1 && feature.pruning.minus_one) return kPruned;
  if (index < 0 || index >= ids) return kSkipped;
  if (feature.padding_index == index || feature.padding_index == index - ids) return kSkipped;
  return map ? map->data()[index] : index;
}

}  // namespace

Oracle::Oracle(const Problem& problem, const Inputs& inputs)
    : problem_(problem),
      entries_(inputs.indices.size()),
      samples_(inputs.lengths.size() / problem.features.size()) {
  for (const Feature& feature : problem.features) columns_ += problem.tables[feature.table].dim;
  std::int32_t at = 0;
  std::size_t column = 0;
  for (const Feature& feature : problem.features) {
    const Shape& shape = problem.tables[feature.table];
    const auto dim = static_cast<std::size_t>(shape.dim);
    for (std::size_t sample = 0; sample < samples_; ++sample) {
      Bag bag{feature.table, feature.mode, dim, sample * columns_ + column, 0, {}};
      for (std::int64_t j = 0; j < inputs.lengths[bags_.size()]; ++j, ++at) {
        const std::int64_t row = row_named(feature, shape.rows, inputs.indices[at]);
        if (row == kSkipped || (!inputs.mask.empty() && inputs.mask[at] == 0)) continue;
        const double weight =
            inputs.weights.empty() ? 1 : inputs.weights[inputs.positional ? j : at];
        bag.entries.push_back({at, row, weight});
        bag.divisor += feature.mode == Mode::mean_by_weight ? weight : 1;
      }
      if (feature.mode != Mode::mean && feature.mode != Mode::mean_by_weight) bag.divisor = 1;
      bags_.push_back(std::move(bag));
    }
    column += dim;
  }
}

Winners Oracle::winners(const std::vector<Floats>& tables) const {
  Winners all(samples_ * columns_, -1);
  for (const Bag& bag : bags_) {
    if (bag.mode != Mode::max || problem_.tables[bag.table].frozen) continue;
    for (std::size_t column = 0; column < bag.dim; ++column) {
      std::int32_t& winner = all[bag.place + column];
      float best = 0;
      for (const Entry& entry : bag.entries) {
        if (entry.row == kPruned || std::isnan(best)) continue;
        const float value = tables[bag.table][entry.row * bag.dim + column];
        if (winner >= 0 && value <= best) continue;
        winner = entry.position;
        best = value;
      }
    }
  }
  return all;
}

std::map<std::int64_t, Row> Oracle::row_gradients(std::size_t table, const Floats& gradient,
                                                  const Winners& winners, double scale) const {
  // Until the end, each error is the sum of its terms' sizes.
  std::map<std::int64_t, Row> rows;
  std::map<std::int64_t, double> terms;
  bool integers = true;
  for (const Bag& bag : bags_) {
    if (bag.table != table || problem_.tables[table].frozen) continue;
    for (const Entry& entry : bag.entries) {
      if (entry.row == kPruned) continue;
      Row& row = rows.try_emplace(entry.row, bag.dim).first->second;
      ++terms[entry.row];
      const double share = bag.divisor == 0 ? 0 : scale * entry.weight / bag.divisor;
      for (std::size_t column = 0; column < bag.dim; ++column) {
        if (bag.mode == Mode::max && winners[bag.place + column] != entry.position) continue;
        const double given = gradient[bag.place + column];
        row[column].value += share * given;
        row[column].error += std::fabs(share * given);
        integers = integers && share == std::floor(share) && given == std::floor(given);
      }
    }
  }
  for (auto& [number, row] : rows) {
    const double roundings = terms[number] + 6;
    for (Bounded& item : row) {
      item.error *= integers && item.error * kRounding < 1 ? 0 : roundings * kRounding;
    }
  }
  return rows;
}

Row Oracle::weights_gradient(const std::vector<Floats>& tables, const Floats& gradient) const {
  Row all(entries_);
  for (const Bag& bag : bags_) {
    if (bag.divisor == 0) continue;
    double size = 0, output = 0, weights = 0;
    for (std::size_t column = 0; column < bag.dim; ++column) {
      size += std::fabs(gradient[bag.place + column]);
    }
    for (const Entry& entry : bag.entries) {
      double& product = all[entry.position].value;
      for (std::size_t column = 0; entry.row != kPruned && column < bag.dim; ++column) {
        const double element = tables[bag.table][entry.row * bag.dim + column];
        product += element * gradient[bag.place + column];
      }
      output += entry.weight * product / bag.divisor;
      weights += std::fabs(entry.weight / bag.divisor);
    }
    // The terms have random signs. The worst case's bound would hide a lost column of a wide row.
    const double error = (16 + 4 * std::sqrt(bag.dim)) * kRounding * size / std::fabs(bag.divisor);
    const bool by_weight = bag.mode == Mode::mean_by_weight;
    for (const Entry& entry : bag.entries) {
      Bounded& own = all[entry.position];
      own = {(own.value - (by_weight ? output : 0)) / bag.divisor,
             error * (by_weight ? 1 + weights : 1)};
    }
  }
  return all;
}

}  // namespace kernstamp::training::tester
