// Holds one kernel of training to the oracle, at one dim.
#include "kernstamp/detail/testing/cases.h"
#include "testing/training/harness.h"

namespace kernstamp::training::tester {
namespace {

constexpr std::int64_t kRows = 13;

// With 30 bags the hottest rows cross a GPU's chunks, and with 5 most rows are left alone.
constexpr std::size_t kManyBags = 30, kFewBags = 5;

Problem one_table(std::int64_t dim, Mode mode) { return {{{kRows, dim}}, {{.mode = mode}}}; }

// Between them, these have each element type both aligned and not.
Storage storage_for(Table format, Mode mode) {
  if (mode == Mode::sum) return {.formats = {format}, .own_workspace = true};
  return {.formats = {format}, .tables = {3, 1}, .gradient = {1, 1}, .state_shift = 1};
}

void test_gradients(Rig& rig, std::int64_t dim, const Options& options) {
  for (const Table format : {Table::f32, Table::f16, Table::bf16}) {
    for (const Mode mode : {Mode::sum, format == Table::f32 ? Mode::max : Mode::mean}) {
      SCOPED_TRACE(to_string(mode));
      Harness h(rig, one_table(dim, mode), storage_for(format, mode), options);
      h.check_gradients(h.draw(mode == Mode::sum ? kManyBags : kFewBags, 8, mode == Mode::mean));
      rig.clear();
    }
  }
}

void test_reading(Rig& rig, std::int64_t dim, const Options& options) {
  for (int number = 0; embedding_bag::row_bytes(static_cast<Table>(number), 128).ok(); ++number) {
    const auto format = static_cast<Table>(number);
    if (!embedding_bag::row_bytes(format, dim).ok()) continue;
    SCOPED_TRACE(to_string(format));
    const Mode mode = number % 2 == 0 ? Mode::sum : Mode::mean_by_weight;
    Harness h(rig, one_table(dim, mode), storage_for(format, mode), options);
    h.check_weights_gradient(h.draw(kFewBags, 8, true));

    Harness of_max(rig, one_table(dim, Mode::max), storage_for(format, mode), options);
    of_max.check_winners(of_max.draw(kFewBags, 8));
    rig.clear();
  }
}

void test_updates(Rig& rig, std::int64_t dim, const Optimizer& optimizer) {
  for (const Table format : {Table::f32, Table::f16, Table::bf16}) {
    for (const Mode mode : {Mode::sum, format == Table::f32 ? Mode::max : Mode::mean}) {
      SCOPED_TRACE(to_string(mode));
      Harness h(rig, one_table(dim, mode), storage_for(format, mode));
      Update update = h.begin(optimizer);
      h.check_update(optimizer, update, h.draw(kFewBags, 8));
      if (mode == Mode::sum) h.check_update(optimizer, update, h.draw(kManyBags, 8));
      update.gradient_scale = 0.75F;
      h.check_update(optimizer, update, h.draw(kFewBags, 8, mode != Mode::max));
      rig.clear();
    }
  }
}

}  // namespace
}  // namespace kernstamp::training::tester

namespace kernstamp::detail::testers {

void test_training(const Trial& trial) {
  namespace own = training::tester;
  const Context& context = trial.rig.context();
  const std::int64_t dim = trial.size("dim");
  const Options forced{.kernel = trial.kernel.name};
  if (trial.axis("optimizer") == "none") {
    own::test_gradients(trial.rig, dim, forced);
    return own::test_reading(trial.rig, dim, forced);
  }
  const training::Optimizer optimizer =
      training::plan_optimizer(context, trial.axis("optimizer"), forced).value();
  if (const Status defaults = optimizer.check({}); !defaults.ok()) {
    GTEST_SKIP() << "the tester knows only the default hyperparameters, and " << defaults.message();
  }
  // A batch is sorted by a plan, whose kernel the pack may lack.
  const auto plan = [&] { return training::plan(context, own::one_table(dim, {})).status(); };
  if (!plan().ok()) KERNSTAMP_ASSERT_OK(training::register_kernels(context));
  if (const Status planned = plan(); !planned.ok()) {
    GTEST_SKIP() << "add the optimizer 'none' to the manifest: " << planned.message();
  }
  own::test_updates(trial.rig, dim, optimizer);
}

}  // namespace kernstamp::detail::testers
