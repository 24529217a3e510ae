#include "solve/slices.h"

#include <algorithm>
#include <atomic>

#include "core/team.h"
#include "kernstamp/detail/solve/types.h"
#include "solve/pieces.h"
#include "solve/reference.h"

namespace kernstamp::solve::detail {
namespace {

namespace core = kernstamp::detail;

constexpr std::int64_t kProductsInSlice = std::int64_t{1} << 27;
// Less work than this is done before another thread has started.
constexpr std::int64_t kProductsForThreads = std::int64_t{1} << 18;
constexpr std::int64_t kSlicesPerThread = 4;
constexpr int kLeastSpreadColumns = 4;
constexpr std::int64_t kWidestGroup = core::kWidestVector / sizeof(float);

// This is a rough count for one system.
std::int64_t products_of(const Problem& problem, const Call& call) {
  constexpr int kRotationsPerElimination = 32;
  const std::int64_t factoring = is_spectral(problem.method) ? kRotationsPerElimination * call.n
                                 : call.shares_factor        ? 0
                                                             : call.n;
  return (std::int64_t{call.rows} + 2) * (call.n + 2) * (factoring + call.rhs);
}

Call slice_of(const Problem& problem, Call call, std::int64_t first, std::int64_t count) {
  const std::size_t bytes = element_bytes(problem.type);
  for (Strided* own : {&call.a, &call.factors, &call.b, &call.x, &call.values, &call.u, &call.vt})
    advance(own->data, first * own->system, bytes);
  advance(call.log_abs, first, element_bytes(real_type(problem.type)));
  advance(call.sign, first, bytes);
  if (call.pivots != nullptr) call.pivots += first * call.n;
  call.info += first;
  call.batch = std::min(count, call.batch - first);
  return call;
}

Status run_slice(const Problem& problem, const CpuEntry* entry, Call call) {
  static_assert(kScratchBytes <= core::Workspace::kBlockBytes);
  if (entry == nullptr) return run_reference(problem, call);
  core::Workspace workspace;
  if (call.n > kLargestWithoutScratch) {
    KERNSTAMP_ASSIGN(call.scratch, workspace.take({}, kScratchBytes));
  }
  call.interrupted = core::interrupted;
  return run_in_pieces(call, element_bytes(problem.type), nullptr, [entry](const Call& own) {
    entry->run(own);
    return core::unless_interrupted();
  });
}

// A lane takes a system's columns in turn. So those of a lone system become systems, which share A.
Status run_columns_as_systems(const Problem& problem, const CpuEntry* entry, const Call& lone) {
  constexpr int kMostColumns = 2048;
  static_assert(kMostColumns >= kMaxKernelSize, "the identity is never cut");
  std::int32_t info[kMostColumns];
  Call call = lone;
  call.shares_factor = true;
  call.rhs = 1;
  call.a.system = 0;
  call.b.system = lone.b.data != nullptr ? lone.b.column : 1;
  call.x.system = lone.x.column;
  call.info = info;
  *lone.info = 0;
  for (int left = lone.rhs; left > 0; left -= kMostColumns) {
    call.batch = std::min(left, kMostColumns);
    KERNSTAMP_TRY(run_slice(problem, entry, call));
    *lone.info = std::max(*lone.info, *std::max_element(info, info + call.batch));
    if (left <= kMostColumns || core::interrupted()) break;
    for (Strided* own : {&call.b, &call.x})
      advance(own->data, kMostColumns * own->system, element_bytes(problem.type));
  }
  return core::unless_interrupted();
}

// The reference listens for an interrupt by itself, so it needs only a slice for each thread.
std::int64_t slice_length(const CpuEntry* entry, const Call& call, std::int64_t products,
                          int threads) {
  if (entry == nullptr) return (call.batch - 1) / threads + 1;
  std::int64_t most = kProductsInSlice / products;
  if (threads > 1) most = std::min(most, call.batch / (threads * kSlicesPerThread));
  if (call.rows > kPieceRows) {
    // The triangles of so many systems fit a static block.
    const std::size_t bytes = sizeof(double) * rows_after_pieces(call) * (call.n + call.rhs);
    most = std::min(most, static_cast<std::int64_t>(core::Workspace::kBlockBytes / 2 / bytes));
    // A few systems fill the lanes with their pieces.
    if (most < kWidestGroup && call.rows >= kWidestGroup * kPieceRows) return most + 1;
  }
  return (most / kWidestGroup + 1) * kWidestGroup;
}

}  // namespace

Status run_in_slices(const Problem& problem, const CpuEntry* entry, const Call& call,
                     int threads) noexcept {
  if (call.batch == 1) {
    // An inverse in place would overwrite A before the last columns had read it. A tall system
    // fills the lanes with its pieces already.
    const bool spreads = entry != nullptr && call.rhs >= kLeastSpreadColumns && !call.factored &&
                         call.x.data != call.a.data && call.rows < kWidestGroup * kPieceRows;
    return spreads ? run_columns_as_systems(problem, entry, call) : run_slice(problem, entry, call);
  }
  const std::int64_t products = products_of(problem, call);
  if (call.batch <= kProductsForThreads / products) return run_slice(problem, entry, call);
  const std::int64_t length = slice_length(entry, call, products, threads);
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  Status failure;
  core::run_team(length < call.batch ? threads : 1, [&] {
    for (std::int64_t first = next.fetch_add(length); first < call.batch;
         first = next.fetch_add(length)) {
      if (has_failed || core::interrupted()) return;
      Status status = run_slice(problem, entry, slice_of(problem, call, first, length));
      if (!status.ok() && !has_failed.exchange(true)) failure = std::move(status);
    }
  });
  return has_failed ? failure : core::unless_interrupted();
}

}  // namespace kernstamp::solve::detail
