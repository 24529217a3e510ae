"""Packs the demo's table with kernstamp's Python package, and saves it as a table file."""

import sys
from pathlib import Path

from .. import setup
from .models import Model

REQUIRES = ("nanobind", "numpy")


def build_package(folder: Path, after_tests: bool) -> None:
    """Lets this process import the checkout's package. Packing needs no kernel and no GPU."""
    options = []
    if after_tests:
        folder = setup.MAIN_BUILD
    else:
        folder.mkdir(parents=True, exist_ok=True)
        if not (manifest := folder / "none.toml").exists():
            manifest.write_text("version = 1\n")
        options = ["-DKERNSTAMP_PYTHON=ON", "-DKERNSTAMP_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None"]
        options.append(f"-DKERNSTAMP_MANIFEST={manifest}")
    setup.build(folder, options=options, targets=["kernstamp_native"])
    sys.path.insert(0, str(folder / "python"))


def save(path: Path, model: Model, formats: list[str]) -> None:
    """Each table is named for its format."""
    import kernstamp as ks
    import numpy as np

    table = np.frombuffer(model.table, np.float32).reshape(model.rows, model.dim)
    try:
        packed = {name: ks.Feature(ks.quantize(table, name), mode="mean") for name in formats}
        ks.save_tables(path, packed)
    except ks.Error as error:
        raise setup.ToolError(f"cannot pack the table: {error}") from None
