"""Finds a problem's fastest schedules, and believes a gain only if a second timing repeats it."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .._errors import Error
from ..codegen.model import Sizes
from .candidates import Candidates, combined
from .problems import UNSIZED, Problem
from .timer import Timer, Times

SURVEY_ROUNDS = 9
FINAL_ROUNDS = 31
ROUNDS_TO_WIN = 24  # chance gives as many less than twice in 1,000
LEAST_GAIN = 1.03
MOST_LOSS = 1.02  # at any one size, for a schedule that must serve them all
_RUNNERS_UP = 2


@dataclass(frozen=True)
class Outcome:
    """The names are the same if nothing beat the kernel that was there."""

    sizes: Sizes
    before: str
    after: str
    seconds: float | None  # of a call before; None across several sizes
    gain: float | None  # None if the kernel that was there failed


def search(
    problem: Problem, candidates: Candidates, timer: Timer, report: Callable[[str], None]
) -> list[Outcome]:
    """Returns one for each of the problem's placements."""
    current = {sizes: candidates.add(kernel) for sizes, kernel in problem.current.items()}
    changes = candidates.neighbours()
    surveyed = list(dict.fromkeys([*current.values(), *changes]))
    report(f"  building {len(surveyed)} candidates")
    timer.build(surveyed)
    report(f"  timing them at {len(problem.sizes)} size{'s' * (len(problem.sizes) > 1)}")
    survey = {
        sizes: timer.time(surveyed, sizes, problem.inputs_at(sizes), SURVEY_ROUNDS)
        for sizes in problem.sizes
    }

    def judged_at(placement: Sizes) -> list[Sizes]:
        return problem.sizes if placement == UNSIZED else [placement]

    def baseline(placement: Sizes) -> str:
        """If the kernel that was there has failed, the default takes its place."""
        if passing := timer.passing([current[placement], *changes]):
            return passing[0]
        raise Error("every candidate failed")

    finalists = {}
    for placement in current:
        times = [survey[sizes] for sizes in judged_at(placement)]
        base = baseline(placement)
        best = _better_than(base, timer.passing(surveyed), times)[:_RUNNERS_UP]
        neighbours = timer.passing(list(changes))  # the default first
        gaining = _better_than(neighbours[0], neighbours, times) if neighbours else []
        mixed = candidates.changed(combined(changes[name] for name in gaining)) if gaining else None
        finalists[placement] = [name for name in (mixed, *best) if name and name != base]

    final = dict(survey)
    if contenders := list(dict.fromkeys(name for names in finalists.values() for name in names)):
        report(f"  confirming {len(contenders)}")
        timer.build(contenders)
        for sizes in problem.sizes:
            here = [each for each in current if sizes in judged_at(each)]
            # Any that fails at one size gives way to the default, which is therefore timed too.
            names = [name for each in here for name in (baseline(each), *finalists[each])]
            names += timer.passing(list(changes))[:1]
            final[sizes] = timer.time(names, sizes, problem.inputs_at(sizes), FINAL_ROUNDS)

    outcomes = []
    for placement, before in current.items():
        times = [final[sizes] for sizes in judged_at(placement)]
        base = baseline(placement)
        if any(base not in each for each in times):
            raise Error("its kernels pass in one run and fail in the next")
        ranked = _better_than(base, timer.passing(finalists[placement]), times)
        after = next((name for name in ranked if _is_proven(name, base, times)), base)
        seconds = statistics.median(times[0][base]) if len(times) == 1 else None
        gain = overall_gain(after, base, times) if base == before else None
        outcomes.append(Outcome(placement, before, after, seconds, gain))
    return outcomes


def beats(name: str, base: str, times: Sequence[Times]) -> bool:
    """Says whether it gains overall, loses at no size, and wins beyond chance at some."""
    return bool(_better_than(base, [name], times)) and _is_proven(name, base, times)


def _is_proven(name: str, base: str, times: Sequence[Times]) -> bool:
    """Says whether it wins beyond chance at some size."""

    def wins(each: Times) -> bool:
        won = sum(ours < theirs for ours, theirs in zip(each[name], each[base], strict=True))
        return won >= ROUNDS_TO_WIN and _gain(name, base, each) >= LEAST_GAIN

    return any(map(wins, times))


def _gain(name: str, base: str, times: Mapping[str, Sequence[float]]) -> float:
    """Compares within each round, which cancels drift."""
    return statistics.median(b / t for t, b in zip(times[name], times[base], strict=True))


def overall_gain(name: str, base: str, times: Sequence[Times]) -> float:
    """Takes the geometric mean over the sizes."""
    return statistics.geometric_mean(_gain(name, base, each) for each in times)


def _better_than(base: str, names: Sequence[str], times: Sequence[Times]) -> list[str]:
    """Lists those that gain overall and lose at no size, the best first."""
    names = [n for n in names if all(_gain(n, base, each) * MOST_LOSS >= 1 for each in times)]
    gains = {name: overall_gain(name, base, times) for name in names}
    return sorted((n for n in names if gains[n] >= LEAST_GAIN), key=lambda name: -gains[name])
