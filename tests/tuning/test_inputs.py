"""What an entry says of its data reaches the workload, and outlives the tuner's edits."""

import subprocess
import tomllib

import pytest
from kernstamp import _machine
from kernstamp._errors import Error
from kernstamp._tuner import edit
from kernstamp._tuner.candidates import Candidates
from kernstamp._tuner.problems import UNSIZED, find_problems
from kernstamp._tuner.search import search
from kernstamp._tuner.timer import Limits, Timer
from kernstamp.codegen import families, manifest
from kernstamp.codegen.model import Placement, Sizes
from manifests import HEAD, entry

FAMILIES = families.shipped()
TABLE = ('target = "cuda"', 'table = "f32"', 'index = "i64"', "dim = 24")
GROUP = """group = [
  { table = "f32", dim = 128, rows = 4000000, length = 3, skew = 1.05 },
  { table = "u8_scale_first", dim = 24, length = 0.4, skew = 0 },
  { table = "f32", dim = 128 },
]"""
SIZED = "typical = { batch = 2048 }"
ENTRIES = {
    "table": entry(*TABLE, "skew = 1.05", SIZED),
    "group": entry('target = "cuda"', GROUP, SIZED),
}


def problem_of(text, device="Chip"):
    (problem,) = find_problems(manifest.parse(text, FAMILIES), {"cuda": device})
    return problem


def tuned(text, device="Chip"):
    """Returns the manifest with some other schedule at its size, and that schedule's kernel."""
    problem = problem_of(text, device)
    candidates = Candidates(problem.kernel, {})
    name, (sizes,) = list(candidates.neighbours())[-1], problem.sizes
    placement, inputs = Placement(device, sizes), problem.inputs_at(sizes)
    winner = edit.Winner(candidates[name], candidates.schedule(name), placement, inputs)
    return edit.edited(text, winner, FAMILIES), winner.kernel


@pytest.mark.parametrize("theirs", ENTRIES.values(), ids=ENTRIES)
def test_a_winner_adds_two_lines_to_its_entry(theirs):
    text, kernel = tuned(HEAD + theirs)
    added = text.removeprefix(HEAD + theirs).splitlines()
    assert [line.partition(" ")[0] for line in added] == ["schedule.cuda", "device"]
    assert problem_of(text).kernel == kernel != problem_of(HEAD + theirs).kernel
    assert tuned(text)[0] == text


@pytest.mark.parametrize("theirs", ENTRIES.values(), ids=ENTRIES)
def test_a_new_entry_is_spelt_as_the_traced_one(theirs):
    foreign = theirs + 'device = "Other"\n'
    text, kernel = tuned(HEAD + foreign)
    assert text.endswith(foreign)
    assert text.startswith(HEAD + theirs + "schedule.cuda")
    assert problem_of(text).kernel == kernel


def test_a_size_has_the_first_inputs_that_are_stated_for_it():
    small = "typical = { batch = 8 }"
    lines = [[SIZED], [SIZED, "skew = 2"], [SIZED, "skew = 3"], [small]]
    problem = problem_of(HEAD + "".join(entry(*TABLE, *more) for more in lines))
    assert (problem.inputs_at(Sizes(2048)), problem.inputs_at(Sizes(8))) == ({"skew": "2"}, {})
    assert problem_of(HEAD + ENTRIES["group"]).inputs_at(UNSIZED)["tables"] == "3"


def test_each_size_is_timed_with_its_own_inputs():
    seen = set()

    class Recorder:
        def build(self, names):
            pass

        def passing(self, names):
            return list(dict.fromkeys(names))

        def time(self, names, sizes, inputs, rounds):
            seen.add((sizes.batch, inputs["skew"], rounds))
            return {name: [1.0 if "u8" in name else 2.0] * rounds for name in names}

    problem = problem_of(HEAD + ENTRIES["table"] + entry(*TABLE, "skew=0", "typical={batch=8}"))
    search(problem, Candidates(problem.kernel, {}), Recorder(), lambda line: None)
    assert seen == {(*each, rounds) for each in ((2048, "1.05"), (8, "0")) for rounds in (9, 31)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """This is a timer with one kernel for the CPU, the kernel's name, and the program."""
    folder = tmp_path_factory.mktemp("timer")
    text = HEAD + entry('table = "u8_rowwise"', 'index = "i64"', "dim = 64")
    found = find_problems(manifest.parse(text, FAMILIES), _machine.models())
    here = [each for each in found if each.device and each.kernel.target != "cuda"]
    if not here:
        pytest.skip("this CPU runs no vector target")
    candidates = Candidates(here[0].kernel, {})
    timer = Timer(folder, candidates, {}, Limits(), pytest.fail)
    timer.build([name := candidates.add(here[0].kernel)])
    (program,) = folder.glob("*/build/timer")
    return timer, name, program


def traced(program, tmp_path, sizes, *words):
    """Runs the workload on the reference. Returns what a trace sees of its largest calls."""
    path = tmp_path / "seen.toml"
    command = [program, "embedding_bag", "scalar", 1, 1, *sizes, *words]
    shown = subprocess.check_output(
        [*map(str, command), "embedding_bag.reference.scalar"],
        env={"KERNSTAMP_TRACE": path},
        text=True,
    )
    assert ("@ time" in shown, "@ wrong" in shown) == (True, False)
    sized = [each for each in tomllib.loads(path.read_text())["kernels"] if "typical" in each]
    batch = max(each["typical"]["batch"] for each in sized)
    return [
        (each["dim"], *each["typical"].values(), each.get("skew"))
        for each in sized
        if each["typical"]["batch"] == batch
    ]


@pytest.mark.parametrize("skew", [0, 0.8])
def test_a_tables_indices_have_its_skew(built, tmp_path, skew):
    words = ("table=f32", "index=i32", "dim=4", f"skew={skew}")
    assert traced(built[2], tmp_path, (600, 9000, 20), *words) == [(4, 600, 9000, 20, skew)]


def test_a_group_has_its_tables_lengths_and_skews(built, tmp_path):
    words = (
        "tables=3",
        "table0=f32,8,50000,9.5,1.05",
        "table1=u8,4,7000,0.4,0",
        "table2=f16,2,,0,",
    )
    assert traced(built[2], tmp_path, (2048, 0, 0), *words) == [
        (8, 2048, 50000, 10, 1.05),
        (4, 2048, 7000, 1, 0),
        (2, 2048, 100000, None),
    ]


def test_a_huge_group_is_cut_down_in_proportion(built, tmp_path):
    tables = ("f32,1024,3000000000,0.5,0", "f32,2048,500000000,0.5,0", "f32,1024,50,0.5,0")
    words = (f"table{number}={table}" for number, table in enumerate(tables))
    seen = traced(built[2], tmp_path, (10**12, 0, 0), "tables=3", *words)
    assert [each[1:3] for each in seen] == [(2047, 98303), (2047, 16383), (2047, 50)]


@pytest.mark.parametrize("skew", ["1.05", "2"])
def test_rounding_in_long_bags_rejects_no_sound_kernel(built, skew):
    timer, name, _ = built
    assert list(timer.time([name], Sizes(64, 9000, 2000), {"skew": skew}, 1)) == [name]


def test_the_timer_passes_the_inputs_on(built):
    timer, name, _ = built
    with pytest.raises(Error, match="the workload or the reference failed"):
        timer.time([name], Sizes(4), {"skew": "steep"}, 1)
