#include "bags.h"

#include <nanobind/stl/optional.h>

#include <algorithm>

#include "entries.h"
#include "settings.h"
#include "weights.h"

namespace kernstamp::python {
namespace {

// A weighted mean keeps the range of float64 weights. Returns null if they need no scaling.
const Array* rescaled_weights(Call& call, Tables tables, const Entries& entries,
                              nb::handle positional) {
  const auto divides = [](const Table& table) { return table.mode == eb::Mode::mean_by_weight; };
  if (std::ranges::none_of(tables, divides)) return nullptr;
  nb::list features;
  for (const Table& table : tables) {
    const std::size_t ids = table.pruning.map ? table.pruning.map->size() : table.rows;
    const std::size_t bag_size = entries.bag_size != 0 ? entries.bag_size : table.bag_size;
    features.append(nb::make_tuple(divides(table), table.padding_index, ids, bag_size));
  }
  const nb::object scaled = imported("kernstamp._weights", "rescale")(
      call.place(), features, entries.indices.values, entries.offsets, entries.lengths,
      entries.weights.values, positional, entries.mask.values);
  return scaled.is_none() ? nullptr : call.keep(scaled);
}

// Returns the indices of one sample, or 0 if offsets or lengths give the bags. The result's shape
// depends on this, and the runtime cannot tell an empty array from none.
std::size_t bag_size_of(Tables tables, const Entries& entries) {
  if (entries.bag_size != 0) return entries.bag_size;
  const bool has_offsets = !entries.offsets.is_none(), has_lengths = !entries.lengths.is_none();
  const bool unpooled = tables[0].mode == eb::Mode::unpooled;
  if (!unpooled && tables[0].bag_size == 0) {
    if (has_offsets == has_lengths) {
      refuse("offsets: give either these or lengths, unless the bags have a bag_size");
    }
    return 0;
  }
  if (has_offsets || has_lengths) {
    refuse("{}: there can be none with {}", has_offsets ? "offsets" : "lengths",
           unpooled ? "mode 'unpooled'" : "a bag_size");
  }
  std::size_t sum = 0;
  for (const Table& table : tables) sum += table.bag_size;
  return unpooled ? 1 : sum;
}

}  // namespace

template <class Args>
Batch take_bags(Call& call, Tables tables, const Bags& bags, nb::handle mask, Args& args) {
  constexpr bool kIsAlone = std::is_same_v<Args, eb::Args>;
  const auto& [indices, offsets, lengths, weights, positional, skipped, output, bad_index,
               threads] = bags;
  const detail::Place memory = call.memory();
  const bool unpooled = tables[0].mode == eb::Mode::unpooled;
  const bool may_nest =
      kIsAlone && offsets.is_none() && lengths.is_none() && tables[0].bag_size == 0;
  const Entries entries = may_nest ? unnest(call, indices, weights, mask, unpooled)
                                   : flat_entries(call, indices, offsets, lengths, weights, mask);
  const std::size_t bag_size = bag_size_of(tables, entries);
  if (!skipped.is_none()) {
    const Array* count = call.direct_output(skipped);
    if (count == nullptr || !count->is_dense(Element::i64, 1) || count->size() != 1) {
      count = call.keep(call.place().attr("counter")("skipped", skipped));
    }
    args.skipped = count->view<std::int64_t>(memory);
  }
  const Array& ids = take_indices(call, entries);
  args.indices = ids.index_view(memory);
  if (!entries.offsets.is_none())
    args.offsets = call.take("offsets", entries.offsets, kIndices).index_view(memory);
  if (!entries.lengths.is_none())
    args.lengths = call.take("lengths", entries.lengths, kIndices).index_view(memory);
  if constexpr (kIsAlone) {
    if (entries.bag_size != 0) args.bag_size = static_cast<std::int64_t>(entries.bag_size);
    if (!mask.is_none()) args.mask = take_mask(call, entries.mask);
  }

  const std::size_t converted = call.kept_count();
  std::optional<View<const float>> by_position;
  if (!weights.is_none())
    args.weights = take_weights(call, "weights", entries.weights.values, entries.weights.ndim);
  if (!positional.is_none()) by_position = take_weights(call, "positional_weights", positional);
  const Array* scaled = call.kept_count() != converted
                            ? rescaled_weights(call, tables, entries, positional)
                            : nullptr;
  if (scaled != nullptr) {
    args.weights = scaled->view<const float>(memory);
  } else if constexpr (kIsAlone) {
    args.positional_weights = by_position;
  }

  std::string_view policy;
  if (!nb::try_cast(bad_index, policy) || (policy != "fail" && policy != "skip")) {
    imported("kernstamp._errors", "one_of")("bad_index", bad_index, nb::make_tuple("fail", "skip"));
  }
  args.bad_index = policy == "skip" ? eb::BadIndex::skip : eb::BadIndex::fail;
  args.threads.count = static_cast<int>(integer("threads", threads, 1, eb::kMaxThreads));

  const std::size_t ends = detail::extent(args.offsets).size,
                    sizes = detail::extent(args.lengths).size;
  return {ids.item_bytes() == 4 ? eb::Index::i32 : eb::Index::i64,
          enumerator<eb::Output>("output", output),
          bag_size != 0 ? ids.size() / bag_size : (ends != 0 ? ends - 1 : sizes) / tables.size(),
          unpooled && ids.ndim() == 2 ? &ids : nullptr, scaled != nullptr};
}

template Batch take_bags(Call&, Tables, const Bags&, nb::handle, eb::Args&);
template Batch take_bags(Call&, Tables, const Bags&, nb::handle, eb::GroupArgs&);

}  // namespace kernstamp::python
