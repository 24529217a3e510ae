// Checks problems and arguments, and turns them into what kernels take. Nothing here allocates.
#pragma once

#include <cstddef>

#include "kernstamp/detail/lwe/access.h"
#include "kernstamp/detail/lwe/call.h"
#include "kernstamp/lwe.h"

namespace kernstamp::lwe::detail {

// A legal problem, whose output is like its input if it has no keyswitch.
Result<Problem> settle(const Problem& problem) noexcept;

// Checks a compact list's dimension and, if it must hold `count` ciphertexts, its length.
Status check_list(const char* name, std::size_t dimension, std::size_t words,
                  std::optional<std::size_t> count) noexcept;

// The rest take a settled problem.
Shape shape_of(const Problem& problem) noexcept;
std::size_t plain_key_words(const Problem& problem) noexcept;
Status check_plain_key(const Problem& problem, const core::Extent& key, core::Place place) noexcept;

// These check all but the values of indices.
Result<Call> make_call(const Problem& problem, const Expand& work, core::Place place) noexcept;
Result<Call> make_call(const Problem& problem, const Keyswitch& work, core::Place place) noexcept;
Result<Call> make_call(const Problem& problem, const Rerandomize& work, core::Place place) noexcept;

}  // namespace kernstamp::lwe::detail
