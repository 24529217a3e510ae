"""`kernstamp tune`, with real builds. Its slow kernel sleeps, so no test rests on a close time."""

import signal
from pathlib import Path
from unittest.mock import Mock

import pytest
from kernstamp import _machine
from kernstamp._tuner import projects
from kernstamp._tuner.candidates import Candidates
from kernstamp._tuner.problems import find_problems
from kernstamp._tuner.timer import Limits, Timer
from kernstamp.codegen import loader, manifest
from kernstamp.codegen.model import Sizes
from lib.setup import ROOT
from manifests import HEAD, entry

FLAWED = f"--family-dir={Path(__file__).parent / 'flawed'}"
TWO = HEAD + "".join(f'\n# number {n}\n[[kernels]]\nfamily = "flawed"\nn = {n}\n' for n in (1, 2))


def test_flawed_candidates_lose_and_a_stopped_run_goes_on(cli, python, tmp_path):
    path = tmp_path / "m.toml"
    path.write_text(TWO)
    assert "budget is spent, with 2 to go" in cli("tune", path, FLAWED, "--budget=0.01")
    assert path.read_text() == TWO

    child = python("-m", "kernstamp", "tune", path, FLAWED, "--timeout=2", KERNSTAMP_TRACE="t.toml")
    while not child.stderr.readline().startswith("[2/2"):
        assert child.poll() is None
    child.send_signal(signal.SIGINT)
    assert ("Interrupted, with 1 to go" in child.communicate()[0], child.returncode) == (True, 130)
    tuned = f'schedule.scalar = {{ way = "quick" }}\ndevice = "{_machine.models()["scalar"]}"\n'
    assert path.read_text() == TWO.replace("n = 1\n\n#", f"n = 1\n{tuned}\n#").replace(
        f"version = 1\n{tuned}", HEAD
    )
    assert not (tmp_path / "t.toml").exists()

    report = cli("tune", path, FLAWED, "--timeout=2", "--json")
    assert [(r["before"], r["after"]) for r in report["results"]] == [
        (f"flawed.{n}.scalar.slow", f"flawed.{n}.scalar.quick") for n in (1, 2)
    ]
    assert path.read_text().count(tuned) == 2
    why = {each["kernel"].rpartition(".")[2]: each["why"] for each in report["rejected"]}
    expected = {
        "wrong": "element 0 of output 0 differs",
        "lazy": "it is wrong",
        "tail": "at batch 1",
        "crash": "it crashed",
        "meddle": "it crashed",
        "hang": "it hangs",
        "leave": "it ended the program",
        "broken": "does not compile",
        "second": "differs from the reference's, in turn 1",
        "third": "in the workload's operation 2",
    }
    assert {way: part for way, part in expected.items() if part in why[way]} == expected
    assert why.keys() == expected.keys()


def test_a_full_disk_is_not_held_against_a_candidate(tmp_path, monkeypatch):
    with loader.load([]) as catalogue:
        pack = manifest.parse(HEAD + entry('target = "avx2"', "dim = 8"), catalogue.families).pack
    candidates = Candidates(pack.kernels[0], {})
    names = list(candidates.neighbours())[:2]
    log = [f"FAILED: x/{candidates[names[0]].path}.o", "c++", "error: No space left on device"]
    monkeypatch.setattr(projects, "build", Mock(side_effect=projects.BuildError("failed", log)))
    with pytest.raises(projects.BuildError, match="No space left"):
        Timer(tmp_path, candidates, {}, Limits(), pytest.fail).build(names)


def test_a_failed_build_shows_its_first_error_however_much_follows():
    log = ["[1/9] Building", "cpu.cc.j2:15:2: error: 'summ' is unknown", *["a note"] * 99]
    assert str(projects.BuildError("failed", log)).splitlines()[:2] == ["failed:", log[1]]


def test_what_cannot_be_tuned_is_explained_with_no_build(cli, tmp_path):
    (tmp_path / "m.toml").write_text(HEAD + '[[kernels]]\nfamily = "solve"\nn = 3\n')
    shown = cli("tune", "m.toml", CUDA_VISIBLE_DEVICES="", KERNSTAMP_TARGET="avx2")
    assert "n=3 scalar: there is only one schedule" in shown
    assert "cuda does not run here" in shown
    assert not (tmp_path / "cache").exists()
    assert "absent.toml: cannot read" in cli("tune", "absent.toml", status=2)
    assert "seconds above 0" in cli("tune", "m.toml", "--budget=nan", status=2)


@pytest.mark.parametrize(
    ("family", "problems"),
    [
        ("embedding_bag", ['table = "u8"\nindex = "i32"\ndim = 9']),
        ("fill", ["bits = 8"]),
        ("solve", ['method = "lu"\nn = 3', 'method = "cholesky"\ntype = "f64"\nn = 2']),
        ("lwe", ['words = "u64_u32"\nbase_log = 3\nlevels = 2', "base_log = 0\nlevels = 0"]),
        ("row_norm", ["dim = 9"]),
    ],
)
def test_each_workload_passes_its_familys_default_kernel(tmp_path, family, problems):
    text = HEAD + "".join(f'[[kernels]]\nfamily = "{family}"\n{lines}\n' for lines in problems)
    with loader.load([ROOT / "examples/new_family"]) as catalogue:
        parsed = manifest.parse(text, catalogue.families)
        found = find_problems(parsed, _machine.models(), _machine.features())
        here = [each for each in found if each.device and each.kernel.target != "scalar"]
        if not here:
            pytest.skip("there is neither AVX2 nor a GPU here")
        for problem in here:
            candidates = Candidates(problem.kernel, catalogue.folders)
            timer = Timer(tmp_path, candidates, catalogue.folders, Limits(), pytest.fail)
            timer.build([name := candidates.add(problem.kernel)])
            assert len(timer.time([name], Sizes(5, 64, 7), {}, 2)[name]) == 2
