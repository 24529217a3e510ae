// Each call checks all of its arguments, and then hands them to the CPU's steps or to a GPU's.
#include <algorithm>

#include "training/cpu.h"
#include "training/gpu.h"
#include "training/validate.h"

namespace kernstamp::training {
namespace detail {
namespace {

using core::extent;

const Declaration& declaration_of(const core::Selection& selection) {
  return selection.target == Target::cuda ? *selection.entry_as<GpuEntry>().declaration
                                          : *selection.entry_as<CpuEntry>().declaration;
}

// `describe(Destination*, Claims&)` checks the tables.
template <class Describe>
Status sum_rows(const Layout& layout, const void* entry, const Sums& sums, const Gradient& gradient,
                const Site& site, const Describe& describe) {
  struct Lists {
    Destination* to;
    Claims::Claim* claims;
  };
  core::Workspace host;
  KERNSTAMP_ASSIGN(const Lists lists, host.divide({}, [&](core::Arena& arena) {
    return Lists{arena.take<Destination>(layout.problem.tables.size()),
                 arena.take<Claims::Claim>(Claims::most(layout))};
  }));
  Claims claims(lists.claims);
  claims.add("the gradient", extent(gradient.values), false);
  claims.add("the winners", extent(gradient.winners), false);
  claims.add("the batch's memory", {sums.batch.memory, sums.batch.memory_bytes}, false);
  claims.add("workspace", extent(site.workspace), true);
  KERNSTAMP_TRY(describe(lists.to, claims));
  KERNSTAMP_TRY(claims.check());
  const std::span to(lists.to, layout.problem.tables.size());
  if (!layout.on_gpu())
    return sum_on_cpu(layout, *static_cast<const CpuEntry*>(entry), sums, to, site.threads);
  return sum_on_gpu(layout, *static_cast<const GpuEntry*>(entry), sums, to, site);
}

Status read_tables(const Layout& layout, std::span<const StoredTable> tables,
                   const core::Use& written, RowsCall call, const Site& site) {
  core::Workspace host;
  KERNSTAMP_ASSIGN(Source* const sources, host.divide({}, [&](core::Arena& arena) {
    return arena.take<Source>(layout.problem.tables.size());
  }));
  KERNSTAMP_TRY(check_sources(layout, tables, written, sources));
  call.tables = sources;
  return layout.on_gpu() ? read_on_gpu(layout, call, *site.queue)
                         : read_on_cpu(layout, call, site.threads);
}

}  // namespace
}  // namespace detail

namespace core = kernstamp::detail;
using core::extent;

Result<std::size_t> Plan::batch_bytes(std::size_t indices, std::size_t bags) const noexcept {
  if (std::max(indices, bags) > kMaxEntries) return detail::too_many_entries(indices, bags);
  return layout_->on_gpu() ? gpu_batch_bytes(*layout_, indices, bags)
                           : cpu_batch_bytes(*layout_, indices);
}

Result<Batch> Plan::sort(const Bags& bags, View<std::byte> memory, const On& on) const noexcept {
  KERNSTAMP_ASSIGN(const detail::Site site, check_site(*layout_, on));
  KERNSTAMP_ASSIGN(const detail::BagsCall call,
                   check_bags(*layout_, bags, {"memory", extent(memory), 0, 1, true}));
  KERNSTAMP_ASSIGN(detail::Sorted sorted, layout_->on_gpu()
                                              ? sort_on_gpu(*layout_, call, memory, *site.queue)
                                              : sort_on_cpu(*layout_, call, memory, site.threads));
  sorted.memory = memory.data();
  sorted.memory_bytes = memory.size();
  sorted.entries = static_cast<std::uint32_t>(call.bags.index_count);
  sorted.samples = call.samples;
  sorted.feature_bits = call.feature_bits;
  return detail::Access::batch(layout_, sorted);
}

Status Plan::find_winners(const Bags& bags, const std::vector<StoredTable>& tables,
                          View<std::int32_t> winners, const On& on) const noexcept {
  KERNSTAMP_ASSIGN(const detail::Site site, check_site(*layout_, on));
  core::Use written{"winners", extent(winners), 0, sizeof(std::int32_t), true};
  KERNSTAMP_ASSIGN(const detail::BagsCall call, check_bags(*layout_, bags, written));
  written.count = call.samples * layout_->columns;
  KERNSTAMP_TRY(written.check(layout_->place));
  return detail::read_tables(*layout_, tables, written,
                             {call, nullptr, winners.data(), nullptr, layout_->columns, nullptr},
                             site);
}

Status Plan::weights_gradient(const Bags& bags, const std::vector<StoredTable>& tables,
                              const Gradient& gradient, View<float> out,
                              const On& on) const noexcept {
  KERNSTAMP_ASSIGN(const detail::Site site, check_site(*layout_, on));
  const core::Use written{"out", extent(out), extent(bags.indices).size, sizeof(float), true};
  KERNSTAMP_ASSIGN(const detail::BagsCall call, check_bags(*layout_, bags, written));
  KERNSTAMP_ASSIGN(const std::int64_t stride, check_gradient(*layout_, call.samples, gradient));
  if (std::ranges::any_of(layout_->features, &detail::FeatureLayout::max)) {
    return core::refuse("mode", "'max' takes no weights");
  }
  if (overlap(written.view, extent(gradient.values)))
    return core::overlapping("out", "the gradient");
  return detail::read_tables(*layout_, tables, written,
                             {call, nullptr, nullptr, gradient.values.data(), stride, out.data()},
                             site);
}

std::size_t Batch::workspace_bytes() const noexcept {
  return layout_->on_gpu() ? gpu_workspace_bytes(*layout_, sorted_) : 0;
}

Status Batch::count_rows(View<std::int64_t> counts, const On& on) const noexcept {
  KERNSTAMP_ASSIGN(const detail::Site site, check_site(*layout_, on));
  const std::size_t tables = layout_->problem.tables.size();
  KERNSTAMP_TRY((core::Use{"counts", extent(counts), tables, sizeof(std::int64_t), true}.check(
      layout_->place)));
  std::array<detail::Claims::Claim, 3> room;
  detail::Claims claims(room.data());
  claims.add("counts", extent(counts), true);
  claims.add("the batch's memory", {sorted_.memory, sorted_.memory_bytes}, false);
  claims.add("workspace", extent(site.workspace), true);
  KERNSTAMP_TRY(claims.check());
  if (layout_->on_gpu()) return count_on_gpu(*layout_, sorted_, counts.data(), site);
  for (std::size_t table = 0; table < tables; ++table)
    counts.data()[table] = sorted_.tables[table].runs;
  return {};
}

Status Batch::gradients(const Gradient& gradient, const std::vector<TableGradient>& tables,
                        const On& on) const noexcept {
  KERNSTAMP_ASSIGN(const detail::Site site, check_site(*layout_, on));
  KERNSTAMP_ASSIGN(const detail::Sums sums, check_sums(*layout_, sorted_, gradient));
  return detail::sum_rows(*layout_, layout_->entry, sums, gradient, site,
                          [&](detail::Destination* to, detail::Claims& claims) {
                            return check_destinations(*layout_, tables, to, claims);
                          });
}

std::span<const Hyperparameter> Optimizer::hyperparameters() const noexcept {
  const detail::Declaration& own = detail::declaration_of(selection());
  return {own.hyperparameters, own.hyperparameter_count};
}

std::span<const State> Optimizer::state() const noexcept {
  const detail::Declaration& own = detail::declaration_of(selection());
  return {own.state, own.state_count};
}

Status Optimizer::check(const Update& update) const noexcept {
  std::array<float, detail::kMaxConstants> constants;
  return make_constants(detail::declaration_of(selection()), update, constants.data());
}

Status Optimizer::run(const Batch& batch, const Gradient& gradient, const Update& update,
                      const On& on) const noexcept {
  const detail::Layout& layout = detail::Access::layout(batch);
  if (layout.place != core::ContextAccess::state(selection().context).place) {
    return core::refuse("batch", "it belongs to another context");
  }
  const detail::Declaration& own = detail::declaration_of(selection());
  KERNSTAMP_ASSIGN(const detail::Site site, check_site(layout, on));
  KERNSTAMP_ASSIGN(detail::Sums sums, check_sums(layout, detail::Access::sorted(batch), gradient));
  KERNSTAMP_TRY(make_constants(own, update, sums.constants));
  sums.gradient_scale = update.gradient_scale;
  return detail::sum_rows(layout, selection().entry, sums, gradient, site,
                          [&](detail::Destination* to, detail::Claims& claims) {
                            return check_destinations(layout, own, update, to, claims);
                          });
}

}  // namespace kernstamp::training
