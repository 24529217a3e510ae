"""What tools/wheel refuses. tests/build/test_wheel.py runs it whole."""

import runpy
import sys
import zipfile
from types import SimpleNamespace

import pytest
from lib.setup import ROOT, ToolError
from projects import run

script = SimpleNamespace(**runpy.run_path(str(ROOT / "tools/wheel")))


def wheel_with(path, *names):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return path


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--manifest=absent.toml", "--manifest: there is no file absent.toml"),
        ("--out=file", "--out: file is not a folder"),
        ("--out=file/below", "file is not a folder"),
        (f"--out={ROOT}/build/wheel/mine", "--out: each build empties"),
    ],
    ids=["manifest", "file", "below a file", "build folder"],
)
def test_a_bad_argument_stops_it_before_the_build(tmp_path, option, message):
    (tmp_path / "file").touch()
    assert message in run(sys.executable, ROOT / "tools/wheel", option, cwd=tmp_path, check=False)


def test_it_replaces_its_own_wheel(tmp_path):
    new = wheel_with(tmp_path / "new/k.whl", script.OPENMP, "more")
    old = wheel_with(tmp_path / "dist/k.whl", script.OPENMP)
    assert script.deliver(new, old.parent).read_bytes() == new.read_bytes()
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("is_zip", [True, False])
def test_it_replaces_no_other_file(tmp_path, is_zip):
    new = wheel_with(tmp_path / "new/k.whl", script.OPENMP)
    theirs = wheel_with(tmp_path / "dist/k.whl", "kernstamp/__init__.py")
    if not is_zip:
        theirs.write_text("notes")
    before = theirs.read_bytes()
    with pytest.raises(ToolError, match=r"k\.whl is in the way"):
        script.deliver(new, theirs.parent)
    assert theirs.read_bytes() == before
