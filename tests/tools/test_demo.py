"""The demo's refusals, which all come before any build. CI runs the demo itself."""

import subprocess
import sys

import pytest
from lib.setup import ROOT


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b" \n\n", [], "has 0 lines of text"),
        (b"fine\ncaf\xe9\n", [], "line 2 is not UTF-8"),
        (b"x\n" * 100_001, [], "has 100001 lines"),
        (b"fine\n", ["?!"], "the query '?!' has no words"),
        (b"fine\n", ["--top=0"], "--top must be from 1"),
        (b"fine\n", ["--file=absent.txt"], "absent.txt"),
    ],
    ids=["empty", "encoding", "long", "query", "top", "absent"],
)
def test_bad_input_is_a_plain_error(tmp_path, content, flags, message):
    (tmp_path / "lines.txt").write_bytes(content)
    command = [sys.executable, ROOT / "tools/demo", "--file=lines.txt", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert "Traceback" not in done.stderr
