#include "embedding_bag/trace.h"

#include "core/trace.h"
#include "embedding_bag/sizes.h"
#include "embedding_bag/skew.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

class HostSurvey final : public core::Survey {
 public:
  HostSurvey(const Call& table, const Sample& sample) : table_(table), sample_(sample) {}

  [[nodiscard]] std::string amended(const std::string& problem) const override {
    return problem + skew_line(skew_of(table_, sample_));
  }

 private:
  const Call& table_;
  Sample sample_;
};

}  // namespace

void note_bags(core::Trace& trace, const Call& table, const Call& batch, std::int64_t bags,
               Range entries) noexcept {
  const std::int64_t count = entries.end - entries.begin;
  const auto* first =
      static_cast<const std::byte*>(batch.indices) + entries.begin * (batch.wide_indices ? 8 : 4);
  const HostSurvey survey(table, {first, batch.wide_indices, sample_size(table, count)});
  core::note_sizes(trace, sizes_of(bags, table.rows, count), &survey);
}

std::string from_hundredths(std::uint64_t hundredths) {
  std::string text = std::to_string(hundredths / 100);
  if (hundredths % 100 != 0) text += {'.', static_cast<char>('0' + hundredths / 10 % 10)};
  if (hundredths % 10 != 0) text += static_cast<char>('0' + hundredths % 10);
  return text;
}

std::string skew_line(std::optional<int> skew) {
  return skew ? "skew = " + from_hundredths(*skew) + "\n" : "";
}

}  // namespace kernstamp::embedding_bag::detail
