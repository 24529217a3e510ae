// On the CPU, the scalar reference also serves the problems that no kernel is generated for.
#pragma once

#include "kernstamp/detail/registry.h"
#include "kernstamp/detail/solve/call.h"
#include "kernstamp/solve.h"

namespace kernstamp::solve::detail {

inline constexpr const char* kReferenceName = "solve.reference.scalar";

// Its one kernel has no entry: plans call run_reference.
extern const kernstamp::detail::Reference kReference;

// Fails only for an interrupt or for lack of memory, of which it takes one system's worth.
Status run_reference(const Problem& problem, const Call& call) noexcept;

// This is its part for eigh and the SVD. It throws Error or std::bad_alloc.
void run_spectral_reference(const Problem& problem, const Call& call);

}  // namespace kernstamp::solve::detail
