"""The race between two vector targets, on a stand-in for the clock."""

import pytest
from kernstamp import Error
from kernstamp._tuner import edit, width
from kernstamp._tuner.candidates import Candidates
from kernstamp._tuner.problems import find_problems
from kernstamp.codegen import GeneratorError, families, manifest
from kernstamp.codegen.model import Placement
from kernstamp.codegen.render import render
from manifests import HEAD, entry

FAMILIES = families.shipped()
HERE = {"avx2": "Chip", "avx512": "Chip"}
ONE = ('index = "i64"', "dim = 48")
WIDE = HEAD + entry('target = "avx512"', *ONE)
MARK = 'device = "Chip"\nbeats_wider = true'


class Clock:
    """`cost(batch, kernel)` gives a time."""

    def __init__(self, cost):
        self.cost, self.built = cost, set()

    def build(self, names):
        self.built |= set(names)

    def time(self, names, sizes, inputs, rounds):
        assert set(names) <= self.built
        return {name: [self.cost(sizes.batch, name)] * rounds for name in names}


def races(text, devices=HERE):
    return width.find_races(find_problems(manifest.parse(text, FAMILIES), devices))


def narrow_wins(text, cost):
    (race,) = races(text)
    return width.run(race, Candidates(race.wide.kernel, {}), Clock(cost)).narrow_wins


def marked(text, wins):
    race = races(text)[0]
    kernels = (race.wide.kernel, race.narrow.kernel)
    winners = (edit.Winner(kernel, kernel.schedule, Placement("Chip")) for kernel in kernels)
    return width.marked(text, *winners, wins, FAMILIES)


def test_a_race_needs_a_size_and_two_widths_that_run_here():
    assert [race.label for race in races(HEAD + entry(*ONE))] == [
        "embedding_bag table=f32 index=i64 dim=48 avx512 or avx2"
    ]
    assert not races(WIDE, {"avx2": "Chip"})
    assert not races(HEAD + entry('target = "avx2"', *ONE))
    assert not races(HEAD + entry('target = "avx512"'))


@pytest.mark.parametrize(
    ("small", "large", "wins"), [(0.9, 0.9, True), (0.99, 0.99, False), (0.5, 1.1, False)]
)
def test_the_narrower_must_gain_and_lose_at_no_size(small, large, wins):
    sized = (entry('target = "avx512"', *ONE, f"typical = {{ batch = {n} }}") for n in (1, 999))

    def cost(batch, name):
        return 1 if "avx512" in name else small if batch == 1 else large

    assert narrow_wins(HEAD + "".join(sized), cost) == wins


def test_the_narrower_runs_with_its_tuned_schedule():
    tuned = entry('target = "avx2"', *ONE, "schedule.avx2 = { prefetch = 4 }")
    assert narrow_wins(WIDE + tuned, lambda batch, name: 0.5 if ".avx2.p4" in name else 1)


def test_the_verdict_reaches_the_pack_and_is_taken_back():
    won = marked(WIDE, True)
    assert won.startswith(WIDE)
    assert marked(won, True) == won
    pack = manifest.parse(won, FAMILIES).pack
    assert pack.beats_wider_on == {"embedding_bag_f32_i64_d48_avx2_p16t16": ("Chip",)}
    table = render(pack, {})["embedding_bag/table.cc"]
    assert ", 1, beats_wider_embedding_bag_f32_i64_d48_avx2_p16t16, false}" in table
    assert not manifest.parse(marked(won, False), FAMILIES).pack.beats_wider_on
    assert marked(WIDE, False) == WIDE


def test_a_wider_target_that_beats_a_tuned_one_is_placed_on_the_device_too():
    tuned = WIDE + entry('target = "avx2"', *ONE, 'device = "Chip"')
    lost = marked(tuned, False)
    placements = manifest.parse(lost, FAMILIES).pack.placements
    assert Placement("Chip") in placements["embedding_bag_f32_i64_d48_avx512_p16t24"]
    assert marked(lost, False) == lost


def test_a_verdict_on_several_problems_is_not_taken_back_for_one():
    several = entry('target = "avx2"', 'index = "i64"', "dim = [48, 56]", MARK)
    with pytest.raises(Error, match=r"says beats_wider, but \S+d48.avx2\S+ is not faster"):
        marked(WIDE + several, False)


def test_a_verdict_names_its_device():
    with pytest.raises(GeneratorError, match="beats_wider needs a device"):
        manifest.parse(HEAD + entry(*ONE, "beats_wider = true"), FAMILIES)
