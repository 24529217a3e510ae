import shutil
import sys

import pytest
from lib.setup import ROOT
from manifests import HEAD, entry
from projects import commit_all, run


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A git repository of kernstamp that ships two kernels, so that it builds quickly."""
    folder = tmp_path_factory.mktemp("checkout") / "kernstamp"
    litter = shutil.ignore_patterns("__pycache__")
    for part in ("bindings", "codegen", "examples", "runtime", "templates", "testing", "tools"):
        shutil.copytree(ROOT / part, folder / part, ignore=litter)
    for part in (".gitignore", "CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / part, folder)
    kernels = entry('target = "avx2"', 'index = "i64"', 'dim = [8, "any"]')
    (folder / "kernels.toml").write_text(HEAD + 'name = "shipped"\n' + kernels)
    run(sys.executable, folder / "tools/generate")
    commit_all(folder)
    return folder
