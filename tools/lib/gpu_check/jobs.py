"""Runs commands side by side, and keeps their logs in an archive that is whole at every moment."""

import contextlib
import gzip
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lib.gpu_check import archives
from lib.setup import ROOT

SUMMARY = "gpu-check/summary.txt"  # the archive's first member
_SAVE_SECONDS = 5
_SHOWN_LINES = 15


@dataclass(frozen=True)
class Job:
    """`name` is also that of its log."""

    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)


class Runner:
    """Whatever a job writes in `folder` goes into the archive too."""

    def __init__(self, folder: Path, archive: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._archive, self._environment = folder, archive, environment
        self._outcomes: dict[str, str] = {}
        self._running: dict[str, tuple[subprocess.Popen[bytes], float]] = {}
        self._saved = 0.0
        self.failed: list[str] = []

    def run(self, stages: Sequence[tuple[Sequence[Job], int]]) -> None:
        """A stage is some jobs, and how many of them may run at once. A failure stops no other."""
        self._outcomes = {job.name: "not run" for jobs, _ in stages for job in jobs}
        try:
            for jobs, at_once in stages:
                waiting = list(jobs)
                while waiting or self._running:
                    while waiting and len(self._running) < at_once:
                        self._start(waiting.pop(0))
                    time.sleep(0.05)
                    self._collect()
        finally:
            for name, (process, _) in self._running.items():
                self._outcomes[name] = "stopped"
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            self._save()

    def _start(self, job: Job) -> None:
        words = [str(word) for word in job.command]
        with self._log_of(job.name).open("w") as log:
            print(shlex.join(words), file=log, flush=True)
            process = subprocess.Popen(
                words,
                cwd=ROOT,
                env={**os.environ, **self._environment, **job.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._running[job.name] = process, time.monotonic()
        self._outcomes[job.name] = "running"

    def _collect(self) -> None:
        for name, (process, began) in list(self._running.items()):
            if (status := process.poll()) is None:
                continue
            del self._running[name]
            verdict = "FAILED" if status else "passed"
            self._outcomes[name] = f"{verdict} in {time.monotonic() - began:.0f} s"
            print(f"{name}: {self._outcomes[name]}", flush=True)
            if status:
                self.failed.append(name)
                lines = self._log_of(name).read_text(errors="replace").splitlines()
                print(*lines[-_SHOWN_LINES:], sep="\n", flush=True)
        if time.monotonic() > self._saved + _SAVE_SECONDS:  # kill -9 gives no time to save
            self._save()

    def _save(self) -> None:
        summary = "".join(f"{name}: {outcome}\n" for name, outcome in self._outcomes.items())
        (self._folder / "summary.txt").write_text(summary)
        finished = sorted(self._folder.glob("[!.]*"))  # a hidden file is still being written
        members = {f"gpu-check/{path.name}": path for path in finished}
        archives.write(self._archive, {SUMMARY: members.pop(SUMMARY), **members}, gzip.compress)
        self._saved = time.monotonic()

    def _log_of(self, name: str) -> Path:
        return self._folder / f"{name}.log"
