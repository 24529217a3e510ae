#pragma once

namespace kernstamp::detail {

// Identifies the sources that this runtime's kernels were made from: see tools/cmake/Digest.cmake.
extern const char* const kSourceDigest;

}  // namespace kernstamp::detail
