"""Finds out what this package was built with, and what this machine has."""

import itertools
import os
import platform
from pathlib import Path
from typing import Any

from . import _native
from ._arrays.libraries import CPU
from ._errors import Error
from .codegen.targets import TARGETS, narrower


def info() -> dict[str, Any]:
    target, limit, features = _native.cpu()
    gpus, why_none = _gpus()
    return {
        "version": _native.VERSION,
        "cpu": {
            "model": _native.device_model(CPU),
            "target": target,
            "features": features,
            "limit": limit or None,
        },
        "cuda": {"built": _native.HAS_CUDA, "gpus": gpus, "limit": None if gpus else why_none},
        "kernels": len(_native.kernels()),
        "cmake_dir": cmake_dir(),
    }


def models() -> dict[str, str]:
    """Maps each target that runs here to what a manifest's `device` calls the processor."""
    best = _native.cpu()[0]
    found = dict.fromkeys(("scalar", *narrower(best), best), _native.device_model(CPU))
    return {**found, "cuda": _native.device_model(0)} if _gpus()[0] else found


def features() -> list[str]:
    """Lists the features of this CPU that kernels use."""
    return list(_native.cpu()[2])


def compiles_for(target: str) -> bool:
    """Says whether this machine's compiler builds a CPU target."""
    return TARGETS[target].architecture in ("", platform.machine())


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kernstamp"


def cmake_dir() -> str | None:
    """Returns the value for kernstamp_DIR."""
    folder = Path(__file__).parent / "lib" / "cmake" / "kernstamp"
    return str(folder) if folder.is_dir() else None


def needed_cmake_dir() -> str:
    if (folder := cmake_dir()) is None:
        raise Error("this package has no CMake files; build it with KERNSTAMP_INSTALL=ON")
    return folder


def _gpus() -> tuple[list[str], str]:
    """Returns their names, and why there are no more."""
    names = []
    for device in itertools.count(CPU + 1):
        try:
            names.append(_native.device_name(device))
        except Error as error:
            why = str(error)
            break
    return names, why
