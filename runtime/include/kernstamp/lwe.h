// LWE ciphertexts modulo 2^32 or 2^64: expansion of compact lists, keyswitch and re-randomisation,
// word for word with tfhe-rs 1.7. docs/lwe.md gives the layouts.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/lwe/words.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/stream_set.h"
#include "kernstamp/view.h"

namespace kernstamp::lwe {

inline constexpr std::size_t kMaxDimension = std::size_t{1} << 20;
inline constexpr int kMaxThreads = 1024;

// For work with no keyswitch, give input_dimension alone, and input_bits if that is 32.
struct Problem {
  std::size_t input_dimension = 0;
  std::size_t output_dimension = 0;
  int base_log = 0;
  int levels = 0;
  int input_bits = 64;  // a keyswitch takes 64 to 64, 64 to 32, or 32 to 32
  int output_bits = 64;
  // On a GPU, a batch whose digits need more runs in chunks.
  std::size_t max_workspace_bytes = std::size_t{64} << 20;
};

// One of tfhe-rs's keyswitches, such as "default_2_2". The error for another name lists them all.
Result<Problem> parameters(std::string_view name);

// Views of std::uint32_t or std::uint64_t, made from whatever makes a View.
using Words = detail::WordView<false>;
using ConstWords = detail::WordView<true>;

// A keyswitch key in its kernels' layout and memory. Copies share that memory.
class Key {
 public:
  // Moving copies, so that no key is ever empty.
  Key(const Key&) = default;
  Key& operator=(const Key&) = default;
  ~Key() = default;

 private:
  friend struct detail::Access;
  Key(kernstamp::detail::Block block, const Problem& problem)
      : block_(std::move(block)), problem_(problem) {}

  kernstamp::detail::Block block_;
  Problem problem_;
};

// Borrows a Key or, on the CPU, the plain words [input_dimension][levels][output_dimension + 1].
class KeyView {
 public:
  KeyView() = default;
  KeyView(const Key& key) : prepared_(&key) {}
  KeyView(const Key&&) = delete;

  template <std::convertible_to<ConstWords> Array>
  KeyView(Array&& plain)  // NOLINT(bugprone-forwarding-reference-overload): it is not ConstWords
      : plain_(std::forward<Array>(plain)) {}

 private:
  friend struct detail::Access;
  const Key* prepared_ = nullptr;
  ConstWords plain_;
};

// Writes out the ciphertexts of a compact list, whose dimension is a power of two.
struct Expand {
  ConstWords list = {};  // every bin's mask, and then every body
  Words out = {};
  // If given, `out` takes only some of the list: as many as it holds, from this one on.
  std::optional<std::size_t> first = {};
};

// out[out_index[c]] = keyswitch(in[in_index[c]]). An index that is not given is c itself.
struct Keyswitch {
  ConstWords in = {};
  KeyView key = {};
  Words out = {};
  std::optional<IndexView> in_index = {};
  std::optional<IndexView> out_index = {};  // all different; the rest of `out` is left alone
  View<std::byte> workspace = {};           // on a GPU; if empty, from the context's pool
};

// Adds an encryption of zero to each ciphertext, keyswitched first if the plan has levels.
// The words have 64 bits.
struct Rerandomize {
  Words ciphertexts = {};
  ConstWords zeros = {};  // a compact list
  KeyView key = {};
  std::optional<std::size_t> first = {};  // as in Expand
  View<std::byte> workspace = {};
};

template <class T>
concept Work =
    std::same_as<T, Expand> || std::same_as<T, Keyswitch> || std::same_as<T, Rerandomize>;

// A call that is refused, or has a bad index, changes no ciphertext.
class Plan : public kernstamp::detail::PlanBase {
 public:
  // The memory that a prepared key takes.
  [[nodiscard]] std::size_t key_bytes() const noexcept;
  // For `count` ciphertexts. With an out_index, `indexed_rows` is how many `out` holds.
  [[nodiscard]] Result<std::size_t> workspace_bytes(std::size_t count,
                                                    std::size_t indexed_rows = 0) const noexcept;

  // Copies a plain key, which is in the plan's own memory. On a GPU this is queued, and the Key
  // follows the rules of a cuda::Buffer of that stream.
  [[nodiscard]] Result<Key> prepare(ConstWords key) const;
  [[nodiscard]] Result<Key> prepare(ConstWords key, const cuda::Stream& stream) const;

  // On the CPU, with up to `threads` threads. The words do not depend on their number.
  template <Work W>
  Status run(const W& work, int threads = 1) const noexcept;
  // On a GPU: queues the work. stream.synchronize() reports a bad index.
  template <Work W>
  Status run(const W& work, const cuda::Stream& stream) const noexcept;
  // The same, shared among streams of the plan's context, with workspaces from its pool.
  template <Work W>
  Status run(const W& work, const cuda::Stream& origin, const cuda::StreamSet& streams) const;

 private:
  friend struct detail::Access;
  friend Result<Plan> plan(const Context& context, const Problem& problem, const Options& options);
  Plan(kernstamp::detail::Selection selection, const Problem& problem)
      : PlanBase(std::move(selection)), problem_(problem) {}

  Problem problem_;
};

// Adds the shipped kernels. Without them, or a pack of your own, plans use the scalar reference.
Status register_kernels(const Context& context);

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options = {});

}  // namespace kernstamp::lwe
