import subprocess
import sys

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
