import subprocess
import sys

import pytest
from lib.setup import ROOT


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
