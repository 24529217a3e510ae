"""`kernstamp tune` goes through a manifest's problems, and saves after each."""

import functools
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _machine
from .._errors import Error
from ..codegen import GeneratorError, files, manifest, toml_text
from ..codegen.loader import Catalogue
from ..codegen.model import Placement, Sizes
from . import edit, projects, width
from .candidates import Candidates
from .problems import UNSIZED, Problem, describe_sizes, find_problems
from .search import search
from .timer import Limits, Timer, workload_of

Record = dict[str, Any]


@dataclass
class Report:
    """`--json` prints this."""

    results: list[Record] = field(default_factory=list)
    rejected: list[Record] = field(default_factory=list)
    skipped: list[Record] = field(default_factory=list)
    failed: list[Record] = field(default_factory=list)
    tuned: int = 0  # in this run
    left: int = 0
    interrupted: bool = False


def tune(path: Path, catalogue: Catalogue, limits: Limits) -> Report:
    """Stops early, with all that was finished saved, at the deadline or on Ctrl-C."""
    report = Report()
    problems: list[Problem | width.Race] = []
    cuda_obstacle = functools.cache(projects.cuda_obstacle)
    for each in (found := _read(path, catalogue)):
        if why := each.obstacle() or (each.kernel.target == "cuda" and cuda_obstacle()):
            report.skipped.append({"problem": each.label, "why": why})
        else:
            problems.append(each)
    problems += width.find_races(found)  # last, so that tuned schedules meet
    if not problems:
        return report
    if not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise Error(f"cannot write {path}, so the winners would be lost")
    projects.check_tools()
    began = time.monotonic()
    with projects.cache_for("tune", path) as cache:
        journal = _Journal(cache / "finished.json")
        report.left = len(problems)
        try:
            for number, problem in enumerate(problems, 1):
                elapsed = time.monotonic() - began
                _progress(f"[{number}/{len(problems)}, {elapsed:.0f} s] {problem.label}")
                try:
                    if (done := journal.find(problem)) is None:
                        done = (
                            _race(path, problem.label, catalogue, cache, limits)
                            if isinstance(problem, width.Race)
                            else _tune_one(path, problem, catalogue, cache, limits)
                        )
                        journal.add(problem, done)
                        report.tuned += 1
                    else:
                        _progress("  done before the last stop")
                    report.results += done["results"]
                    report.rejected += done["rejected"]
                except (Error, GeneratorError) as error:
                    _progress(f"  failed: {error}")
                    report.failed.append({"problem": problem.label, "why": str(error)})
                report.left -= 1
        except (KeyboardInterrupt, projects.OutOfTimeError) as stop:
            report.interrupted = isinstance(stop, KeyboardInterrupt)
        else:
            journal.clear()
    return report


def table(report: Report) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("problem", "sizes", "before", "", "after", "", "gain")]
    problems = [result["problem"] for result in report.results]
    for result in report.results:
        if not result["typical"] and problems.count(result["problem"]) == 2:
            continue  # it was judged at the one size that the other row has
        schedules = (result[key].rpartition(".")[2] for key in ("before", "after"))
        before, after = result.get("targets", schedules)
        seconds, gain = result["seconds"], result["gain"]
        times = [_duration(gain and seconds), _duration(seconds and seconds / (gain or 1))]
        verdict = "replaced" if gain is None else "kept" if before == after else f"{gain:.2f}x"
        sizes = describe_sizes(Sizes(**result["typical"]))
        rows.append((result["problem"], sizes, before, times[0], after, times[1], verdict))
    return rows if report.results else []


def _read(path: Path, catalogue: Catalogue) -> list[Problem]:
    try:
        text = toml_text.decode(toml_text.read(path))
        parsed = manifest.parse(text, catalogue.families)
        edit.check_editable(text, parsed)
    except (Error, GeneratorError) as error:
        raise GeneratorError(f"{path}: {error}") from None
    return find_problems(parsed, _machine.models(), _machine.features())


def _tune_one(
    path: Path, problem: Problem, catalogue: Catalogue, cache: Path, limits: Limits
) -> Record:
    workload_of(problem.kernel.family, catalogue.folders)
    candidates = Candidates(problem.kernel, catalogue.folders)
    timer = Timer(cache, candidates, catalogue.folders, limits, _progress)
    outcomes = search(problem, candidates, timer, _progress)
    wanted = problem.to_write({each.sizes for each in outcomes if each.after != each.before})
    winners = [
        edit.Winner(
            candidates[each.after],
            candidates.schedule(each.after),
            Placement(problem.device, each.sizes),
            problem.inputs_at(each.sizes),
        )
        for each in outcomes
        if each.sizes in wanted
    ]
    edit.save(path, winners, catalogue.families)
    results = [
        {
            "problem": problem.label,
            "device": problem.device,
            "typical": {key: size for key, size in each.sizes._asdict().items() if size},
            "before": problem.current[each.sizes].name,
            "after": problem.current[each.sizes].name if each.after == each.before else each.after,
            "seconds": each.seconds,
            "gain": each.gain,
        }
        for each in outcomes
    ]
    rejected = [{"kernel": name, "why": why} for name, why in timer.rejected.items()]
    return {"results": results, "rejected": rejected}


def _race(path: Path, label: str, catalogue: Catalogue, cache: Path, limits: Limits) -> Record:
    races = {race.label: race for race in width.find_races(_read(path, catalogue))}
    if (race := races.get(label)) is None:  # The user has removed it meanwhile.
        return {"results": [], "rejected": []}
    wide, narrow = race.wide.at(UNSIZED), race.narrow.at(UNSIZED)
    candidates = Candidates(wide, catalogue.folders)
    timer = Timer(cache, candidates, catalogue.folders, limits, _progress)
    verdict = width.run(race, candidates, timer)
    first, second = (
        edit.Winner(kernel, candidates.schedule(candidates.add(kernel)), Placement(race.device))
        for kernel in (wide, narrow)
    )
    wins = verdict.narrow_wins
    edit.update(path, lambda text: width.marked(text, first, second, wins, catalogue.families))
    after = narrow if wins else wide
    result: Record = {
        "problem": label,
        "device": race.wide.device,
        "typical": {},
        "before": wide.name,
        "after": after.name,
        "targets": [wide.target, after.target],
        "seconds": verdict.seconds,
        "gain": verdict.gain if wins else 1.0,
    }
    return {"results": [result], "rejected": []}


class _Journal:
    """Keeps the problems that a run finished before it stopped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._done: dict[str, Record] = json.loads(path.read_bytes())
        except (OSError, ValueError):
            self._done = {}

    def find(self, problem: Problem | width.Race) -> Record | None:
        """Returns None unless the manifest still says what that run left in it."""
        done = self._done.get(f"{problem.device}: {problem.label}")
        if done is None or isinstance(problem, width.Race):
            return done
        left: Mapping[Sizes, str] = {Sizes(**r["typical"]): r["after"] for r in done["results"]}
        return done if left == {s: kernel.name for s, kernel in problem.current.items()} else None

    def add(self, problem: Problem | width.Race, done: Record) -> None:
        self._done[f"{problem.device}: {problem.label}"] = done
        files.replace(self._path, json.dumps(self._done).encode())

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


def _duration(seconds: float | None) -> str:
    if not seconds:
        return ""
    unit, scale = (
        ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6) if seconds >= 1e-6 else ("ns", 1e9)
    )
    return (
        f"{seconds * scale:.3g} {unit}"
        if seconds * scale < 999
        else f"{seconds * scale:.0f} {unit}"
    )


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
