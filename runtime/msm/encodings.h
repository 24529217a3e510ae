// Explains why points were refused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "msm/engine.h"

namespace kernstamp::msm::detail {

// Returns success if the verdict has no flaw.
Status refuse_point(const DecodeResult& verdict);

// Ends the refusal with an encoding in which the packed points on the host are valid, if there is
// one. The fault lies within their first `suspect_bytes`.
Status suggest_encoding(Status refusal, const Engine& engine, std::span<const std::uint8_t> data,
                        std::size_t suspect_bytes);

}  // namespace kernstamp::msm::detail
