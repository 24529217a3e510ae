// Fills: one value over a range, a pitched rectangle or many ranges, and index sequences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/fill/plan.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::fill {

// Every `out` must be in the plan's own memory: the host's, or its GPU context's.
template <class T>
struct Args {
  View<T> out = {};
  T value = {};
  std::optional<std::size_t> count = {};  // all of `out`, unless given
};

// Row r is `columns` elements from out[r * pitch]. The last row needs no gap after it.
template <class T>
struct Pitched {
  View<T> out = {};
  T value = {};
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t pitch = 0;  // in elements
};

// out[i] = first + i, for integers. An index that T cannot hold is an error.
template <class T>
struct Sequence {
  View<T> out = {};
  std::uint64_t first = 0;
  std::optional<std::size_t> count = {};  // all of `out`, unless given
};

template <class T>
class Plan;

// T is any trivially copyable type of 1, 2, 4, 8 or 16 bytes.
template <class T>
Result<Plan<T>> plan(const Context& context, const Options& options = {});

// `Work` is Args<T>, Pitched<T>, Sequence<T>, or a contiguous host array of Args<T>, which is read
// before the call returns. A refused call writes nothing.
template <class T>
class Plan : public detail::UntypedPlan {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T> && 16 % sizeof(T) == 0,
                "a fill's element is a trivially copyable type of 1, 2, 4, 8 or 16 bytes");

 public:
  // On the CPU.
  template <class Work = Args<T>>
  Status run(const Work& work) const noexcept {
    if constexpr (std::is_same_v<Work, Args<T>>) {
      if (try_on_cpu(erase(work))) return {};
    }
    return submit(erase(work), nullptr);
  }

  // On a GPU: queues the work.
  template <class Work = Args<T>>
  Status run(const Work& work, const cuda::Stream& stream) const noexcept {
    return submit(erase(work), &stream);
  }

  // On a GPU: queues the work, and unless it is refused returns stream.synchronize().
  template <class Work = Args<T>>
  Status run_and_wait(const Work& work, const cuda::Stream& stream) const noexcept {
    const Status queued = run(work, stream);
    return queued.ok() ? stream.synchronize() : queued;
  }

 private:
  friend Result<Plan> plan<T>(const Context& context, const Options& options);
  explicit Plan(kernstamp::detail::Selection selection)
      : UntypedPlan(std::move(selection), alignof(T)) {}

  static detail::RangeRequest erase(const Args<T>& args) noexcept {
    return {kernstamp::detail::extent(args.out), args.count.value_or(args.out.size()),
            detail::bits_of(args.value)};
  }

  static detail::PitchedRequest erase(const Pitched<T>& args) noexcept {
    return {kernstamp::detail::extent(args.out), args.rows, args.columns, args.pitch,
            detail::bits_of(args.value)};
  }

  static detail::SequenceRequest erase(const Sequence<T>& args) noexcept {
    return {kernstamp::detail::extent(args.out), args.count.value_or(args.out.size()), args.first,
            detail::largest_index<T>()};
  }

  static detail::ListRequest erase(std::span<const Args<T>> list) noexcept {
    return detail::list_request<erase_item>({list.data(), list.size(), sizeof(Args<T>)});
  }

  static detail::RangeRequest erase_item(const void* list, std::size_t i) {
    return erase(static_cast<const Args<T>*>(list)[i]);
  }
};

// Adds the shipped kernels. Without them, or a pack of your own, plans use the scalar reference.
Status register_kernels(const Context& context);

template <class T>
Result<Plan<T>> plan(const Context& context, const Options& options) {
  Result<kernstamp::detail::Selection> selection = detail::choose(context, sizeof(T), options);
  if (!selection.ok()) return selection.status();
  return Plan<T>(*std::move(selection));
}

}  // namespace kernstamp::fill
