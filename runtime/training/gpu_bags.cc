// Queues the steps that read a batch's bags on a GPU.
#include <algorithm>
#include <bit>

#include "cuda/gpu.h"
#include "embedding_bag/faults.h"
#include "embedding_bag/lengths.h"
#include "training/gpu.h"
#include "training/gpu_steps.h"

namespace kernstamp::training::detail {
namespace {

// The kernel has put the feature in place of the last number.
Status describe_feature(const Fault& fault) noexcept {
  return forward::describe_in_group(fault, static_cast<std::size_t>(fault.numbers[3]));
}

core::DescribeFault describer_of(const BagsCall& call) {
  return call.feature_count == 1 ? forward::describe : describe_feature;
}

// A kernel needs these to read the bags.
struct BagParts {
  FeatureLayout* features;
  std::uint64_t* offsets;
  std::uint64_t* run_totals;

  BagParts(core::Arena& arena, const Layout& layout, std::size_t bags)
      : features(arena.take<FeatureLayout>(layout.features.size())),
        offsets(arena.take<std::uint64_t>(bags + 1)),
        run_totals(arena.take<std::uint64_t>(forward::kMaxRuns)) {}

  // Leaves `call` with the GPU's features, and with offsets in place of lengths.
  int prepare(BagsCall& call, Zeros zeros, const Launch& launch) const {
    const FeatureLayout* host = std::exchange(call.features, features);
    const int error = deliver(host, call.feature_count * sizeof *host, features, zeros, launch);
    if (error != 0 || !call.bags.lengths || call.bags.bag_size != 0 || call.bags.bags == 0)
      return error;
    const forward::Call with_lengths = call.bags;
    use_summed_lengths(call.bags, offsets);
    return sum_lengths(with_lengths, offsets, run_totals, launch);
  }
};

int key_bits(const Layout& layout) { return static_cast<int>(std::bit_width(layout.no_row)); }

constexpr std::size_t kFlagWords = 64;  // The counts stay aligned after it.

struct SortParts {
  BagParts bags;
  float* divisors;
  Pairs pairs, spare;
  Scaled* scaled;
  Zeros zeros;  // The first is the flag of a fault, and the others are the small sort's counts.
  std::byte* scratch;
};

// A batch never needs more than one with more entries does.
SortParts lay_out(core::Arena& arena, const Layout& layout, std::size_t entries, std::size_t bags,
                  std::size_t scratch_bytes) {
  const auto pairs = [&, room = (entries + 63) / 64 * 64] {
    auto* const keys = arena.take<std::uint32_t>(2 * room);
    return Pairs{keys, keys != nullptr ? keys + room : nullptr};
  };
  const std::size_t small = std::min<std::size_t>(entries, SmallSort::kMostEntries);
  const std::size_t zeros =
      kFlagWords + SmallSort::passes(key_bits(layout)) * SmallSort::words_in_a_pass(small);
  return {{arena, layout, bags},
          arena.take<float>(layout.has_mean ? bags : 0),
          pairs(),
          pairs(),
          arena.take<Scaled>(entries),
          {arena.take<std::uint32_t>(zeros), entries == small ? zeros : 1},
          arena.take<std::byte>(scratch_bytes)};
}

Result<std::size_t> measure_scratch(const Layout& layout, std::size_t entries) {
  std::size_t bytes = 0;
  if (entries <= SmallSort::kMostEntries || layout.no_row == 0) return bytes;
  KERNSTAMP_ASSIGN(core::Gpu* const gpu, core::Gpu::of(layout.context));
  KERNSTAMP_TRY(gpu->driver().call("measuring a sort", [&] {
    return core::measure_sort(static_cast<std::uint32_t>(entries), key_bits(layout), bytes);
  }));
  return bytes;
}

Result<std::size_t> measure(const Layout& layout, std::size_t entries, std::size_t bags,
                            std::size_t scratch_bytes) {
  return core::Workspace::bytes_for(
      [&](core::Arena& arena) { lay_out(arena, layout, entries, bags, scratch_bytes); });
}

}  // namespace

Status load_helpers(const Context& context) {
  const auto& device = core::ContextAccess::state(context).device;
  if (!device) return {};
  for (const KernelCode* code : {&kSortingCode, &kGradientsCode, &forward::kSumLengthsCode}) {
    KERNSTAMP_TRY(device->load({"training", Target::cuda, nullptr, 0, code}));
  }
  return {};
}

Result<std::size_t> gpu_batch_bytes(const Layout& layout, std::size_t entries,
                                    std::size_t bags) noexcept {
  KERNSTAMP_ASSIGN(const std::size_t scratch_bytes, measure_scratch(layout, entries));
  return measure(layout, entries, bags, scratch_bytes);
}

Result<Sorted> sort_on_gpu(const Layout& layout, const BagsCall& call, View<std::byte> memory,
                           core::Queue& queue) noexcept {
  const auto entries = static_cast<std::uint32_t>(call.bags.index_count);
  const auto bags = static_cast<std::size_t>(call.bags.bags);
  KERNSTAMP_ASSIGN(const std::size_t scratch_bytes, measure_scratch(layout, entries));
  KERNSTAMP_ASSIGN(const std::size_t bytes, measure(layout, entries, bags, scratch_bytes));
  if (memory.size() < bytes) return core::too_small("memory", bytes, memory.size());
  core::Arena arena(memory.data());
  SortParts parts = lay_out(arena, layout, entries, bags, scratch_bytes);

  const int bits = entries == 0 ? 0 : key_bits(layout);
  const bool is_small = entries <= SmallSort::kMostEntries;
  const bool counts = std::ranges::any_of(layout.features, [&](const FeatureLayout& feature) {
    return feature.mean && must_count(call, feature);
  });
  KeysCall keys{call,
                parts.pairs,
                layout.no_row,
                layout.needs_scales(call) ? parts.scaled : nullptr,
                counts ? parts.divisors : nullptr,
                is_small && bits != 0 ? parts.zeros.first + kFlagWords : nullptr,
                parts.zeros.first};
  KERNSTAMP_TRY(queue.launch(describer_of(call), [&](const Launch& launch) {
    int error = parts.bags.prepare(keys, parts.zeros, launch);
    if (error == 0) error = make_keys(keys, launch);
    if (error != 0 || bits == 0) return error;
    if (is_small) return sort_small(parts.pairs, parts.spare, entries, bits, keys.counts, launch);
    return sort_pairs(parts.pairs, parts.spare, entries, bits, parts.scratch, scratch_bytes,
                      launch.stream);
  }));

  Sorted sorted{};
  sorted.features = keys.features;
  sorted.scaled = keys.scaled;
  sorted.keys = parts.pairs.keys;
  sorted.sources = parts.pairs.values;
  sorted.no_row = layout.no_row;
  sorted.faulty = keys.faulty;
  return sorted;
}

Status read_on_gpu(const Layout& layout, const RowsCall& call, core::Queue& queue) noexcept {
  const std::size_t tables = layout.problem.tables.size();
  const auto lay_out = [&](core::Arena& arena) {
    const BagParts bags(arena, layout,
                        call.bags.lengths && call.bags.bag_size == 0 ? call.bags.bags : 0);
    return std::pair(bags, arena.take<Source>(tables));
  };
  return queue.with_workspace({}, lay_out, [&](const auto& parts) {
    return queue.launch(describer_of(call), [&](const Launch& launch) {
      RowsCall own = call;
      own.tables = parts.second;
      int error = parts.first.prepare(own, {}, launch);
      if (error == 0)
        error = deliver(call.tables, tables * sizeof(Source), parts.second, {}, launch);
      return error != 0 ? error : read_rows(own, launch);
    });
  });
}

}  // namespace kernstamp::training::detail
