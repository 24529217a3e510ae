"""tools/gpu-check, on stand-ins for the built programs and for the GPU's tools."""

import os
import signal
import subprocess
import sys
import tarfile
import time

import pytest
from lib.gpu_check import bundle, parts
from lib.setup import MAIN_BUILD, ROOT


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Bundles a fill_test that has this body, and starts the check of that family on it."""
    script(tmp_path / "tools/nvidia-smi", "")
    script(tmp_path / "tools/compute-sanitizer", 'while [ ! -x "$1" ]; do shift; done; "$@"')
    monkeypatch.setattr(bundle, "run", lambda command: command[-1].mkdir())

    def run(body, out="logs.tar.gz"):
        script(tmp_path / "built/bin/fill_test", body)
        bundle.write(tmp_path / "built", tmp_path / "bundle.tar.xz")
        flags = ["--binaries=bundle.tar.xz", f"--out={out}", "--no-bench"]
        return subprocess.Popen(
            [sys.executable, ROOT / "tools/gpu-check", "fill", *flags],
            cwd=tmp_path,
            env={
                **os.environ,
                "PATH": f"{tmp_path / 'tools'}:{os.environ['PATH']}",
                "PYTEST_ADDOPTS": "--help",  # the stand-ins have no Python extension
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return run


def logs_in(folder):
    with tarfile.open(folder / "logs.tar.gz") as archive:
        return {
            member.name.removeprefix("gpu-check/"): archive.extractfile(member).read().decode()
            for member in archive
        }


def test_a_failure_stops_no_other_job(start, tmp_path):
    check = start('echo "needs $KERNSTAMP_REQUIRE_GPU"; case "$1" in *Huge*) exit 1; esac')
    assert "FAILED: fill_test.memcheck, in" in check.communicate()[0]
    logs = logs_in(tmp_path)
    assert (check.returncode, "needs 1" in logs["fill_test.tests.log"]) == (1, True)
    assert "fill_test.tests: passed" in logs["summary.txt"]


@pytest.mark.parametrize(
    ("how", "said"), [(signal.SIGTERM, "stopped"), (signal.SIGKILL, "running")]
)
def test_a_run_that_is_stopped_leaves_its_archive(start, tmp_path, how, said):
    check = start("sleep 20")
    while not (tmp_path / "logs.tar.gz").exists():
        assert check.poll() is None, check.communicate()[0]
        time.sleep(0.05)
    check.send_signal(how)
    check.wait()
    logs = logs_in(tmp_path)
    assert f"fill_test.memcheck: {said}" in logs["summary.txt"]
    assert logs["fill_test.memcheck.log"].startswith("compute-sanitizer")


def test_other_files_and_other_sources_are_refused(start, tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    assert "notes is in the way" in start("", out="notes").communicate()[0]
    assert (tmp_path / "notes").read_text() == "mine"
    label = bundle._label()
    monkeypatch.setattr(bundle, "_label", lambda: {**label, "sources": "0"})
    assert "was built from other sources" in start("").communicate()[0]
    monkeypatch.setattr(bundle, "_label", lambda: {**label, "python": "cpython-27"})
    assert "was built for cpython-27" in start("").communicate()[0]


def test_the_parts_cover_every_program_and_name_only_what_exists(tmp_path):
    stages = parts.stages(list(parts.PARTS), MAIN_BUILD, tmp_path, "")
    words = {str(word) for jobs, _ in stages for job in jobs for word in job.command}
    programs = (MAIN_BUILD / "bin").glob("*_test")
    assert {str(path) for path in programs if "emulated" not in path.name} <= words
    assert {f"tests/python/{path.name}" for path in ROOT.glob("tests/python/test_*.py")} <= words
    assert all((ROOT / w.partition("::")[0]).exists() for w in words if w.startswith("tests/"))
