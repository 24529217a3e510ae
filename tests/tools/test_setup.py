import subprocess
import sys

from lib import setup
from lib.setup import ROOT
from manifests import HEAD


def test_a_python_without_jinja2_fetches_it_once(tmp_path):
    for part in ("codegen", "templates", "tools"):
        subprocess.run(["cp", "-r", ROOT / part, tmp_path], check=True)
    (tmp_path / "kernels.toml").write_text(HEAD)
    # -S hides every installed package.
    command = [sys.executable, "-S", tmp_path / "tools/generate"]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert (tmp_path / "build/venv/ready").exists()
    assert "2 written" in first.stdout
    assert "Fetching" not in second.stderr


def test_fbgemm_brings_the_torch_that_ci_tests_it_with_even_beside_another(monkeypatch):
    pins = dict(
        line.partition("==")[::2] for line in (ROOT / ".ci/requirements.txt").read_text().split()
    )
    commands = []
    monkeypatch.setattr(sys, "prefix", str(setup._VENV))
    monkeypatch.setenv("PATH", "")  # so that it is put back
    monkeypatch.setattr(setup, "_has", lambda name: name == "torch")
    monkeypatch.setattr(setup, "run", commands.append)
    setup.require("torch", "fbgemm_gpu")
    [command] = commands
    assert f"fbgemm-gpu-cpu=={pins['fbgemm-gpu-cpu']}" in command
    assert f"torch=={pins['torch'].rpartition('.')[0]}.*" in command
