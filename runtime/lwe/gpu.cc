#include "lwe/gpu.h"

#include <algorithm>

#include "kernstamp/detail/lwe/gpu_layout.h"
#include "lwe/indices.h"
#include "lwe/validate.h"

namespace kernstamp::lwe::detail {
namespace {

constexpr std::size_t kSlack = 4 * core::Arena::kAlignment;   // the flags, and aligning the parts
constexpr std::size_t kBlockTiles = 8;                        // the most that a block multiplies
constexpr std::size_t kMaxChunkTiles = std::size_t{1} << 12;  // so that grids fit an int

struct Flags {
  unsigned has_extra;
  unsigned refused;
};

struct Workspace {
  Flags* flags;
  unsigned long long* claims;
  std::byte* digits;
};

std::size_t tile_bytes(const Problem& problem) {
  const GpuLayout layout = gpu_layout(shape_of(problem));
  return std::size_t{kTileRows} * kStepWords * layout.steps * layout.planes;
}

std::size_t most_tiles(const Problem& problem) {
  const std::size_t fit = (problem.max_workspace_bytes - kSlack) / tile_bytes(problem);
  return std::min(fit < kBlockTiles ? fit : fit - fit % kBlockTiles, kMaxChunkTiles);
}

Workspace lay_out(core::Arena& arena, const Problem& problem, std::size_t count,
                  std::size_t indexed_rows) {
  const std::size_t tiles = count / kTileRows + (count % kTileRows != 0 ? 1 : 0);
  return {arena.take<Flags>(1), arena.take<unsigned long long>(indexed_rows),
          arena.take<std::byte>(std::min(tiles, most_tiles(problem)) * tile_bytes(problem))};
}

std::size_t indexed_rows(const Call& call) {
  return call.out_index.data != nullptr ? static_cast<std::size_t>(call.out_index.rows) : 0;
}

// Returns the flag by which later kernels learn of a bad index, or null if there are no indices.
Result<const unsigned*> check_indices(const GpuWork& work, core::Queue& queue,
                                      const Workspace& workspace) {
  const Call& call = work.call;
  if (call.in_index.data == nullptr && call.out_index.data == nullptr) return nullptr;
  unsigned* refused = &workspace.flags->refused;
  KERNSTAMP_TRY(queue.zero(refused, sizeof *refused));
  if (indexed_rows(call) != 0) {
    KERNSTAMP_TRY(queue.zero(workspace.claims, indexed_rows(call) * sizeof *workspace.claims));
  }
  KERNSTAMP_TRY(queue.launch(describe, [&](const Launch& launch) {
    return work.entry.check(call, workspace.claims, refused, launch);
  }));
  return refused;
}

Status keyswitch_in_chunks(const GpuWork& work, core::Queue& queue, const Workspace& workspace,
                           const unsigned* refused) {
  const Scratch scratch{workspace.digits, &workspace.flags->has_extra, refused};
  const auto most = static_cast<std::int64_t>(most_tiles(work.problem) * kTileRows);
  const std::int64_t end = work.call.first + work.call.count;
  for (Call chunk = work.call; chunk.first < end; chunk.first += most) {
    chunk.count = std::min(most, end - chunk.first);
    if (gpu_layout(chunk.shape).planes > 1) {
      KERNSTAMP_TRY(queue.zero(scratch.has_extra, sizeof *scratch.has_extra));
    }
    KERNSTAMP_TRY(queue.launch(nullptr, [&](const Launch& launch) {
      return work.entry.keyswitch(chunk, scratch, launch);
    }));
  }
  return {};
}

Status expand(const GpuWork& work, core::Queue& queue) {
  return queue.launch(nullptr,
                      [&](const Launch& launch) { return work.entry.expand(work.call, launch); });
}

Status run_part(const GpuWork& whole, core::Place place, const cuda::StreamSet::Part& part,
                const unsigned* refused) {
  KERNSTAMP_ASSIGN(core::Queue* const queue, core::queue_for(place, part.stream));
  Call call = whole.call;
  call.first = static_cast<std::int64_t>(part.first);
  call.count = static_cast<std::int64_t>(part.count);
  const GpuWork work{whole.entry, whole.problem, call};
  if (call.key == nullptr) return expand(work, *queue);
  return queue->with_workspace(
      {}, [&](core::Arena& arena) { return lay_out(arena, work.problem, part.count, 0); },
      [&](const Workspace& parts) { return keyswitch_in_chunks(work, *queue, parts, refused); });
}

}  // namespace

std::size_t gpu_key_bytes(const Shape& shape) noexcept {
  const GpuLayout layout = gpu_layout(shape);
  return std::size_t{kStepWords} * kGroupBytes * layout.steps * layout.groups;
}

Status check_workspace_cap(const Problem& problem) noexcept {
  const std::size_t least = kSlack + tile_bytes(problem);
  if (problem.levels == 0 || problem.max_workspace_bytes >= least) return {};
  return Status(Code::invalid_argument, "it is {have}, but the smallest chunk needs {required}",
                problem.max_workspace_bytes, least)
      .about("max_workspace_bytes");
}

Result<std::size_t> gpu_workspace_bytes(const Problem& problem, std::size_t count,
                                        std::size_t indexed_rows) noexcept {
  if (problem.levels == 0 || count == 0) return 0;
  return core::Workspace::bytes_for(
      [&](core::Arena& arena) { lay_out(arena, problem, count, indexed_rows); });
}

Status run_on_gpu(const GpuWork& work, core::Queue& queue, View<std::byte> workspace) noexcept {
  const Call& call = work.call;
  if (call.count == 0) return {};
  if (call.key == nullptr) return expand(work, queue);
  const auto parts_in = [&](core::Arena& arena) {
    return lay_out(arena, work.problem, static_cast<std::size_t>(call.count), indexed_rows(call));
  };
  return queue.with_workspace(workspace, parts_in, [&](const Workspace& parts) -> Status {
    KERNSTAMP_ASSIGN(const unsigned* const refused, check_indices(work, queue, parts));
    return keyswitch_in_chunks(work, queue, parts, refused);
  });
}

Status run_on_streams(const GpuWork& work, core::Queue& queue, const cuda::Stream& origin,
                      const cuda::StreamSet& streams) {
  const auto count = static_cast<std::size_t>(work.call.count);
  if (count == 0) return {};
  // A stream of another context must be refused before any part is queued.
  KERNSTAMP_TRY(streams.split(origin, count, [&](const cuda::StreamSet::Part& part) {
    return core::queue_for(queue.place(), part.stream).status();
  }));
  KERNSTAMP_ASSIGN(auto flags, cuda::Buffer<Flags>::allocate(origin, 1));
  KERNSTAMP_ASSIGN(auto claims,
                   cuda::Buffer<unsigned long long>::allocate(origin, indexed_rows(work.call)));
  const Workspace for_checks{flags.view().data(), claims.view().data(), nullptr};
  KERNSTAMP_ASSIGN(const unsigned* const refused, check_indices(work, queue, for_checks));
  return streams.split(origin, count, [&](const cuda::StreamSet::Part& part) {
    return run_part(work, queue.place(), part, refused);
  });
}

}  // namespace kernstamp::lwe::detail
