#include "core/trace.h"
#include "embedding_bag/readback.h"
#include "embedding_bag/sizes.h"
#include "embedding_bag/skew.h"
#include "embedding_bag/trace.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

class GpuSurvey final : public core::Survey {
 public:
  GpuSurvey(const Call& call, core::Queue& queue) : call_(call), queue_(queue) {}

  [[nodiscard]] std::string amended(const std::string& problem) const override {
    const Range part{0, sample_size(call_, call_.index_count)};
    const auto copies = read_back(queue_, call_.indices, call_.wide_indices, {&part, 1});
    if (copies.empty()) return problem;
    return problem + skew_line(skew_of(call_, {copies[0].data(), call_.wide_indices, part.end}));
  }

 private:
  const Call& call_;
  core::Queue& queue_;
};

}  // namespace

void note_bags(core::Trace& trace, const Call& call, core::Queue& queue) noexcept {
  const GpuSurvey survey(call, queue);
  core::note_sizes(trace, sizes_of(call.bags, call.rows, call.index_count), &survey);
}

}  // namespace kernstamp::embedding_bag::detail
