// Queues the steps that take a sorted batch on a GPU.
#include <algorithm>
#include <bit>

#include "training/gpu.h"
#include "training/gpu_steps.h"
#include "training/validate.h"

namespace kernstamp::training::detail {
namespace {

// A warp takes few entries until there are enough warps to fill a large GPU. The order of the sums
// follows from this, so it must not depend on the GPU that runs them.
std::uint32_t chunk_for(const Layout& layout, std::uint32_t entries) {
  constexpr std::uint32_t kWantedWarps = 16384;
  const std::uint32_t least = layout.widest_dim > 256 ? 8 : 32;
  return std::clamp<std::uint32_t>(std::bit_floor(entries / kWantedWarps), least,
                                   GpuSums::kLargestChunk);
}

struct Parts {
  Parts(core::Arena& arena, const Layout& layout, const Sorted& batch)
      : chunk(chunk_for(layout, batch.entries)),
        chunks((batch.entries + chunk - 1) / chunk),
        slot_floats((layout.widest_dim + 3) / 4 * 4),
        to(arena.take<Destination>(layout.problem.tables.size())),
        arrivals(arena.take<std::uint32_t>(chunks)),
        chunk_ranks(arena.take<std::uint32_t>(chunks + 1)),
        table_ranks(arena.take<std::uint32_t>(layout.problem.tables.size())),
        partial_sums(arena.take<float>(2 * slot_floats * chunks)) {}

  [[nodiscard]] int send(std::span<const Destination> host, const Launch& launch) const {
    return deliver(host.data(), host.size_bytes(), to, {arrivals, chunks}, launch);
  }

  [[nodiscard]] int rank(const Sorted& batch, std::size_t tables, std::int64_t* counts,
                         const Launch& launch) const {
    return rank_rows({batch, chunk, chunks, static_cast<std::uint32_t>(tables), to, chunk_ranks,
                      table_ranks, counts},
                     launch);
  }

  std::uint32_t chunk, chunks;
  std::int64_t slot_floats;
  Destination* to;
  std::uint32_t* arrivals;
  std::uint32_t* chunk_ranks;
  std::uint32_t* table_ranks;
  float* partial_sums;
};

Status describe(const Fault& fault) noexcept {
  return too_many_rows(fault.numbers[0], fault.numbers[1], fault.numbers[2]);
}

std::int64_t element_bytes(const Destination& to) { return to.element == Element::f32 ? 4 : 2; }

bool comes_in_fours(const Destination& to) {
  const std::int64_t bytes = 4 * element_bytes(to);
  const auto is_aligned = [](const float* state) {
    return core::is_aligned(state, 4 * sizeof(float));
  };
  return core::is_aligned(to.data, bytes) && to.stride % bytes == 0 &&
         std::ranges::all_of(to.state, is_aligned);
}

Status clear(const Destination& to, std::int64_t dim, core::Queue& queue) {
  const std::int64_t bytes = dim * element_bytes(to);
  if (to.stride == bytes) return queue.zero(to.data, to.capacity * bytes);
  return queue.launch(nullptr, [&](const Launch& launch) {
    return clear_rows(to.data, to.capacity, bytes, to.stride, launch);
  });
}

}  // namespace

std::size_t gpu_workspace_bytes(const Layout& layout, const Sorted& batch) noexcept {
  const auto bytes =
      core::Workspace::bytes_for([&](core::Arena& arena) { Parts(arena, layout, batch); });
  return bytes.ok() ? *bytes : SIZE_MAX;
}

Status count_on_gpu(const Layout& layout, const Sorted& batch, std::int64_t* counts,
                    const Site& site) noexcept {
  const std::size_t tables = layout.first_keys.size();
  core::Workspace host;
  KERNSTAMP_ASSIGN(Destination* const to, host.divide({}, [&](core::Arena& arena) {
    return arena.take<Destination>(tables);
  }));
  for (std::size_t table = 0; table < tables; ++table)
    (to[table] = {}).first_key = layout.first_keys[table];
  const auto lay_out = [&](core::Arena& arena) { return Parts(arena, layout, batch); };
  return site.queue->with_workspace(site.workspace, lay_out, [&](const Parts& parts) {
    return site.queue->launch(describe, [&](const Launch& launch) {
      const int error = parts.send({to, tables}, launch);
      return error != 0 ? error : parts.rank(batch, tables, counts, launch);
    });
  });
}

Status sum_on_gpu(const Layout& layout, const GpuEntry& entry, const Sums& sums,
                  std::span<const Destination> to, const Site& site) noexcept {
  const bool ranks =
      std::ranges::any_of(to, [](const Destination& own) { return own.rows != nullptr; });
  const bool by_element = layout.has_max || !layout.comes_in_fours || sums.stride % 4 != 0 ||
                          !core::is_aligned(sums.gradient, 4 * sizeof(float)) ||
                          !std::ranges::all_of(to, comes_in_fours);
  const auto lay_out = [&](core::Arena& arena) { return Parts(arena, layout, sums.batch); };
  return site.queue->with_workspace(site.workspace, lay_out, [&](const Parts& parts) -> Status {
    for (std::size_t table = 0; entry.declaration == nullptr && table < to.size(); ++table) {
      if (to[table].data == nullptr || to[table].rows != nullptr) continue;
      KERNSTAMP_TRY(clear(to[table], layout.problem.tables[table].dim, *site.queue));
    }
    if (parts.chunks == 0) return {};
    return site.queue->launch(describe, [&](const Launch& launch) {
      int error = parts.send(to, launch);
      if (error == 0 && ranks) error = parts.rank(sums.batch, to.size(), nullptr, launch);
      if (error != 0) return error;
      return entry.sum_runs(
          {sums, parts.to, parts.chunk, parts.chunks, parts.partial_sums, parts.slot_floats,
           parts.arrivals, parts.chunk_ranks, parts.table_ranks, by_element},
          launch);
    });
  });
}

}  // namespace kernstamp::training::detail
