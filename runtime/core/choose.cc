// This picks a kernel for a problem, and says why.
#include <algorithm>
#include <climits>
#include <functional>
#include <optional>
#include <string_view>
#include <tuple>

#include "core/placement.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::detail {
namespace {

struct Candidate {
  const Pack* pack;
  const Kernel* kernel;
};

std::span<const AxisValue> axes_of(const Kernel& kernel) {
  return {kernel.axes, kernel.axis_count};
}

bool is_shipped(const Pack* pack) { return std::string_view(pack->name) == "shipped"; }

bool is_reference(const Pack* pack) {
  return pack->source_digest == nullptr && std::string_view(pack->name) == "reference";
}

bool is_open(const AxisValue& axis) { return std::string_view(axis.value) == "any"; }

std::ptrdiff_t open_axes(const Kernel& kernel) {
  const auto axes = axes_of(kernel);
  return std::count_if(axes.begin(), axes.end(), is_open);
}

// This finds the first axis on which the kernel is made for another problem, or null.
const AxisValue* mismatch(const Kernel& kernel, std::span<const ProblemAxis> problem) {
  for (const AxisValue& axis : axes_of(kernel)) {
    const auto agrees = [&axis](const ProblemAxis& asked) {
      return std::string_view(asked.axis) == axis.axis && asked.value == axis.value;
    };
    if (!is_open(axis) && std::none_of(problem.begin(), problem.end(), agrees)) return &axis;
  }
  return nullptr;
}

std::string describe(std::span<const ProblemAxis> problem) {
  std::string text;
  for (const auto& [axis, value, spelling] : problem) {
    text += (text.empty() ? "" : ", ") + std::string(axis) + " = " + value;
  }
  return text.empty() ? "its one problem" : text;
}

// They come in the order that breaks ties: the latest pack first, but the shipped one after any of
// the user's, and each in its manifest's order.
std::vector<Candidate> candidates_of(const ContextState& state, const Pack& reference) {
  std::vector<const Pack*> packs = state.snapshot();
  std::erase_if(packs, [&reference](const Pack* pack) {
    return pack == &reference || std::string_view(pack->family) != reference.family;
  });
  std::reverse(packs.begin(), packs.end());
  std::stable_partition(packs.begin(), packs.end(), std::not_fn(is_shipped));
  packs.push_back(&reference);
  std::vector<Candidate> candidates;
  for (const Pack* pack : packs) {
    for (const Kernel& kernel : std::span(pack->kernels, pack->kernel_count)) {
      candidates.push_back({pack, &kernel});
    }
  }
  return candidates;
}

Result<Candidate> find_by_name(const ContextState& state, std::span<const Candidate> candidates,
                               const Requirement& problem, const char* family,
                               const std::string& name) {
  const auto found = std::find_if(candidates.begin(), candidates.end(),
                                  [&name](const Candidate& c) { return c.kernel->name == name; });
  if (found == candidates.end()) {
    return Status::with_text(Code::not_found,
                             "no kernel named '" + name + "' is registered for " + family +
                                 "; `kernstamp list` and Context::kernels show them")
        .blame("kernel");
  }
  const Kernel& kernel = *found->kernel;
  if (!problem.fit(kernel).serves) {
    return Status::with_text(Code::invalid_argument,
                             name + " is made for " + problem.made_for(kernel) +
                                 ", but the problem has " + problem.description)
        .blame("kernel");
  }
  KERNSTAMP_TRY(state.check(kernel));
  return *found;
}

// It passes over targets whose rank is above `widest`.
const Candidate* find_best(const ContextState& state, std::span<const Candidate> candidates,
                           const Requirement& problem, const Options& options,
                           int widest = INT_MAX) {
  // Any-size vector code is faster than unrolled scalar code. Among vector kernels, a closer fit
  // and a user's own tuning both count for more than the width.
  const auto merit = [&](const Candidate& c) {
    const Fit fit = problem.fit(*c.kernel);
    const bool first = options.require_specialised && fit.open == 0;
    const int rank = record_of(c.kernel->target).rank;
    const bool is_users = !is_shipped(c.pack) && !c.kernel->is_fallback;
    return std::tuple(!is_reference(c.pack), first, rank > 0, -fit.open, is_users, -fit.spare,
                      rank);
  };
  const auto is_nearer = [&, model = state.model()](const Candidate& a, const Candidate& b) {
    return a.pack == b.pack && merit(a) == merit(b) &&
           placement_distance(*a.kernel, model, options.typical) <
               placement_distance(*b.kernel, model, options.typical);
  };
  const Candidate* best = nullptr;
  for (const Candidate& c : candidates) {
    if (!state.runs(*c.kernel) || !problem.fit(*c.kernel).serves) continue;
    if (record_of(c.kernel->target).rank > widest) continue;
    if (best == nullptr || merit(c) > merit(*best) || is_nearer(c, *best)) best = &c;
  }
  return best;
}

bool beats_wider_on(const Kernel& kernel, const std::string& model) {
  for (auto* each = kernel.beats_wider_on; each != nullptr && *each != nullptr; ++each) {
    if (*each == model) return true;
  }
  return false;
}

bool is_tuned_for(const Kernel& kernel, const std::string& model) {
  return std::ranges::any_of(std::span(kernel.placements, kernel.placement_count),
                             [&](const Placement& each) { return each.device == model; });
}

struct Narrower {
  Target target;
  std::string why;
};

// This finds a target that only its width puts behind `best`, and that measurements on this
// processor speak for.
std::optional<Narrower> find_narrower(const ContextState& state,
                                      std::span<const Candidate> candidates,
                                      const Requirement& problem, const Candidate& best) {
  const std::string model = state.model();
  const Target wide = best.kernel->target;
  std::optional<Narrower> tuned;
  bool wide_is_tuned = false;
  for (const auto& [pack, kernel] : candidates) {
    const int rank = record_of(kernel->target).rank;
    if (pack != best.pack || rank == 0 || !state.runs(*kernel) || !problem.fit(*kernel).serves ||
        problem.fit(*kernel).open != problem.fit(*best.kernel).open) {
      continue;
    }
    const auto says = [&, own = kernel->target](const char* what) {
      return Narrower{own,
                      std::string("; ") + to_string(own) + what + to_string(wide) + " on " + model};
    };
    if (rank >= record_of(wide).rank) {
      wide_is_tuned = wide_is_tuned || is_tuned_for(*kernel, model);
    } else if (beats_wider_on(*kernel, model)) {
      return says(" was measured as faster than ");
    } else if (is_tuned_for(*kernel, model)) {
      tuned = says(" was tuned, and not ");
    }
  }
  return wide_is_tuned ? std::nullopt : tuned;
}

// An example is "avx512 or avx2".
std::string vector_targets_of(const ContextState& state) {
  std::string names;
  for (const TargetRecord& record : kTargets) {
    if (record.rank == 0 || !state.runs(record.target)) continue;
    names.insert(0, record.name + std::string(names.empty() ? "" : " or "));
  }
  return names.empty() ? to_string(state.device ? Target::cuda : Target::scalar) : names;
}

// A kernel whose target runs here may still need a feature that the CPU lacks.
std::string lacking_feature(const ContextState& state, std::span<const Candidate> candidates,
                            const Requirement& problem) {
  for (const auto& [pack, kernel] : candidates) {
    if (state.runs(kernel->target) && !state.runs(*kernel) && problem.fit(*kernel).serves) {
      return "; " + state.check(*kernel).message();
    }
  }
  return "";
}

std::string why_none_is_specialised(const ContextState& state, const Pack& reference,
                                    std::span<const Candidate> candidates,
                                    const Requirement& problem) {
  const auto is_of_family = [&reference](const Pack* pack) {
    return std::string_view(pack->family) == reference.family;
  };
  if (std::ranges::none_of(state.snapshot(), is_of_family)) {
    return std::string("no generated kernels of ") + reference.family +
           " are registered; call its register_kernels, or your pack's packs::register_<name>";
  }
  const auto is_for_this_processor = [&](const Candidate& c) {
    return c.pack != &reference && record_of(c.kernel->target).is_gpu == (state.device != nullptr);
  };
  if (std::ranges::none_of(candidates, is_for_this_processor)) {
    return std::string("no kernel of ") + reference.family + " was built for " +
           (state.device ? "a GPU" : "this CPU's architecture") +
           ": the manifests of the registered packs name none for it";
  }
  if (!state.cpu.limit.empty()) return state.cpu.limit;
  return "no registered " + vector_targets_of(state) + " kernel is specialised for " +
         problem.description;
}

}  // namespace

