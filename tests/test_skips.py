"""A module of ours that fails to import must fail its tests, and not skip them."""

import ast
import tomllib

from lib.setup import ROOT


def own_modules():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]
    found = (path for folder in settings["pythonpath"] for path in (ROOT / folder).glob("*"))
    return {"kernstamp", *(path.stem for path in found if path.is_dir() or path.suffix == ".py")}


def test_only_other_projects_modules_may_be_missing():
    optional = [
        (path.name, ast.literal_eval(node.args[0]))
        for path in (ROOT / "tests").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("importorskip")
    ]
    assert ("kinds.py", "torch") in optional
    own = own_modules()
    assert [(file, name) for file, name in optional if name.partition(".")[0] in own] == []
