// Reads a group's tables from the timer's words, and cuts them to what can be verified in seconds.
#pragma once

#include <sstream>

#include "testing/embedding_bag/workload/inputs.h"

namespace kernstamp::embedding_bag::workload {

struct TableShape {
  Table format;
  std::size_t dim;
  std::size_t row_bytes;
  std::size_t rows;
  double length;
  std::optional<double> skew;
};

struct GroupShape {
  std::vector<TableShape> tables;
  std::size_t samples;
  std::size_t turns;
};

// An example is "f32,128,4000000,3,1.05". The last three fields may be empty. The job's own rows
// are a limit, so that the small runs for verifying have small tables.
inline TableShape read_table(const Job& job, const std::string& word) {
  std::istringstream text(word);
  std::string format, dim, rows, length, skew;
  for (std::string* field : {&format, &dim, &rows, &length, &skew}) std::getline(text, *field, ',');
  const Sizes usual = job.sizes(kUsualSizes);
  const std::uint64_t most_rows = job.sizes({.rows = UINT64_MAX}).rows;
  return {.format = table_named(format).value(),
          .dim = std::stoull(dim),
          .row_bytes = row_bytes(table_named(format).value(), std::stoll(dim)).value(),
          .rows = std::clamp<std::uint64_t>(rows.empty() ? usual.rows : std::stoull(rows), 1,
                                            most_rows),
          .length = length.empty() ? static_cast<double>(usual.length) : std::stod(length),
          .skew = skew.empty() ? std::nullopt : std::optional(std::stod(skew))};
}

template <class Term>
double total(const std::vector<TableShape>& tables, const Term& term) {
  double sum = 0;
  for (const TableShape& table : tables) sum += static_cast<double>(term(table));
  return sum;
}

// Tables shrink in proportion. A small one is spared, since a few rows behave unlike a few
// thousand.
inline void shrink_rows(std::vector<TableShape>& tables) {
  constexpr std::size_t kSparedBytes = std::size_t{256} << 10;
  const double bytes = total(tables, [](const TableShape& table) {
    return static_cast<double>(table.rows) * static_cast<double>(table.row_bytes);
  });
  if (bytes <= kMaxTableBytes) return;
  for (TableShape& table : tables) {
    const double share = static_cast<double>(table.rows) * (kMaxTableBytes / bytes);
    const std::size_t spared = std::min(table.rows, kSparedBytes / table.row_bytes + 1);
    table.rows = std::max(static_cast<std::size_t>(share), spared);
  }
}

inline GroupShape shape_of(const Job& job) {
  // The scalar reference adds every value of each turn, and every candidate's output is compared.
  constexpr double kMaxValues = 1 << 27;
  constexpr double kMaxOutputs = 1 << 23;
  constexpr double kMaxLength = 1 << 14;
  constexpr double kMaxTurns = 64;

  std::vector<TableShape> tables;
  for (std::size_t i = 0; i < job.number("tables"); ++i) {
    tables.push_back(read_table(job, job.word("table" + std::to_string(i))));
    tables.back().length = std::min(tables.back().length, kMaxLength);
  }
  shrink_rows(tables);

  // These are for one sample. The 1 allows for bags that are all empty.
  const auto each = [&](const auto& term) { return total(tables, term) + 1; };
  const double entries = each([](const TableShape& t) { return t.length; });
  const double columns = each([](const TableShape& t) { return t.dim; });
  const double values = each([](const TableShape& t) { return t.length * double(t.dim); });
  const double bytes = each([](const TableShape& t) { return t.length * double(t.row_bytes); });
  const double samples =
      std::max(1.0, std::min({static_cast<double>(job.sizes(kUsualSizes).batch),
                              kMaxEntries / entries, kMaxValues / values, kMaxOutputs / columns}));
  // The turns together read more than a cache holds, if the tables are that large.
  const double held = each([](const TableShape& t) { return t.rows * t.row_bytes; });
  const double turns = std::min({held / bytes, kMaxEntries / entries, kMaxValues / values});
  const auto pairs = static_cast<std::size_t>(std::min(turns / samples, kMaxTurns) / 2) + 1;
  return {std::move(tables), static_cast<std::size_t>(samples), 2 * pairs};
}

}  // namespace kernstamp::embedding_bag::workload
