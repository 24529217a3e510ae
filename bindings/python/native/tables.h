// An embedding table, and how it is pooled.
#pragma once

#include "call.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::python {

namespace eb = embedding_bag;

// `given` holds the fields of a kernstamp.Feature, in their order. The arrays belong to the call.
struct Table {
  Table(Call& call, const nb::tuple& given);

  // Fills in the fields that Args and Feature share.
  template <class Own>
  void set(detail::Place place, Own& own) const {
    std::tie(own.table, own.row_stride_bytes) = rows->rows_view<const std::byte>(place);
    own.padding_index = padding_index;
    own.pruning.minus_one = pruned;
    own.bag_size = bag_size;
    if (scale_bias != nullptr) own.scale_bias = scale_bias->view<const float>(place);
    if (pruning_map != nullptr) own.pruning.map = pruning_map->view<const std::int32_t>(place);
  }

  const Array* rows = nullptr;
  const Array* scale_bias = nullptr;
  const Array* pruning_map = nullptr;
  eb::Table format = eb::Table::f32;
  eb::Mode mode = eb::Mode::sum;
  std::int64_t dim = 0;
  std::int64_t bag_size = 0;
  std::optional<std::int64_t> padding_index;
  bool pruned = false;
};

}  // namespace kernstamp::python
