"""Builds candidates into testing/tuning/timer.cc, and watches it run."""

import errno
import math
import os
import random
import re
import signal
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import Error
from ..codegen import Family, files
from ..codegen.interface import interface_of
from ..codegen.model import ROOT, Sizes, Value
from . import edit, projects
from .candidates import Candidates
from .problems import Inputs, stand_ins

Times = dict[str, list[float]]  # by kernel: the seconds of a call, in each round

_SETUP_SECONDS = 600
_TIMED_STAND_INS = 3
_SLOWEST = 20  # times the reference, past which a kernel hangs
# A compiler that says this has found no fault in the candidate, which may be an earlier winner.
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


@dataclass(frozen=True)
class Limits:
    """The deadline is on time.monotonic()."""

    deadline: float = math.inf
    hang_seconds: float = 10


def workload_of(family: Family, folders: Mapping[str, Path]) -> Path:
    path = folders.get(family.name, ROOT / "testing" / family.name) / "workload.cc"
    if path.is_file():
        return path
    if family.is_declared and interface_of(family).has_workload:
        return Path(family.name, path.name)  # It is among the generated files.
    raise Error(f"there is no {path}, which gives the tuner its inputs")


class Timer:
    """Times one problem. A candidate that fails is reported once, and then left out."""

    def __init__(
        self,
        cache: Path,
        candidates: Candidates,
        folders: Mapping[str, Path],
        limits: Limits,
        report: Callable[[str], None],
    ) -> None:
        self._cache, self._candidates, self._folders = cache, candidates, folders
        self._limits, self._report = limits, report
        self._built: list[str] = []
        self._program = Path()
        self.rejected: dict[str, str] = {}

    def passing(self, names: Sequence[str]) -> list[str]:
        """Lists those that have not failed, each once."""
        return [name for name in dict.fromkeys(names) if name not in self.rejected]

    def build(self, names: Sequence[str]) -> None:
        """Adds these to the program."""
        if set(self.passing(names)) <= set(self._built):
            return
        while wanted := self.passing([*self._built, *names]):
            try:
                self._build(wanted)
                return
            except projects.BuildError as error:
                failed = [line for line in error.log if line.startswith("FAILED:")]
                paths = {name: f"/{self._candidates[name].path}.o" for name in wanted}
                broken = [name for name in wanted if any(paths[name] in line for line in failed)]
                disk_full = any(why in line for line in error.log for why in _NO_ROOM)
                if disk_full or not broken or broken == wanted:
                    raise
                for name in broken:
                    self._reject(name, f"it does not compile{_complaint(error.log, paths[name])}")

    def time(self, names: Sequence[str], sizes: Sizes, inputs: Inputs, rounds: int) -> Times:
        """Times those that give the reference's results.

        An any-size kernel is verified on each of its stand-ins. Its time in a round is the
        geometric mean over the largest few.
        """
        if not names:
            return {}
        problems = [{**one, **inputs} for one in stand_ins(self._candidates[names[0]])]
        for problem in problems[:-_TIMED_STAND_INS]:
            self._time_one(names, problem, sizes, 0)
        each = [self._time_one(names, one, sizes, rounds) for one in problems[-_TIMED_STAND_INS:]]
        return {
            name: list(map(statistics.geometric_mean, zip(*(t[name] for t in each), strict=True)))
            for name in self.passing(names)
        }

    def _time_one(
        self, names: Sequence[str], problem: Mapping[str, Value], sizes: Sizes, rounds: int
    ) -> Times:
        while wanted := self.passing(names):
            if (times := self._run(wanted, problem, sizes, rounds)) is not None:
                return times
        return {}

    def _build(self, names: list[str]) -> None:
        first = self._candidates[names[0]]
        folder = self._cache / f"{first.family.name}-{first.target}"
        folder.mkdir(exist_ok=True)
        listed = [edit.entry(self._candidates[n], self._candidates.schedule(n)) for n in names]
        lines = ["version = 1", *(line for entry in listed for line in entry), ""]
        files.replace(folder / "candidates.toml", "\n".join(lines).encode())
        settings = {
            "MANIFEST": folder / "candidates.toml",
            "WORKLOAD": workload_of(first.family, self._folders),
            "FAMILY_DIR": self._folders.get(first.family.name, ""),
        }
        projects.build("timer", folder / "build", settings, self._limits.deadline)
        self._built, self._program = names, folder / "build" / "timer"

    def _run(
        self, names: list[str], problem: Mapping[str, Value], sizes: Sizes, rounds: int
    ) -> Times | None:
        """Returns None if a candidate brought the program down."""
        first = self._candidates[names[0]]
        axes = [f"{axis}={value}" for axis, value in problem.items()]
        words = [first.family.name, first.target, random.getrandbits(32), rounds, *sizes]
        times: Times = {name: [] for name in names}
        running, patience = None, self._limits.hang_seconds
        until = time.monotonic() + _SETUP_SECONDS
        command = [self._program, *words, *axes, *names]
        with projects.Child(list(map(str, command)), self._limits.deadline) as child:
            try:
                while (line := child.line(until)) is not None:
                    match line.split(" ", 3):
                        case ["@", "setup"]:
                            running, until = None, time.monotonic() + _SETUP_SECONDS
                        case ["@", "reference", seconds]:
                            patience = max(self._limits.hang_seconds, _SLOWEST * float(seconds))
                        case ["@", "begin", name]:
                            running, until = name, time.monotonic() + patience
                        case ["@", "wrong", name, why]:
                            self._reject(name, f"it is wrong: {why}")
                        case ["@", "time", name, seconds]:
                            times[name].append(float(seconds))
                        case ["@", "done"]:
                            return times
                        case ["@", "error", *why_in_parts]:
                            failure = f"failed: {' '.join(why_in_parts)}"
                            break
                else:
                    failure = _ending(child.status())
            except TimeoutError:
                failure = f"hangs: no answer in {patience if running else _SETUP_SECONDS:.3g} s"
        if running is None:
            raise Error(f"the workload or the reference {failure}")
        self._reject(running, f"it {failure}")
        return None

    def _reject(self, name: str, why: str) -> None:
        self.rejected[name] = why
        self._report(f"  rejected {name}: {why}")


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended the program, with status {status}"
    return f"crashed: {signal.strsignal(-status)}"


def _complaint(log: Sequence[str], path: str) -> str:
    """Finds the compiler's first error for this object."""
    start = next(i for i, line in enumerate(log) if line.startswith("FAILED:") and path in line)
    errors = (re.search(r"\berror: (.*)", line) for line in log[start + 2 :])
    return next((f": {found[1]}" for found in errors if found), "")
