#include "cusolver/csr.h"

#include <algorithm>
#include <numeric>

#include "kernstamp/status.h"

namespace kernstamp::cusolver::detail {

void check_structure(const Csr& csr) {
  const std::vector<std::int32_t>& offsets = csr.row_offsets;
  const auto entries = static_cast<std::int32_t>(csr.columns.size());
  if (offsets[0] != 0) {
    throw Error(Status(Code::invalid_offsets, "row {row}: its offset is {value}, but must be 0", 0,
                       offsets[0])
                    .blame("row_offsets"));
  }
  for (int row = 0; row < csr.n(); ++row) {
    if (offsets[row + 1] < offsets[row] || offsets[row + 1] > entries) {
      throw Error(
          Status(Code::invalid_offsets,
                 "row {row}: it ends at {value}, but begins at {start} of {entries} entries", row,
                 offsets[row + 1], offsets[row], entries)
              .blame("row_offsets"));
    }
  }
  if (offsets.back() != entries) {
    throw Error(
        Status(Code::invalid_offsets,
               "row {row}: it is the last and ends at {value}, but there are {entries} entries",
               std::max(csr.n() - 1, 0), offsets.back(), entries)
            .blame("row_offsets"));
  }
  for (int row = 0; row < csr.n(); ++row) {
    for (std::int32_t at = offsets[row]; at < offsets[row + 1]; ++at) {
      const std::int32_t column = csr.columns[at];
      if (column < 0 || column >= csr.n()) {
        throw Error(Status(Code::index_out_of_range,
                           "row {row}: column {value} is not one of the {n}", row, column, csr.n())
                        .blame("columns"));
      }
      if (at != offsets[row] && column <= csr.columns[at - 1]) {
        throw Error(
            Status(Code::invalid_argument,
                   "row {row}: column {value} follows column {previous}, but columns must rise",
                   row, column, csr.columns[at - 1])
                .blame("columns"));
      }
    }
  }
}

std::int32_t find_entry(const Csr& csr, std::int32_t row, std::int32_t column) {
  const auto end = csr.columns.begin() + csr.row_offsets[row + 1];
  const auto found = std::lower_bound(csr.columns.begin() + csr.row_offsets[row], end, column);
  return found != end && *found == column ? static_cast<std::int32_t>(found - csr.columns.begin())
                                          : -1;
}

Csr reorder(const Csr& csr, std::span<const std::int32_t> order, bool mirror,
            std::vector<Source>& sources) {
  struct Nonzero {
    std::int32_t column;
    Source source;
  };
  std::vector<std::int32_t> place(order.size());
  for (int i = 0; i < csr.n(); ++i) place[order[i]] = i;
  const auto each_entry = [&](const auto& visit) {
    for (int row = 0; row < csr.n(); ++row) {
      for (std::int32_t at = csr.row_offsets[row]; at < csr.row_offsets[row + 1]; ++at) {
        const std::int32_t column = csr.columns[at];
        if (!mirror || column <= row) visit(place[row], Nonzero{place[column], {at, false}});
        if (mirror && column < row) visit(place[column], Nonzero{place[row], {at, true}});
      }
    }
  };

  Csr result{std::vector<std::int32_t>(csr.row_offsets.size()), {}};
  std::vector<std::int32_t>& offsets = result.row_offsets;
  each_entry([&](std::int32_t row, const Nonzero&) { ++offsets[row + 1]; });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  std::vector<Nonzero> entries(offsets.back());
  std::vector<std::int32_t> next = offsets;
  each_entry([&](std::int32_t row, const Nonzero& entry) { entries[next[row]++] = entry; });
  for (int row = 0; row < csr.n(); ++row) {
    std::sort(entries.begin() + offsets[row], entries.begin() + offsets[row + 1],
              [](const Nonzero& a, const Nonzero& b) { return a.column < b.column; });
  }
  sources.clear();
  for (const Nonzero& entry : entries) {
    result.columns.push_back(entry.column);
    sources.push_back(entry.source);
  }
  return result;
}

}  // namespace kernstamp::cusolver::detail
