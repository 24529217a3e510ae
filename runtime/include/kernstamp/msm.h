// Multi-scalar multiplication: the sum of scalars[i] * bases[i] on an elliptic curve. Its time
// depends on the scalars. docs/msm.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/msm/forms.h"  // Encoding and ScalarForm
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/stream_set.h"
#include "kernstamp/view.h"

namespace kernstamp::msm {

namespace detail {
struct Access;
struct Engine;
struct Table;
}  // namespace detail

inline constexpr std::size_t kScalarBytes = 32;
inline constexpr std::size_t kMaxBases = std::size_t{1} << 30;
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxWindowBits = 22;

struct Problem {
  std::string curve;  // "bn254", "bls12_381", or one from your manifest
  // For sums on the CPU, and for decoding points wherever the plan runs.
  int threads = 1;
  // A call that would need more is cut into chunks.
  std::size_t max_workspace_bytes = std::size_t{4} << 30;
  // 0 picks a width for each call.
  int window_bits = 0;
};

struct Points {
  // On the host. A GPU plan also loads its own memory, if that is native, packed and not checked.
  AnyView data = {};
  Encoding encoding = Encoding::native;
  // The bytes from one point to the next; 0 for packed.
  std::size_t stride = 0;
  // The offset within the stride of a byte that is not 0 for infinity, as in the structs of bellman
  // and of arkworks up to 0.5.
  std::optional<std::size_t> infinity_flag = {};
  // Whether to refuse a point that is not canonical, on the curve and in the subgroup. Unchecked,
  // such a point makes its sums meaningless, and does no other harm.
  bool check = true;
};

// Points in the memory of one context. A handle: immutable, and shareable between threads.
class Bases {
 public:
  // Moving copies, so that no handle is ever empty.
  Bases(const Bases&) = default;
  Bases& operator=(const Bases&) = default;
  ~Bases() = default;

  [[nodiscard]] std::size_t size() const noexcept;
  // The memory that they hold, with what was precomputed.
  [[nodiscard]] std::size_t bytes() const noexcept;

 private:
  friend struct detail::Access;
  explicit Bases(std::shared_ptr<const detail::Table> table) : table_(std::move(table)) {}

  std::shared_ptr<const detail::Table> table_;
};

struct Args {
  // `batch` vectors of one length, end to end. On the host, or on the plan's GPU and aligned to 16.
  AnyView scalars = {};
  ScalarForm form = ScalarForm::little_endian;
  // The base that each vector's first scalar multiplies.
  std::size_t first = 0;
  std::size_t batch = 1;
  // On the host: a point for each vector.
  View<std::uint8_t> out = {};
  Encoding encoding = Encoding::native;
  // In the plan's memory. If it is empty the call borrows one, from the heap or the GPU's pool.
  View<std::byte> workspace = {};
};

class Plan : public kernstamp::detail::PlanBase {
 public:
  // 0 if the curve has no such encoding.
  [[nodiscard]] std::size_t point_bytes(Encoding encoding) const noexcept;

  // Copies the points, and spends at most `precompute_bytes` more on multiples that speed up sums.
  // The stream is waited for, and a borrowed one must outlive the bases.
  Result<Bases> load(const Points& points, std::size_t precompute_bytes = 0) const;
  Result<Bases> load(const Points& points, std::size_t precompute_bytes,
                     const cuda::Stream& stream) const;

  // What run() needs for these bases and scalars. The other members of `args` need not be set.
  Result<std::size_t> workspace_bytes(const Bases& bases, const Args& args) const;

  // The bases may come from any plan of the same curve and context. On a GPU this waits for the
  // stream, so it cannot be captured in a graph.
  Status run(const Bases& bases, const Args& args) const;
  Status run(const Bases& bases, const Args& args, const cuda::Stream& stream) const;

  // The sum of some points, such as partial results, computed on the host. With one point, this
  // checks it and changes its encoding.
  Status add(const Points& points, View<std::uint8_t> out, Encoding encoding) const;

 private:
  friend struct detail::Access;
  Plan(kernstamp::detail::Selection selection, std::shared_ptr<const detail::Engine> engine)
      : PlanBase(std::move(selection)), engine_(std::move(engine)) {}

  std::shared_ptr<const detail::Engine> engine_;
};

// Adds the shipped kernels.
Status register_kernels(const Context& context);

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options = {});

// Shares the terms between the set's streams, after what `origin` holds now, and waits for them.
// `bases` has the same points once for each of the set's contexts, in order, and each runs with the
// plan that loaded it. Workspaces come from the pools.
Status run_split(std::span<const Bases> bases, const Args& args, const cuda::StreamSet& streams,
                 const cuda::Stream& origin);

}  // namespace kernstamp::msm
