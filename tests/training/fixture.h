// Runs training through the kernels that planning picks, on each target.
#pragma once

#include <optional>
#include <vector>

#include "testing/training/harness.h"

namespace kernstamp::training::tester {

// These are all the targets; but in the emulated program, only its GPU.
std::vector<Target> tested_targets();

inline Problem one_table(std::int64_t rows, std::int64_t dim, const Feature& feature = {}) {
  return {{{rows, dim}}, {feature}};
}

// Each bag has one of the indices.
inline Inputs singles(const Integers& indices) {
  return {.indices = indices, .lengths = Integers(indices.size(), 1)};
}

class TrainingTest : public kernstamp::detail::OnEachTarget {
 protected:
  // Every build's manifest has this optimiser, which has both a sum and some state.
  void SetUp() override {
    OnEachTarget::SetUp();
    if (IsSkipped() || HasFailure()) return;
    KERNSTAMP_ASSERT_OK(register_kernels(rig().context()));
    use("rowwise_adagrad");
  }

  // Where the target has no kernel for it, this skips the test and returns false.
  bool use(const std::string& name) {
    const Result<Optimizer> planned = plan_optimizer(rig().context(), name);
    if (planned.ok() && planned->target() == GetParam()) {
      optimizers_.push_back(*planned);
      return true;
    }
    [&] { GTEST_SKIP() << "this build has no " << name << " for " << to_string(GetParam()); }();
    return false;
  }

  [[nodiscard]] const Optimizer& optimizer() const { return optimizers_.back(); }

  // Checks the stored gradients and an update.
  void check(Harness& h, const Inputs& inputs) const {
    h.check_gradients(inputs);
    Update update = h.begin(optimizer());
    h.check_update(optimizer(), update, inputs);
  }

  // Takes a step with a gradient of the test's own, and returns the first failure.
  Status step(const Harness& h, const Update& update, const Inputs& inputs,
              const Floats& gradient) const {
    const Gradient placed{rig().place(gradient)};  // Placing waits, so it would take a fault.
    const Result<Batch> batch = h.sort(h.place(inputs));
    if (!batch.ok()) return batch.status();
    return h.finish(optimizer().run(*batch, placed, update, h.on()));
  }

 private:
  std::vector<Optimizer> optimizers_;
};

}  // namespace kernstamp::training::tester
