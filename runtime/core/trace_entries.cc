#include "core/trace_entries.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

namespace kernstamp::detail {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Removes the first line from `text`, and returns it without its comment and its spaces.
std::string take_line(std::string_view& text) {
  const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
  std::string line;
  char quote = 0;
  for (const char c : text.substr(0, end)) {
    if (quote == 0 && c == '#') break;
    if (quote != 0 || (c != ' ' && c != '\t')) line += c;
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    }
  }
  text.remove_prefix(end);
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

Sizes sizes_in(std::string_view table) {
  const auto after = [table](std::string_view key) {
    std::uint64_t size = 0;
    if (const std::size_t at = table.find(key); at != std::string_view::npos) {
      std::from_chars(table.data() + at + key.size(), table.data() + table.size(), size);
    }
    return size;
  };
  return {after("batch="), after("rows="), after("length=")};
}

// What was measured on one call of a group's tables does not make it another group.
std::string without_measures(std::string_view tables) {
  std::string kept(tables);
  for (const char* key : {",length=", ",skew="}) {
    for (std::size_t at = 0; (at = kept.find(key, at)) != std::string::npos;) {
      kept.erase(at, kept.find_first_of(",}", at + 1) - at);
    }
  }
  return kept;
}

}  // namespace

SizeClass class_of(const Sizes& sizes) {
  const auto of = [](std::uint64_t size) {
    return (unsigned(std::bit_width(std::min(size, kLargestSize))) + 2) / 3;
  };
  return {of(sizes.batch), of(sizes.rows), of(sizes.length)};
}

struct TraceEntries::KernelTable {
  std::size_t first_line = 0;
  std::string problem = {};  // the lines that name the family, the target and the axes
  SizeClass sizes = {};
  bool has_family = false;
  bool of_bags = false;  // Another family may have an axis named `skew`.
  bool fell_back = false;
  bool in_subtable = false;

  void read(const std::string& key, std::string_view value) {
    if (in_subtable || key == "device" || key == "schedule" || key.starts_with("schedule.")) return;
    if (key == "typical") {
      sizes = class_of(sizes_in(value));
    } else if (key == "fell_back") {
      fell_back = value == "=true";
    } else if (!of_bags || key != "skew") {
      has_family |= key == "family";
      of_bags |= key == "family" && value == "=\"embedding_bag\"";
      problem.append(key).append(of_bags ? without_measures(value) : value).append("\n");
    }
  }
};

void TraceEntries::read(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  blank_ &= text.find_first_not_of(" \t\r\n") == std::string_view::npos;
  std::optional<KernelTable> entry;
  while (!text.empty() && foreign_line_ == 0) {
    const std::string line = take_line(text);
    ++lines_;
    if (line.empty()) continue;
    std::string key = line.substr(0, line.find('='));
    const std::string_view value = std::string_view(line).substr(key.size());  // with its `=`
    std::erase_if(key, [](char c) { return c == '"' || c == '\''; });
    if (key == "[[kernels]]") {
      if (entry) add(*entry);
      entry = KernelTable{.first_line = lines_};
    } else if (!entry) {
      read_top_level(key, value);
    } else if (key.starts_with('[')) {
      entry->in_subtable = true;
      if (!key.starts_with("[kernels.") && !key.starts_with("[[kernels.")) foreign_line_ = lines_;
    } else {
      entry->read(key, value);
    }
  }
  if (entry) add(*entry);
}

void TraceEntries::read_top_level(const std::string& key, std::string_view value) {
  if (key == "version" && value == "=1") {
    has_version_ = true;
  } else if (key == "kernels") {
    inline_entries_ = true;
  } else if (key != "name" && key != "fallbacks") {
    foreign_line_ = lines_;
  }
}

void TraceEntries::add(const KernelTable& entry) {
  if (!entry.has_family) foreign_line_ = entry.first_line;
  fell_back_[{entry.problem, entry.sizes}] |= entry.fell_back;
}

std::string TraceEntries::obstacle() const {
  if (inline_entries_) return "its entries do not begin with [[kernels]]";
  if (blank_ || (has_version_ && foreign_line_ == 0)) return {};
  const std::string why = "it holds something other than a UTF-8 manifest of version 1";
  return foreign_line_ == 0 ? why : why + ", at line " + std::to_string(foreign_line_);
}

bool TraceEntries::holds(std::string_view entry) const {
  TraceEntries wanted;
  wanted.read(entry);
  return std::ranges::all_of(wanted.fell_back_, [this](const auto& each) {
    const auto found = fell_back_.find(each.first);
    return found != fell_back_.end() && (found->second || !each.second);
  });
}

}  // namespace kernstamp::detail
