"""The tuner's decisions, on a stand-in for the clock."""

import random

import pytest
from kernstamp._tuner.candidates import Candidates
from kernstamp._tuner.problems import find_problems
from kernstamp._tuner.search import search
from kernstamp.codegen import families, manifest
from manifests import HEAD, entry

ONE = ('target = "avx2"', 'index = "i64"')


class Clock:
    """`cost(batch, **schedule)` gives a time, or None for a kernel that fails."""

    def __init__(self, candidates, cost, noise, seed):
        self.candidates, self.cost, self.noise = candidates, cost, noise
        self.random, self.built, self.rejected = random.Random(seed), set(), set()

    def build(self, names):
        self.built |= set(names)

    def passing(self, names):
        return [name for name in dict.fromkeys(names) if name not in self.rejected]

    def time(self, names, sizes, inputs, rounds):
        assert set(names) <= self.built
        costs = {
            n: self.cost(sizes.batch, **self.candidates[n].schedule) for n in self.passing(names)
        }
        self.rejected |= {name for name, cost in costs.items() if cost is None}
        draw = self.random.lognormvariate
        return {
            n: [costs[n] * draw(0, self.noise) for _ in range(rounds)] for n in self.passing(names)
        }


def problem_of(*lines, dim=200, batches=()):
    sized = [f"typical = {{ batch = {batch} }}" for batch in batches] or [""]
    text = HEAD + "".join(entry(*ONE, f"dim = {dim}", *lines, size) for size in sized)
    (problem,) = find_problems(manifest.parse(text, families.shipped()), {"avx2": "Chip"})
    return problem, Candidates(problem.kernel, {})


def winners(problem, candidates, cost, noise=0.01, seed=0):
    outcomes = search(problem, candidates, Clock(candidates, cost, noise, seed), lambda line: None)
    return {each.sizes.batch: each.after.rpartition(".")[2] for each in outcomes}


def test_gains_on_two_axes_are_combined():
    def cost(batch, prefetch, tile):
        return (0.8 if prefetch == 32 else 1) * (0.9 if tile == 8 else 1)

    assert winners(*problem_of(), cost) == {0: "p32t8"}


@pytest.mark.parametrize(("gain", "noise"), [(1, 0.2), (0.98, 0.001)])
def test_noise_and_small_gains_change_nothing(gain, noise):
    def cost(batch, prefetch, tile):
        return gain if prefetch == 32 else 1

    given = problem_of()
    assert [winners(*given, cost, noise, seed) for seed in range(20)] == [{0: "p8t16"}] * 20


def test_plans_with_no_sizes_get_only_a_winner_that_loses_nowhere():
    def cost(batch, prefetch, tile):
        small, large = {0: (0.5, 1.2), 32: (0.9, 0.9), 64: (1.1, 0.7)}.get(prefetch, (1, 1))
        return small if batch == 1 else large

    assert winners(*problem_of(batches=(1, 999)), cost) == {1: "p0t16", 999: "p64t16", 0: "p32t16"}


@pytest.mark.parametrize("pinned", [2, None])
def test_the_default_replaces_a_schedule_that_is_slower_or_fails(pinned):
    def cost(batch, prefetch, tile):
        return {3: pinned, 8: 1 if tile == 16 else 1.5}.get(prefetch, 1.5)

    assert winners(*problem_of("schedule.avx2 = { prefetch = 3 }"), cost) == {0: "p8t16"}


def test_a_kernel_that_fails_at_one_size_wins_at_none():
    def cost(batch, prefetch, tile):
        return 1 if prefetch != 0 else 0.1 if batch == 1 else None

    assert set(winners(*problem_of(batches=(1, 999)), cost).values()) == {"p8t16"}


def test_schedules_that_print_the_same_code_are_built_once():
    _, candidates = problem_of(dim=16)
    assert {name.rpartition("t")[2] for name in candidates.neighbours()} == {"16"}
