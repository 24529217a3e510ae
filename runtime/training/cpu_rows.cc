// Reads each bag's rows on the CPU, for the weights' gradient or for the winners of a max.
#include <algorithm>
#include <array>

#include "core/interrupt.h"
#include "embedding_bag/threads.h"
#include "training/cpu.h"
#include "training/cpu_bags.h"

namespace kernstamp::training::detail {
namespace {

class RowWork final : public forward::Work {
 public:
  RowWork(const CpuEntry& entry, const RowsCall& call)
      : Work(call.bags), entry_(entry), call_(call) {}

  [[nodiscard]] Cursor advance(Cursor from, std::int64_t bag) const noexcept override {
    return cursor_before(call_, from, bag);
  }

  bool pool(Cursor from, Cursor to, std::int64_t& /*skipped*/) const noexcept override {
    return for_each_bag(call_, from, to,
                        [&](std::uint32_t number, std::uint32_t sample, Range range) {
                          const FeatureLayout& feature = call_.features[number];
                          const std::int64_t place = sample * call_.stride + feature.column;
                          if (call_.winners != nullptr)
                            return find_winners(feature, range, call_.winners + place);
                          return differentiate_weights(feature, range, call_.gradient + place);
                        });
  }

 private:
  // Gives `use` the entries that name a row, some at a time. Returns false at a fault.
  template <class Use>
  [[nodiscard]] bool stage(const FeatureLayout& feature, Range range, const Use& use) const {
    Staged staged;
    for (std::int64_t at = range.begin; at < range.end;) {
      for (staged.count = 0; at < range.end && staged.count < Staged::kRoom; ++at) {
        const Verdict verdict = verdict_on(call_, feature, at);
        if (verdict.fault != forward::kNoFault) return false;
        staged.rows[staged.count] = verdict.row;
        staged.positions[staged.count] = static_cast<std::int32_t>(at);
        staged.count += verdict.row >= 0 ? 1 : 0;
      }
      use(staged);
    }
    return true;
  }

  bool find_winners(const FeatureLayout& feature, Range range, std::int32_t* winners) const {
    std::fill_n(winners, feature.dim, -1);
    if (!feature.max || feature.frozen) return stage(feature, range, [](const Staged&) {});
    std::array<float, kWindow> best;
    for (std::int64_t first = 0; first < feature.dim; first += kWindow) {
      const std::int64_t count = std::min(kWindow, feature.dim - first);
      std::fill_n(best.begin(), count, 0.0F);
      const bool sound = stage(feature, range, [&](const Staged& entries) {
        entry_.challenge(call_.tables[feature.table], entries, first, count, best.data(),
                         winners + first);
      });
      if (!sound) return false;
    }
    return true;
  }

  bool differentiate_weights(const FeatureLayout& feature, Range range,
                             const float* gradient) const {
    float* const out = call_.of_weights;
    std::fill(out + range.begin, out + range.end, 0.0F);
    double total = 0;
    const bool sound = stage(feature, range, [&](const Staged& entries) {
      entry_.multiply_rows(call_.tables[feature.table], entries, feature.dim, gradient, out);
      for (int i = 0; feature.by_weight && i < entries.count; ++i) {
        const std::int32_t at = entries.positions[i];
        total += static_cast<double>(out[at]) * weight_at(call_.bags, range, at);
      }
    });
    if (!sound || !feature.mean) return sound;
    const float divisor = divisor_of(call_, feature, range);
    for (std::int64_t at = range.begin; at < range.end; ++at) {
      if (!verdict_on(call_, feature, at).counted) continue;
      out[at] = gradient_in_a_mean(feature, out[at], static_cast<float>(total), divisor);
    }
    return true;
  }

  const CpuEntry& entry_;
  const RowsCall& call_;
};

}  // namespace

Status read_on_cpu(const Layout& layout, const RowsCall& call, int threads) noexcept {
  std::int64_t skipped = 0;
  if (RowWork(*static_cast<const CpuEntry*>(layout.entry), call).run({threads}, skipped)) return {};
  KERNSTAMP_TRY(core::unless_interrupted());
  return first_fault(call);
}

}  // namespace kernstamp::training::detail
