// Takes an embedding table, and the settings with which it is pooled.
#pragma once

#include "call.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::python {

namespace eb = embedding_bag;

struct Table : eb::Feature {
  // `given` holds the fields of a kernstamp.Feature, in their order. The call owns the arrays.
  Table(Call& call, const nb::tuple& given);

  // This one has no memory, and only says how its bags are read.
  Table(const eb::Feature& settings, std::size_t of_rows) : Feature(settings), rows(of_rows) {}

  std::size_t rows;
};

}  // namespace kernstamp::python
