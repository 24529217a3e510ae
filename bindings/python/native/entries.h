// Brings the indices, weights and mask of a look-up from the form in which they came to arrays
// whose elements are the entries, in order.
#pragma once

#include "call.h"

namespace kernstamp::python {

struct Values {
  nb::object values = nb::none();
  std::size_t ndim = 1;          // It is 2 if each row is a bag.
  const Array* shown = nullptr;  // This spares asking `Call::direct` again.
};

struct Entries {
  Values indices, weights, mask;
  nb::object offsets = nb::none(), lengths = nb::none();
  std::size_t bag_size = 0;  // It is the width of 2-D indices that need no offsets.
};

// This is for a call that says where its bags are. It only reads lists.
Entries flat_entries(Call& call, nb::handle indices, nb::handle offsets, nb::handle lengths,
                     nb::handle weights, nb::handle mask);

// This finds the bags in the indices' own form, and checks that the others have the same. A call
// that is `unpooled` gets no bags, and its indices may be flat.
Entries unnest(Call& call, nb::handle indices, nb::handle weights, nb::handle mask, bool unpooled);

const Array& take_indices(Call& call, const Entries& entries);
AnyView take_mask(Call& call, const Values& mask);

// Lists and Arrow's arrays go wherever the table is.
bool has_no_device(nb::handle value);

}  // namespace kernstamp::python
