// The bindings use this plan, since their callers name an element by its size alone.
#pragma once

#include <cstring>

#include "kernstamp/fill.h"

namespace kernstamp::fill::detail {

class ErasedPlan : public UntypedPlan {
 public:
  static Result<ErasedPlan> make(const Context& context, std::size_t element_bytes,
                                 const Options& options) {
    if (element_bytes == 0 || 16 % element_bytes != 0) {
      return Status(Code::invalid_argument,
                    "an element has {bytes} bytes, but must have 1, 2, 4, 8 or 16", element_bytes)
          .blame("element_bytes");
    }
    KERNSTAMP_TRY(register_kernels(context));
    KERNSTAMP_ASSIGN(kernstamp::detail::Selection selection,
                     choose(context, element_bytes, options));
    return ErasedPlan(std::move(selection), element_bytes);
  }

  [[nodiscard]] std::size_t element_bytes() const noexcept { return element_bytes_; }

  [[nodiscard]] Bits bits_at(const void* value) const noexcept {
    Bits bits{};
    std::memcpy(&bits, value, element_bytes_);
    return bits;
  }

  using UntypedPlan::submit;

  Status sequence(const Extent& out, std::uint64_t first, bool is_signed,
                  const cuda::Stream* stream) const noexcept {
    if (out.size != 0 && !kernstamp::detail::is_aligned(out.data, element_bytes_)) {
      return kernstamp::detail::unusable("out", out, out.place, element_bytes_);
    }
    const std::size_t digits = 8 * element_bytes_ - (is_signed ? 1 : 0);
    const std::uint64_t largest = UINT64_MAX >> (digits < 64 ? 64 - digits : 0);
    return submit(SequenceRequest{out, out.size, first, largest}, stream);
  }

 private:
  // The element may be a struct of bytes, so no alignment is asked for.
  ErasedPlan(kernstamp::detail::Selection selection, std::size_t element_bytes)
      : UntypedPlan(std::move(selection), 1), element_bytes_(element_bytes) {}

  std::size_t element_bytes_;
};

}  // namespace kernstamp::fill::detail
