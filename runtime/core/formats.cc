#include "core/formats.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>
#include <string_view>

namespace kernstamp::detail {
namespace {

const DeclaredFormat* formats[kMaxDeclaredFormats];
std::atomic<std::size_t> format_count = 0;
std::mutex declaring;

}  // namespace

Status declare_formats(const Pack& pack) {
  if (pack.format_count == 0) return {};
  const std::scoped_lock lock(declaring);
  std::size_t count = format_count;
  for (const DeclaredFormat& format : std::span(pack.formats, pack.format_count)) {
    const std::string_view name = format.name;
    const auto* const known = std::find_if(
        formats, formats + count, [&](const DeclaredFormat* each) { return each->name == name; });
    if (known == formats + count) {
      if (count == kMaxDeclaredFormats) {
        return {Code::length_too_large, "a process may declare at most {limit} table formats",
                kMaxDeclaredFormats};
      }
      formats[count++] = &format;
    } else if (std::string_view((*known)->declaration) != format.declaration) {
      return Status::with_text(Code::invalid_argument,
                               "an earlier pack declared the format " + std::string(name) +
                                   " otherwise, and its tables would be misread; rename it");
    }
  }
  format_count = count;
  return {};
}

std::span<const DeclaredFormat* const> declared_formats() noexcept {
  return {formats, format_count.load(std::memory_order_acquire)};
}

}  // namespace kernstamp::detail
