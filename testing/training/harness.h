// Runs the calls of one problem on a rig, and holds their results to the oracle's.
#pragma once

#include <random>

#include "kernstamp/detail/testing/rig.h"
#include "testing/training/oracle.h"

namespace kernstamp::training::tester {

using kernstamp::detail::Rig;

// Both count elements. An array with a shift begins so far past an aligned address.
struct Spacing {
  std::size_t gap = 0;
  std::size_t shift = 0;
};

struct Storage {
  std::vector<Table> formats = {Table::f32};  // The tables take these in turn.
  Spacing tables = {};
  Spacing gradient = {};
  std::size_t state_shift = 0;
  bool integers = false;  // The gradient has small integers, so its sums must be exact.
  bool own_workspace = false;
  int threads = 1;
};

// These are rows in the rig's memory, with junk in their gaps.
struct Matrix {
  Table format;
  std::int64_t dim;
  std::size_t stride;
  View<std::uint8_t> bytes;
  View<float> scale_bias;

  [[nodiscard]] Rows rows() const { return {format, bytes, stride}; }
};

// A refusal or a fault throws, unless the function returns a status.
class Harness {
 public:
  // The problem's maps are on the host. The tables begin random.
  Harness(Rig& rig, Problem problem, Storage storage = {}, const Options& options = {});

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] On on(const Batch* batch = nullptr) const;
  // Waits for a call, and returns a refusal or a fault alike.
  Status finish(const Status& queued) const;

  Floats random_floats(std::size_t count, float least = -1, float most = 1);
  // The indices favour low ones, so that some rows are hot and others are never named.
  Inputs draw(std::size_t samples, std::int64_t longest, bool weighted = false);

  static Bags place(Rig& rig, const Inputs& inputs);
  Bags place(const Inputs& inputs) const { return place(rig_, inputs); }
  Matrix place(Table format, std::int64_t dim, const Floats& values, Spacing spacing = {}) const;
  // It also checks that the gaps are as they were.
  [[nodiscard]] Floats fetch(const Matrix& matrix) const;
  [[nodiscard]] std::vector<StoredTable> stored() const;
  // It does not wait, so a GPU's fault is yet to come.
  Result<Batch> sort(const Bags& bags) const;

  // The update has every table that is not frozen, and a state of zeros.
  Update begin(const Optimizer& optimizer) const;
  // Returns the bits of all the tables and all the state.
  [[nodiscard]] std::vector<std::uint8_t> bits(const Update& update) const;

  // Each of these draws a gradient, and also checks the winners of any max.
  void check_winners(const Inputs& inputs);
  void check_gradients(const Inputs& inputs);
  void check_weights_gradient(const Inputs& inputs);
  // It follows `assignments`, or else the optimiser's own, and moves on to the next step.
  void check_update(const Optimizer& optimizer, Update& update, const Inputs& inputs,
                    const char* assignments = nullptr);

  std::vector<Matrix> tables;

 private:
  struct Pass;

  Pass prepare(const Inputs& inputs);
  template <class T>
  View<T> place(const std::vector<T>& values, std::size_t shift) const;

  Rig& rig_;
  Problem problem_;
  Storage storage_;
  Plan plan_;
  std::mt19937 random_{1};
};

}  // namespace kernstamp::training::tester
