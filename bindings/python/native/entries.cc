#include "entries.h"

#include <cstring>

#include "arrow.h"
#include "lists.h"

namespace kernstamp::python {
namespace {

constexpr const char* kBags = "kernstamp._bags";
constexpr ArraySpec kIndexMatrix = {"INDEX_MATRIX", Element::i64, Element::i32, 2};

struct Nested : Values {
  nb::object offsets = nb::none();  // A matrix has none.
  std::size_t bags = 0, width = 0;  // Only a matrix has these.

  [[nodiscard]] nb::object form() const {
    return ndim == 2 ? nb::object(nb::make_tuple(bags, width)) : offsets;
  }
};

// Marks a NumPy array that was made here as one that may be sent to the call's GPU.
nb::object portable(const Call& call, nb::object array) {
  if (call.device() == kCpu) return array;
  return array.attr("view")(imported("kernstamp._arrays.place", "Portable"));
}

nb::object flat(Call& call, const char* name, nb::handle value, Content content) {
  if (!is_list(value)) return nb::borrow(value);
  return portable(call, read_list(call, name, value, content));
}

Nested from_ragged(const Call& call, Ragged ragged) {
  return {{portable(call, std::move(ragged.values))}, portable(call, std::move(ragged.offsets))};
}

// Returns nothing for a value that is flat, which it leaves in `shown` if it can.
std::optional<Nested> nested(Call& call, const char* name, nb::handle value, Content content,
                             bool unpooled, const Array*& shown) {
  if (is_list(value)) {
    if (!holds_bags(value)) return std::nullopt;
    return from_ragged(call, read_lists(call, name, value, content));
  }
  shown = call.direct(value);
  if (shown != nullptr && shown->element() != Element::other && shown->ndim() <= 2) {
    if (shown->ndim() != 2) return std::nullopt;
    return Nested{{nb::borrow(value), 2, shown}, nb::none(), shown->shape(0), shown->shape(1)};
  }
  if (is_arrow(value)) {
    if (auto ragged = read_arrow(name, value, unpooled)) {
      return from_ragged(call, *std::move(ragged));
    }
  }
  const nb::object found = imported(kBags, "split")(call.place(), name, value, unpooled);
  if (found.is_none()) return std::nullopt;
  if (nb::isinstance<nb::list>(found)) {
    return from_ragged(call, read_lists(call, name, found, content));
  }
  const auto [values, form] = unpack<2>(nb::borrow<nb::tuple>(found));
  if (!nb::isinstance<nb::tuple>(form)) return Nested{{nb::borrow(values)}, nb::borrow(form)};
  const auto [bags, width] = nb::cast<std::pair<std::size_t, std::size_t>>(form);
  return Nested{{nb::borrow(values), 2}, nb::none(), bags, width};
}

// Where this is false, Python compares them.
bool are_plainly_alike(const Nested& one, const Nested& other) {
  if (one.ndim != other.ndim) return false;
  if (one.ndim == 2) return one.bags == other.bags && one.width == other.width;
  if (one.offsets.is(other.offsets)) return true;
  if (!is_numpy(one.offsets) || !is_numpy(other.offsets)) return false;
  const Array first(one.offsets, "int64"), second(other.offsets, "int64");
  return first.size() == second.size() &&
         std::memcmp(first.data(), second.data(), first.size() * first.item_bytes()) == 0;
}

Values like(Call& call, const Nested& indices, const char* name, nb::handle value, Content content,
            bool unpooled) {
  if (value.is_none()) return {};
  const Array* shown = nullptr;
  const std::optional<Nested> own = nested(call, name, value, content, unpooled, shown);
  if (!own)
    refuse("{}: it is flat, but must have a row or a list for each bag, as indices do", name);
  if (!are_plainly_alike(indices, *own)) {
    imported(kBags, "require_same_bags")(name, own->form(), indices.form());
  }
  return {own->values, own->ndim, own->shown};
}

}  // namespace

Entries flat_entries(Call& call, nb::handle indices, nb::handle offsets, nb::handle lengths,
                     nb::handle weights, nb::handle mask) {
  return {{flat(call, "indices", indices, Content::integers)},
          {flat(call, "weights", weights, Content::weights)},
          {flat(call, "mask", mask, Content::mask)},
          flat(call, "offsets", offsets, Content::integers),
          flat(call, "lengths", lengths, Content::integers)};
}

Entries unnest(Call& call, nb::handle indices, nb::handle weights, nb::handle mask, bool unpooled) {
  const Array* shown = nullptr;
  const std::optional<Nested> ids =
      nested(call, "indices", indices, Content::integers, unpooled, shown);
  if (!ids) {
    if (!unpooled) {
      refuse(
          "offsets: give either these or lengths, or a bag_size, as the indices are flat; for "
          "one bag, write {}",
          is_list(indices) ? "[indices]" : "indices[None]");
    }
    Entries entries = flat_entries(call, indices, Py_None, Py_None, weights, mask);
    entries.indices.shown = shown;
    return entries;
  }
  Entries entries{{ids->values, ids->ndim, ids->shown},
                  like(call, *ids, "weights", weights, Content::weights, unpooled),
                  like(call, *ids, "mask", mask, Content::mask, unpooled)};
  if (unpooled) return entries;
  entries.offsets = ids->offsets;
  entries.bag_size = ids->width;
  if (ids->ndim == 2 && ids->width == 0) {  // The runtime takes a bag_size of 0 for none.
    entries.offsets = portable(call, imported("numpy", "zeros")(ids->bags + 1, "int64"));
  }
  return entries;
}

const Array& take_indices(Call& call, const Entries& entries) {
  const Values& indices = entries.indices;
  const Array* array = indices.shown != nullptr ? indices.shown : call.direct(indices.values);
  if (array != nullptr && array->ndim() == 2 && indices.ndim == 1) {
    refuse(
        "indices: its shape is ({}, {}), but it must be 1-D with offsets, lengths, a bag_size "
        "or a group; a mask is given by name, as mask=",
        array->shape(0), array->shape(1));
  }
  // A conversion would refuse -100 as uint64, even where it is masked.
  if (array != nullptr && !entries.mask.values.is_none() &&
      array->is_dense(Element::u64, indices.ndim))
    return *array;
  return call.take("indices", indices.values, indices.ndim == 1 ? kIndices : kIndexMatrix, array);
}

AnyView take_mask(Call& call, const Values& mask) {
  using enum Element;
  constexpr Element kWhole[] = {boolean, i64, i32, u8, i8, u32, u64, bits16};
  const Array* array = mask.shown != nullptr ? mask.shown : call.direct(mask.values);
  const auto fits = [&](Element element) { return array->is_dense(element, mask.ndim); };
  if (array == nullptr || std::ranges::none_of(kWhole, fits)) {
    array = call.keep(imported(kBags, "take_mask")(call.place(), mask.values, mask.ndim));
  }
  switch (array->item_bytes()) {
    case 1:
      return array->view<const std::uint8_t>(call.memory());
    case 2:
      return array->view<const std::int16_t>(call.memory());
    case 4:
      return array->view<const std::int32_t>(call.memory());
    default:
      return array->view<const std::int64_t>(call.memory());
  }
}

bool has_no_device(nb::handle value) {
  return is_list(value) || (!is_plain(value) && is_arrow(value));
}

}  // namespace kernstamp::python
