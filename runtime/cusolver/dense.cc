// Runs a batch through a library, in chunks that fit a workspace from the context's pool.
#include "cusolver/dense.h"

#include <algorithm>

#include "cusolver/on_device.h"
#include "kernstamp/cusolver.h"
#include "kernstamp/detail/solve/types.h"
#include "solve/vendor.h"

namespace kernstamp::cusolver {
namespace detail {
namespace {

namespace core = kernstamp::detail;
using solve::detail::Call;

constexpr std::size_t kChunkBytes = std::size_t{256} << 20;
constexpr std::int64_t kChunkSystems = 32768;  // batched routines may put the batch in a grid's y

Packed lay_out(core::Arena& arena, Packed packed, std::size_t element_bytes) {
  const auto systems = static_cast<std::size_t>(packed.systems);
  const std::size_t column_bytes = packed.rows * element_bytes;
  packed.a = arena.take<std::byte>(systems * packed.n * column_bytes);
  packed.x = arena.take<std::byte>(systems * packed.rhs * column_bytes);
  packed.a_pointers = arena.take<void*>(systems);
  packed.x_pointers = arena.take<void*>(systems);
  packed.pivots = arena.take<std::int32_t>(systems * packed.n);
  packed.infos = arena.take<std::int32_t>(systems + 1);
  packed.lost = arena.take<std::int32_t>(systems);
  packed.exponents = arena.take<std::int32_t>(systems * (packed.n + packed.rhs));
  packed.vectors = arena.take<std::byte>(systems * packed.n * element_bytes);
  packed.scales = arena.take<std::byte>(packed.n * element_bytes);
  packed.scratch = arena.take<std::byte>(std::max(packed.scratch_elements, 1) * element_bytes);
  return packed;
}

Status run_chunk(solve::Type type, const Call& call, const Packed& packed, core::Queue& queue) {
  const auto step = [&](Step* kernels) {
    return queue.launch(nullptr,
                        [&](const core::Launch& launch) { return kernels(call, packed, launch); });
  };
  KERNSTAMP_TRY(step(pack));
  if (!call.factored) {
    KERNSTAMP_TRY(on_device(queue, [&] { return factor(type, packed, queue.native()); }));
  }
  KERNSTAMP_TRY(step(unpack_factors));
  if (call.rhs == 0) return {};
  if (!packed.is_qr()) {
    KERNSTAMP_TRY(on_device(queue, [&] { return substitute(type, packed, queue.native()); }));
  }
  return step(unpack_solutions);
}

Status run(const solve::Problem& problem, const Call& call, core::Queue& queue) noexcept {
  const std::size_t element_bytes = solve::detail::element_bytes(problem.type);
  Packed shape{};
  shape.wide = solve::detail::real_type(problem.type) == solve::Type::f64;
  shape.parts = solve::detail::is_complex(problem.type) ? 2 : 1;
  shape.cholesky = problem.method == solve::Method::cholesky;
  shape.lu = problem.method == solve::Method::lu;
  shape.rows = static_cast<int>(solve::detail::rows_of(problem));
  shape.n = call.n;
  const int columns = call.rhs + (call.shares_factor ? 0 : shape.n);
  const auto fitting =
      static_cast<std::int64_t>(kChunkBytes / (element_bytes * shape.rows * columns));
  const std::int64_t chunk = std::clamp<std::int64_t>(fitting, 1, kChunkSystems);
  const auto hold = [&](Packed& packed) {
    const auto count = static_cast<int>(std::min(chunk, call.batch - packed.first));
    packed.systems = call.shares_factor ? 1 : count;
    packed.sharers = count / packed.systems;
    packed.rhs = call.rhs * packed.sharers;
  };
  hold(shape);
  const Result<int> elements =
      on_device(queue, [&] { return scratch_elements(problem.type, shape, queue.native()); });
  KERNSTAMP_TRY(elements.status());
  shape.scratch_elements = *elements;
  const auto parts = [&](core::Arena& arena) { return lay_out(arena, shape, element_bytes); };
  return queue.with_workspace({}, parts, [&](Packed packed) -> Status {
    for (; packed.first < call.batch; packed.first += chunk) {
      hold(packed);
      KERNSTAMP_TRY(run_chunk(problem.type, call, packed, queue));
    }
    return {};
  });
}

constexpr solve::detail::VendorEntry kEntry = {run};
constexpr core::AxisValue kAxes[] = {{"method", "any"}, {"type", "any"}, {"n", "any"}};

}  // namespace
}  // namespace detail

Status register_kernels(const Context& context) {
  namespace core = kernstamp::detail;
  static const core::KernelCode kCode = {&detail::kEntry, detail::kPackingCode.load,
                                         detail::kPackingCode.architectures};
  static const core::Kernel kKernel = {solve::detail::kVendorName, Target::cuda, detail::kAxes,
                                       std::size(detail::kAxes), &kCode};
  static const core::Pack kPack = {core::kPackVersion, "cusolver", "solve", &kKernel, 1};
  return add_pack(context, kPack);
}

}  // namespace kernstamp::cusolver
