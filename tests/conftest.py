import json
import os
import signal
import subprocess
import sys

import pytest
from lib.setup import MAIN_BUILD, ROOT


@pytest.fixture
def python(tmp_path):
    """Starts Python in the test's folder, with the main build's package and a cache of its own."""

    def start(*words, **environment):
        own = {"PYTHONPATH": str(MAIN_BUILD / "python"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.Popen(
            [sys.executable, *map(str, words)],
            env={**os.environ, **own, **environment},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A job in the background inherits a SIGINT that is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


@pytest.fixture
def cli(python):
    """Runs the `kernstamp` command. Returns what it printed, which for a failure is its error."""

    def run(*words, status=0, **environment):
        child = python("-m", "kernstamp", *words, **environment)
        out, errors = child.communicate()
        assert (child.returncode, "Traceback" in errors) == (status, False), errors
        if status:
            return errors
        return json.loads(out) if "--json" in words else out

    return run


@pytest.fixture
def generate(tmp_path):
    """Runs tools/generate as a user does, from another folder, on a manifest given as text."""

    def run(manifest, *flags, **options):
        data = manifest if isinstance(manifest, bytes) else manifest.encode()
        (tmp_path / "m.toml").write_bytes(data)
        command = [
            sys.executable,
            ROOT / "tools/generate",
            "--manifest=m.toml",
            "--out=out",
            *flags,
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def one_rank(monkeypatch):
    """This process is a group of its own."""
    dist = pytest.importorskip("torch.distributed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