Result<Selection> choose(const Context& context, const Pack& reference, const Requirement& problem,
                         const Options& options) {
  const ContextState& state = ContextAccess::state(context);
  KERNSTAMP_TRY(state.cpu.status);
  const std::vector<Candidate> candidates = candidates_of(state, reference);
  const auto select = [&](const Candidate& chosen, Choice choice,
                          std::string reason) -> Result<Selection> {
    const Kernel& kernel = *chosen.kernel;
    if (state.device) KERNSTAMP_TRY(state.device->load(kernel));
    return Selection{context, kernel.code->entry, kernel.name, kernel.target,
                     choice,  std::move(reason)};
  };

  if (!options.kernel.empty()) {
    KERNSTAMP_ASSIGN(const Candidate& named,
                     find_by_name(state, candidates, problem, reference.family, options.kernel));
    return select(named, Choice::forced, "forced by name");
  }
  const Candidate* best = find_best(state, candidates, problem, options);
  std::string remarks = lacking_feature(state, candidates, problem);
  if (const auto narrow = best ? find_narrower(state, candidates, problem, *best) : std::nullopt) {
    remarks += narrow->why;
    best = find_best(state, candidates, problem, options, record_of(narrow->target).rank);
  }
  if (best != nullptr && best->pack != &reference && problem.fit(*best->kernel).open == 0) {
    return select(
        *best, Choice::specialised,
        "specialised for " + problem.description + " in pack " + best->pack->name + remarks);
  }
  const std::string why = why_none_is_specialised(state, reference, candidates, problem) + remarks;
  if (best == nullptr) return Status::with_text(Code::not_found, "no kernel fits: " + why);
  if (options.require_specialised) {
    return Status::with_text(Code::not_found, "a specialised kernel is required, but " + why)
        .blame("require_specialised");
  }
  if (best->pack == &reference && !state.device) {
    return select(*best, Choice::reference, "the scalar reference, because " + why);
  }
  return select(*best, Choice::any_size, "the any-size kernel, because " + why);
}

Result<Selection> choose(const Context& context, const Pack& reference,
                         std::span<const ProblemAxis> problem, const Options& options) {
  const auto fit = [problem](const Kernel& kernel) {
    return mismatch(kernel, problem) == nullptr ? Fit{true, open_axes(kernel)} : Fit{};
  };
  const auto made_for = [problem](const Kernel& kernel) {
    const AxisValue* axis = mismatch(kernel, problem);
    return std::string(axis->axis) + " = " + axis->value;
  };
  return choose(context, reference, Requirement{fit, describe(problem), made_for}, options);
}

}  // namespace kernstamp::detail
