// Gives Python the rules of table files. Python parses the JSON, so this needs no library for it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "families.h"
#include "table_file/rules.h"

namespace kernstamp::python {
namespace {

namespace nb = nanobind;

// It has a dtype, a shape and two offsets.
using Tensor = std::tuple<std::string, std::vector<std::uint64_t>, std::uint64_t, std::uint64_t>;

// Each tuple has the fields of the package's StoredTable.
nb::list stored_tables(std::map<std::string, std::string> metadata,
                       const std::map<std::string, Tensor>& tensors, std::uint64_t start,
                       std::uint64_t file_bytes) {
  table_file::Header header{std::move(metadata), {}};
  for (const auto& [key, tensor] : tensors) {
    const auto& [dtype, shape, begin, end] = tensor;
    header.tensors[key] = {dtype, shape, begin, end};
  }
  nb::list tables;
  for (const table_file::StoredTable& each : table_file::stored_tables(header, start, file_bytes)) {
    const embedding_bag::Feature& own = each.feature;
    tables.append(nb::make_tuple(each.name, each.table, to_string(own.format), to_string(own.mode),
                                 own.padding_index, own.bag_size, own.dim, each.scale_bias,
                                 own.pruning.minus_one, each.pruning_map));
  }
  return tables;
}

}  // namespace

void bind_table_file(nb::module_& module) {
  module.def("data_start", table_file::data_start);
  module.def("stored_tables", stored_tables);
}

}  // namespace kernstamp::python
