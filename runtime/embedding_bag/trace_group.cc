#include "embedding_bag/trace_group.h"

#include "core/trace.h"
#include "embedding_bag/format.h"
#include "embedding_bag/readback.h"
#include "embedding_bag/skew.h"
#include "embedding_bag/trace.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

// `measures` has more fields for each table, or is empty.
std::string group_lines(std::span<const Member> members, std::span<const std::string> measures) {
  std::string text = "group = [\n";
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Member& member = members[i];
    const Format& format = format_of(member.feature.format);
    text += "  { table = " +
            (format.declaration != nullptr ? format.declaration
                                           : '"' + std::string(format.name) + '"') +
            ", dim = " + std::to_string(member.call.dim);
    if (member.call.rows != 0) text += ", rows = " + std::to_string(member.call.rows);
    if (!measures.empty()) text += measures[i];
    text += " },\n";
  }
  return text + "]\n";
}

class GroupSurvey final : public core::Survey {
 public:
  GroupSurvey(std::span<const Member> members, const Call& batch, core::Queue& queue)
      : members_(members), batch_(batch), queue_(queue) {}

  [[nodiscard]] std::int64_t samples() const { return batch_.bags / std::ssize(members_); }

  [[nodiscard]] std::string amended(const std::string& problem) const override {
    const std::vector<Range> entries = batch_.bag_size != 0 ? fixed_entries() : ragged_entries();
    if (entries.empty()) return problem;
    std::vector<Range> parts;
    parts.reserve(entries.size());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto [begin, end] = entries[i];
      parts.push_back({begin, begin + sample_size(members_[i].call, end - begin)});
    }
    const auto copies = read_back(queue_, batch_.indices, batch_.wide_indices, parts);

    std::vector<std::string> measures(entries.size());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      measures[i] = ", length = " + from_hundredths(mean_length(entries[i]));
      if (copies.empty()) continue;
      const Sample sample{copies[i].data(), batch_.wide_indices, parts[i].end - parts[i].begin};
      if (const std::optional<int> skew = skew_of(members_[i].call, sample)) {
        measures[i] += ", skew = " + from_hundredths(*skew);
      }
    }
    return group_lines(members_, measures);
  }

 private:
  // It is in hundredths and rounded up, so that only a table with no entries has 0.
  [[nodiscard]] std::uint64_t mean_length(Range entries) const {
    return (100 * static_cast<std::uint64_t>(entries.end - entries.begin) + samples() - 1) /
           samples();
  }

  [[nodiscard]] std::vector<Range> fixed_entries() const {
    std::vector<Range> entries;
    std::int64_t end = 0;
    for (const Member& member : members_) {
      entries.push_back({end, end + member.feature.bag_size * samples()});
      end = entries.back().end;
    }
    return entries;
  }

  // Finds each table's entries. There are none if the bounds cannot be read, or are unsound.
  [[nodiscard]] std::vector<Range> ragged_entries() const {
    const Range all{0, batch_.bags + (batch_.lengths ? 0 : 1)};
    const auto copies = read_back(queue_, batch_.bounds, batch_.wide_bounds, {&all, 1});
    if (copies.empty()) return {};
    const auto bound = [&](std::int64_t i) {
      return integer_at(copies[0].data(), batch_.wide_bounds, i);
    };
    if (!batch_.lengths && bound(0) != 0) return {};
    std::vector<Range> entries;
    std::int64_t end = 0;
    for (std::int64_t bag = 0; bag < batch_.bags; ++bag) {
      if (bag % samples() == 0) entries.push_back({end, end});
      const std::int64_t given = bound(batch_.lengths ? bag : bag + 1);
      const std::int64_t base = batch_.lengths ? end : 0;
      if (given < end - base || given > batch_.index_count - base) return {};
      end = entries.back().end = base + given;
    }
    return end == batch_.index_count ? entries : std::vector<Range>();
  }

  std::span<const Member> members_;
  const Call& batch_;
  core::Queue& queue_;
};

}  // namespace

void start_group_trace(core::Selection& selection, std::span<const Member> members) {
  if (core::is_traced(selection.context)) {
    core::start_trace(selection, "embedding_bag", group_lines(members, {}));
  }
}

void note_group(core::Trace& trace, std::span<const Member> members, const Call& batch,
                core::Queue& queue) noexcept {
  const GroupSurvey survey(members, batch, queue);
  core::note_sizes(trace, {.batch = static_cast<std::uint64_t>(survey.samples())}, &survey);
}

}  // namespace kernstamp::embedding_bag::detail
