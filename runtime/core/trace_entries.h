// Tells a manifest from other text, and knows which traced entries it holds.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "kernstamp/plan.h"

namespace kernstamp::detail {

inline constexpr std::uint64_t kLargestSize = INT64_MAX;  // in TOML
inline constexpr std::string_view kEntryStart = "[[kernels]]\n";

// Sizes within one power of 8 are alike enough to share an entry.
using SizeClass = std::array<unsigned, 3>;
SizeClass class_of(const Sizes& sizes);

// The core has no TOML parser, so this goes by lines. It may miss an entry that is spelt in an
// unusual way, which costs the file no more than a repeat.
class TraceEntries {
 public:
  // Takes the start of a file, and then any further text that begins with an entry.
  void read(std::string_view text);

  // The text is blank while it has only white space.
  [[nodiscard]] bool blank() const { return blank_; }
  // Says why entries must not be appended to the text, or is empty if they may be.
  [[nodiscard]] std::string obstacle() const;
  // Returns whether the text has this problem and class of sizes, with any mark of a fall-back.
  [[nodiscard]] bool holds(std::string_view entry) const;

 private:
  struct KernelTable;
  void read_top_level(const std::string& key, std::string_view value);
  void add(const KernelTable& entry);

  bool blank_ = true;
  bool has_version_ = false;
  std::size_t lines_ = 0;
  std::size_t foreign_line_ = 0;  // of a key or a table that no manifest has, or 0
  bool inline_entries_ = false;   // it has `kernels = [...]`
  std::map<std::pair<std::string, SizeClass>, bool> fell_back_;  // by problem and class
};

}  // namespace kernstamp::detail
