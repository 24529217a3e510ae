"""What tools/bench makes of results. Nothing here is timed."""

import json
import os
import shutil
import sys
from xml.etree import ElementTree

import pytest
from lib.bench import outputs, results, suites
from lib.bench.results import Case, Run, Time
from lib.setup import ROOT
from manifests import snapshot
from projects import run

BENCH = (sys.executable, ROOT / "tools/bench")


def stored(path, spread=0.01, **seconds):
    cases = [
        Case(f"toy/cpu/group/{name}", "call", [
            Time("kernstamp", "ours", own, spread, 1),
            Time("<script>", "peer", 4, spread, 4 / own),
            Time("slow", "peer", 9, spread, 9 / own),
            Time("floor", "floor", 0.5, 0, 0.5 / own),
        ])
        for name, own in seconds.items()
    ]  # fmt: skip
    path.write_text(Run("today", "tools/bench", {"CPU": "Chip"}, cases).as_json())
    return path


def test_compare_fails_for_a_regression_beyond_the_noise(tmp_path):
    old = stored(tmp_path / "old.json", a=1, b=1, c=1, gone=1)
    shown = run(
        *BENCH, "--compare", old, stored(tmp_path / "new.json", a=1.2, b=1.03, c=0.5), check=False
    )
    assert shown.startswith("slower  toy/cpu/group/a")
    assert "1 slower, 1 faster, 1 within the noise; 1 cases are in one result only" in shown
    assert "0 slower" in run(*BENCH, "--compare", old, stored(tmp_path / "new.json", 0.3, a=1.2))
    assert "no case in common" in run(
        *BENCH, "--compare", old, stored(tmp_path / "z.json", z=1), check=False
    )


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1}', "zero"])
def test_another_file_is_refused(tmp_path, text):
    path = stored(tmp_path / "r.json", a=1)
    path.write_text(path.read_text().replace(": 4,", ": 0,") if text == "zero" else text)
    assert "is not a result of tools/bench" in run(*BENCH, "--compare", path, path, check=False)


def test_the_page_stands_alone_and_counts_the_fastest_peer(tmp_path):
    flags = ["--out", tmp_path / "page.json", "--chart", tmp_path / "chart.svg"]
    run(*BENCH, "--show", stored(tmp_path / "r.json", a=0.5, b=8), *flags)
    page = (tmp_path / "page.html").read_text()
    assert "toy/cpu/group: 2.00x the fastest peer" in page
    assert 'class="loss">4 s (0.50x)' in page
    assert [word for word in ("<script", "src=", "href=") if word in page] == []
    assert "2.00x" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


@pytest.mark.parametrize("name", ["out.json", "out.html", "chart.svg"])
def test_someone_elses_file_stops_a_run_before_it_builds(tmp_path, name):
    (tmp_path / name).write_text('{"version": 1}')
    flags = ["--out", tmp_path / "out.json", "--chart", tmp_path / "chart.svg"]
    shown = run(*BENCH, "fill", "--no-peers", "--filter=nothing", *flags, check=False)
    assert shown.startswith(f"error: {tmp_path / name} is in the way")
    assert snapshot(tmp_path) == {name: b'{"version": 1}'}


def test_its_own_files_are_replaced_through_a_link_and_under_any_name(tmp_path):
    out = stored(tmp_path / os.fsdecode(b"caf\xe9.json"), a=1)
    outputs.result(out).check()
    shutil.copy(ROOT / "docs/speed.svg", tmp_path / "real.svg")
    (tmp_path / "link.svg").symlink_to("real.svg")
    for seconds in (1, 2):
        flags = ["--out", out, "--chart", tmp_path / "link.svg"]
        strict = {**os.environ, "PYTHONIOENCODING": "utf-8"}
        run(*BENCH, "--show", stored(out, a=seconds), *flags, env=strict)
    assert "2.00x" in (tmp_path / "real.svg").read_text()
    assert "2.00x the fastest" in out.with_suffix(".html").read_text()


def test_a_programs_benchmarks_are_grouped_by_case():
    def figures(who, median):
        name = f"toy/gpu/g/1/{who}/iterations:1/repeats:15/manual_time"
        return [
            {"run_name": name, "aggregate_name": kind, "real_time": time}
            for kind, time in (("mean", 99), ("median", median), ("spread", 1))
        ]

    report = {
        "benchmarks": [*figures("vendor", 30), *figures("toy.k.cuda", 10), *figures("floor", 5)]
    }
    (case,) = suites.cases_in(report, {"old": {"toy/gpu/g/1": 20}}, every_kernel=False)
    assert {time.who: (time.role, round(time.ratio, 6)) for time in case.times} == {
        "kernstamp": ("ours", 1),
        "vendor": ("peer", 3),
        "floor": ("floor", 0.5),
        "old, recorded": ("peer", 2),
    }
    assert case.times[0].spread == pytest.approx(0.1)


def test_a_scripts_ratios_are_taken_turn_by_turn(capsys):
    results.emit("a/b/c", "row", {"kernstamp": [1, 10, 2], "peer": [3, 30, 1]})
    case = results.case_from(json.loads(capsys.readouterr().out.removeprefix(results.MARK)))
    assert case.speed_up == 3


def test_a_script_that_names_its_gpu_gets_the_recorded_peers(tmp_path):
    (tmp_path / "toy.py").write_text("""
from lib.bench.results import emit, emit_version
emit_version("GPU", "NVIDIA H200")
for batch in (32, 33):
    name = f"embedding_bag/gpu/many_float/dlrm/f32/{batch}_uniform"
    emit(name, "call", {"kernstamp": [14.4e-6] * 2}, floor=1e-6)
""")
    script = suites.Script("embedding_bag", "gpu", str(tmp_path / "toy.py"), ())
    known, other = suites.run_script(script, "", {})
    assert [time.who for time in known.times] == ["kernstamp", "FBGEMM 1.6, recorded", "floor"]
    assert (known.speed_up, other.speed_up) == (pytest.approx(2), None)
