// Plans and bases share this state, and the family's source files share these functions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "kernstamp/detail/msm/gpu_call.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/msm.h"

namespace kernstamp::msm::detail {

namespace core = kernstamp::detail;

// A GPU sums groups of 2^levels entries in affine coordinates, and each thread `batch` at once.
struct Grouping {
  int levels;  // 0 for none, or else 2 or more
  std::size_t batch;
  int rounds = 1;  // of segments, which grow shorter so that all blocks end together
};

struct Engine {
  Context context;
  Problem problem;
  CurveEntry entry;                       // on a GPU, its `points` are those of the best CPU kernel
  std::optional<Grouping> grouping = {};  // Tests force one, since only long sums would choose it.

  [[nodiscard]] const Constants& curve() const { return *entry.curve; }
  [[nodiscard]] core::Place place() const { return core::ContextAccess::state(context).place; }
  [[nodiscard]] std::size_t element_bytes() const { return sizeof(std::uint64_t) * curve().limbs; }
  [[nodiscard]] std::size_t native_bytes() const { return 2 * element_bytes(); }
  [[nodiscard]] std::size_t point_bytes(Encoding encoding) const;
};

// A table has `copies` arrays of `size` native points, as Windows describes.
struct Table {
  std::shared_ptr<const Engine> engine;
  std::size_t size;
  int copies;
  std::shared_ptr<std::byte> points;

  [[nodiscard]] std::byte* at(int copy, std::size_t i) const {
    return points.get() + (copy * size + i) * engine->native_bytes();
  }
};

struct Access {
  static Bases bases(Table table) { return Bases(std::make_shared<const Table>(std::move(table))); }
  static const Table& table(const Bases& bases) { return *bases.table_; }
  static Plan with_grouping(const Plan& given, Grouping grouping) {
    Engine engine = *given.engine_;
    engine.grouping = grouping;
    return plan(given.selection(), std::move(engine));
  }
  static Plan plan(core::Selection selection, Engine engine) {
    return {std::move(selection), std::make_shared<const Engine>(std::move(engine))};
  }
};

// A request is a checked call, or the part of one that a stream takes.
struct Request {
  const Engine* engine;
  const Table* table;
  const std::uint8_t* scalars;
  bool scalars_on_host;
  ScalarForm form;
  std::size_t batch;
  std::size_t pitch;  // the scalars from one vector to the next
  std::size_t first;  // base
  std::size_t count;

  // Returns at most `most` terms of one vector, from `start` on.
  [[nodiscard]] Terms terms(std::size_t vector, std::size_t start, std::size_t most) const {
    return {table->at(0, first + start), table->size,
            scalars + (vector * pitch + start) * kScalarBytes, form, std::min(most, count - start)};
  }
};

struct Output {
  const Engine& engine;
  std::uint8_t* bytes;
  Encoding encoding;

  void write(std::size_t vector, const Total& total) const {
    engine.entry.points->encode(total, encoding, bytes + vector * engine.point_bytes(encoding));
  }
};

// plan.cc
bool same_curve(const Constants& a, const Constants& b);
Status check_encoding(const Engine& engine, Encoding encoding);
Status check_out(const Engine& engine, View<std::uint8_t> out, Encoding encoding,
                 std::size_t points);

// cpu.cc. A request has at least one term, here and in gpu.cc.
// Calls `body` once for each task. It fails only for an interrupt.
Status for_each_task(int threads, std::size_t tasks, const std::function<void(std::size_t)>& body);
Result<std::shared_ptr<std::byte>> allocate_host(std::size_t bytes);
Result<std::size_t> cpu_workspace_bytes(const Request& request);
Status run_on_cpu(const Request& request, View<std::byte> workspace, const Output& out);

// gpu.cc
struct GpuPart {
  Request request;
  const cuda::Stream* stream;
};
Result<std::size_t> gpu_workspace_bytes(const Request& request);
Status run_on_gpus(std::span<const GpuPart> parts, View<std::byte> workspace, const Output& out);

}  // namespace kernstamp::msm::detail
