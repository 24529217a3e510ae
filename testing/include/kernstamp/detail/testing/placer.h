// Puts arrays where a context's kernels read them, so that a stray access shows.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/view.h"

namespace kernstamp::detail {

class Placer {
 public:
  // On the CPU, this side of an array touches a page which cannot be read or written. On a GPU an
  // array ends with its allocation, where compute-sanitizer watches.
  enum class Guard : std::uint8_t { after, before };

  explicit Placer(const Context& context);

  [[nodiscard]] const Context& context() const { return context_; }
  // The stream is null on the CPU.
  [[nodiscard]] const cuda::Stream* stream() const { return stream_ ? &*stream_ : nullptr; }

  // Returns a copy in the context's memory, which lives until clear(). `shift` elements lie before
  // it, after an address aligned to 256 bytes; on the CPU only Guard::before takes a shift.
  template <class T>
  View<T> place(const std::vector<T>& values, Guard guard = Guard::after, std::size_t shift = 0) {
    const Extent bytes =
        place_bytes(values.data(), values.size() * sizeof(T), guard, shift * sizeof(T));
    return ViewAccess::make(static_cast<T*>(const_cast<void*>(bytes.data)), values.size(),
                            bytes.place);
  }

  template <class T>
  [[nodiscard]] std::vector<std::remove_const_t<T>> fetch(View<T> view) const {
    std::vector<std::remove_const_t<T>> values(view.size());
    copy(view, View(values));
    return values;
  }

  // Copies between the host and the context's memory, and waits.
  template <class From, class To>
  void copy(View<From> from, View<To> to) const {
    if (stream_) {
      stream_->copy(from, to).throw_if_error();
      stream_->synchronize().throw_if_error();
    } else if (!from.empty()) {
      std::memcpy(to.data(), from.data(), from.size() * sizeof(From));
    }
  }

  // Runs to the end, and returns a refusal or a fault alike.
  template <class Plan, class Args>
  Status run(const Plan& plan, const Args& args) const {
    if (!stream_) return plan.run(args);
    const Status queued = plan.run(args, *stream_);
    return queued.ok() ? stream_->synchronize() : queued;
  }

  void clear() { arrays_.clear(); }

 private:
  Extent place_bytes(const void* data, std::size_t bytes, Guard guard, std::size_t shift);

  Context context_;
  std::optional<cuda::Stream> stream_;
  std::vector<std::shared_ptr<void>> arrays_;
};

}  // namespace kernstamp::detail
