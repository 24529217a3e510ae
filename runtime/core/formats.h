// Keeps the table formats that packs declare. A format's number must mean the same with any context
// and with none, so they are kept for the whole process.
#pragma once

#include <span>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/status.h"

namespace kernstamp::detail {

inline constexpr std::size_t kMaxDeclaredFormats = 128;

// This keeps all of the pack's, or none. One that is known already keeps its place.
Status declare_formats(const Pack& pack);

// The list only grows, so any thread may read it.
std::span<const DeclaredFormat* const> declared_formats() noexcept;

}  // namespace kernstamp::detail
