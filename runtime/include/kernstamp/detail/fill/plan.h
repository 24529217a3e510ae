// The part of a fill's plan that does not depend on the element's type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernstamp/cuda.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/fill/call.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::fill::detail {

using kernstamp::detail::Extent;

// What the caller asked for, not yet checked.
struct RangeRequest {
  Extent out;
  std::size_t count;
  Bits value;
};

struct PitchedRequest {
  Extent out;
  std::size_t rows;
  std::size_t columns;
  std::size_t pitch;
  Bits value;
};

struct SequenceRequest {
  Extent out;
  std::size_t count;
  std::uint64_t first;
  std::uint64_t largest;
};

// What a plan asks of every `out`.
struct Memory {
  kernstamp::detail::Place place;
  std::size_t alignment;
};

inline kernstamp::detail::Use use_of(const Extent& out, std::size_t count, Memory memory) noexcept {
  return {"out", out, count, memory.alignment, true};
}

inline bool holds(const Extent& out, std::size_t count, Memory memory) noexcept {
  return use_of(out, count, memory).is_sound(memory.place);
}

// Extents forget that the view was writable.
inline std::uint8_t* data_of(const Extent& out) noexcept {
  return static_cast<std::uint8_t*>(const_cast<void*>(out.data));
}

extern const StringStores kStringStores;  // for this CPU

inline void run_on_cpu(const CpuEntry& entry, const RangeRequest& request) noexcept {
  const std::size_t width = request.out.element_bytes;
  entry.range(data_of(request.out), request.count * width, request.value, width, kStringStores);
}

// There is nowhere to keep a converted list, so these functions read the caller's own.
struct ListRequest {
  Extent items;
  RangeRequest (*request_at)(const void* list, std::size_t i);
  Range (*range_at)(const void* list, std::size_t i);
  std::size_t (*first_refused)(const Extent& items, Memory memory);  // items.size for none
};

// The loops are made for each type: on a GPU, reading a list takes longer than filling its ranges.
template <RangeRequest (*kAt)(const void* list, std::size_t i)>
ListRequest list_request(const Extent& items) noexcept {
  const auto range_at = [](const void* list, std::size_t i) {
    const RangeRequest range = kAt(list, i);
    return Range{data_of(range.out), range.count * range.out.element_bytes, range.value};
  };
  const auto first_refused = [](const Extent& list, Memory memory) {
    for (std::size_t i = 0; i < list.size; ++i) {
      const auto [out, count, value] = kAt(list.data, i);
      // A range over the list itself would change those after it, once they are checked.
      if (!holds(out, count, memory) ||
          kernstamp::detail::overlap({out.data, count, out.element_bytes}, list)) {
        return i;
      }
    }
    return list.size;
  };
  return {items, kAt, range_at, first_refused};
}

template <class T>
Bits bits_of(const T& value) noexcept {
  Bits bits{};
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <class T>
constexpr std::uint64_t largest_index() noexcept {
  static_assert((std::is_integral_v<T> && !std::is_same_v<T, bool>) ||
                    std::is_same_v<T, __int128_t> || std::is_same_v<T, __uint128_t>,
                "a sequence is made of integers");
  constexpr std::size_t kDigits = 8 * sizeof(T) - (T(-1) < T(1) ? 1 : 0);
  return UINT64_MAX >> (kDigits < 64 ? 64 - kDigits : 0);
}

Result<kernstamp::detail::Selection> choose(const Context& context, std::size_t element_bytes,
                                            const Options& options);

class UntypedPlan : public kernstamp::detail::PlanBase {
 protected:
  UntypedPlan(kernstamp::detail::Selection selection, std::size_t alignment)
      : PlanBase(std::move(selection)), alignment_(alignment) {}

  // What submit() does with a good range on the CPU, inline: 4 KiB take only some 40 ns.
  [[nodiscard]] bool try_on_cpu(const RangeRequest& request) const noexcept {
    if (target() == Target::cuda || selection().trace != nullptr ||
        !holds(request.out, request.count, {kernstamp::detail::kHost, alignment_})) [[unlikely]] {
      return false;
    }
    run_on_cpu(selection().entry_as<CpuEntry>(), request);
    return true;
  }

  // Checks the request, then runs or queues it. `stream` is null on the CPU.
  template <class Request>
  Status submit(const Request& request, const cuda::Stream* stream) const noexcept;

 private:
  std::size_t alignment_;
};

}  // namespace kernstamp::fill::detail
