// The general binding calls any family that has a Signature, with no code for that family.
#pragma once

#include <array>
#include <cstdint>

#include "array.h"
#include "kernstamp/detail/family/declaration.h"

namespace kernstamp::python {

using AxisValues = std::array<std::uint64_t, detail::kMaxAxes>;

// The arguments are in their declared order, and have their declared elements and shapes.
struct BoundCall {
  std::size_t operation = 0;
  detail::Place place = detail::kHost;
  std::array<const Array*, detail::kMaxArguments> arrays = {};
  std::array<detail::ScalarValue, detail::kMaxArguments> scalars = {};
  std::array<std::uint64_t, detail::kMaxDimensions> dimensions = {};
};

// Plans point to their family, so none is ever destroyed.
class Family {
 public:
  explicit Family(const detail::Signature& signature) : signature_(signature) {}
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;
  virtual ~Family() = default;

  [[nodiscard]] const detail::Signature& signature() const { return signature_; }

  // Says whether kernels take an input as it lies. Any other is copied.
  [[nodiscard]] virtual bool reads(const Array& input) const { return input.dense(); }
  // Throws Error if the family can no longer be called.
  virtual void require_current() const {}
  [[nodiscard]] virtual detail::ErasedPlan plan(const Context& context, const AxisValues& axes,
                                                const Options& options) const = 0;
  // This runs without the GIL. The stream is null on the CPU.
  virtual Status run(const detail::PlanBase& plan, const BoundCall& call,
                     const cuda::Stream* stream) const = 0;

 private:
  detail::Signature signature_;
};

}  // namespace kernstamp::python
