"""What the `kernstamp` command finds out, as data that JSON can hold."""

import fnmatch
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _native
from ._errors import Error
from ._libraries import CPU
from .codegen import ANY, Axis, Family, GeneratorError, Kernel
from .codegen.errors import quote, unknown
from .codegen.model import SOURCE_SUFFIX, Sizes, Value

Record = dict[str, Any]

# A run-time problem may be larger than any that can be specialised, and has a plan's defaults.
_PLANNERS: Mapping[str, tuple[Mapping[str, Value], Callable[..., tuple[str, str, str, str]]]] = {
    "embedding_bag": (
        {"table": "f32", "index": "i64"},
        lambda device, table, index, dim: _native.explain_embedding_bag(
            device, table, index, dim, Sizes()
        ),
    ),
    "fill": ({}, lambda device, bits: _native.explain_fill(device, bits // 8)),
    "solve": (
        {"method": "lu", "type": "f32"},
        lambda device, method, type, n: _native.explain_solve(device, method, type, n),
    ),
    "lwe": (
        {"words": "u64"},
        lambda device, words, base_log, levels: _native.explain_lwe(
            device, words, base_log, levels
        ),
    ),
    "msm": ({}, lambda device, curve: _native.explain_msm(device, curve)),
}


def built_kernels() -> list[Record]:
    """Those in this package."""
    return _records((n, family, t, dict(axes)) for n, family, t, axes in _native.kernels())


def kernels_of(kernels: Iterable[Kernel]) -> list[Record]:
    """Those of a manifest."""
    return _records((k.name, k.family.name, k.target, k.problem) for k in kernels)


def select(
    kernels: Sequence[Record], filters: Sequence[str], families: Mapping[str, Family]
) -> list[Record]:
    """Keeps those that pass every filter: key=value[,value...], or a glob for part of a name."""
    axes = [axis for family in families.values() for axis in family.axes]
    axes += [Axis("family", (), tuple(families)), Axis("target", (), tuple(SOURCE_SUFFIX))]
    kept = list(kernels)
    for text in filters:
        key, equals, values = text.partition("=")
        if not equals:
            kept = [k for k in kept if fnmatch.fnmatchcase(k["name"], f"*{text.lower()}*")]
            continue
        named = [axis for axis in axes if axis.name == key]
        if not named:
            raise unknown("key", key, dict.fromkeys(axis.name for axis in axes))
        wanted = [_parse_on_any(named, value) for value in values.split(",")]
        kept = [k for k in kept if {**k, **k["axes"]}.get(key) in wanted]
    return kept


def explain(family: Family, settings: Sequence[str], device: int) -> Record:
    """Plans the problem for real."""
    defaults, planner = _PLANNERS[family.name]
    axes = {axis.name: axis for axis in family.axes}
    problem = dict(defaults)
    for text in settings:
        key, equals, value = text.partition("=")
        if not equals:
            raise GeneratorError(f"{quote(text)} must be key=value; the keys are {', '.join(axes)}")
        if key not in axes:
            raise unknown("key", key, axes)
        axis = axes[key]
        if ANY in axis.words and axis.numbers:
            axis = Axis(key, (), numbers=range(axis.numbers[0], 2**31))
        word = value.strip().lower()
        problem[key] = word if word in dict(axis.plan_only) else axis.parse(value)
    if missing := [key for key in axes if key not in problem]:
        raise GeneratorError(f"{family.name} needs {' and '.join(f'{key}=' for key in missing)}")
    planned = zip(("kernel", "target", "choice", "reason"), planner(device, **problem), strict=True)
    in_order = {key: problem[key] for key in axes}
    name = _native.device_name(device)
    return {"family": family.name, "problem": in_order, "device": name, **dict(planned)}


def info() -> Record:
    """This package and this machine."""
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
    """For each target that runs here, what a manifest's `device` calls the processor."""
    found = dict.fromkeys(("scalar", _native.cpu()[0]), _native.device_model(CPU))
    return {**found, "cuda": _native.device_model(0)} if _gpus()[0] else found


def cmake_dir() -> str | None:
    """The value for kernstamp_DIR."""
    folder = Path(__file__).parent / "lib" / "cmake" / "kernstamp"
    return str(folder) if folder.is_dir() else None


def needed_cmake_dir() -> str:
    """The same, or Error."""
    if (folder := cmake_dir()) is None:
        raise Error("this package has no CMake files; build it with KERNSTAMP_INSTALL=ON")
    return folder


def describe(family: Family) -> Record:
    """A family's part of the manifest."""
    return {
        "name": family.name,
        "summary": (vars(type(family)).get("__doc__") or "").strip().partition("\n")[0],
        "targets": list(family.schedules),
        "axes": [_axis(axis) for axis in family.axes],
        "schedules": {t: [_axis(axis) for axis in axes] for t, axes in family.schedules.items()},
    }


def _axis(axis: Axis) -> Record:
    numbers: object = axis.numbers
    if isinstance(numbers, range):
        numbers = {"from": numbers[0], "to": numbers[-1], "step": numbers.step} if numbers else []
    return {
        "name": axis.name,
        "values": axis.allowed(),
        "words": list(axis.words),
        "numbers": numbers,
        "default": list(axis.default),
    }


def _records(kernels: Iterable[tuple[str, str, str, Mapping[str, Value]]]) -> list[Record]:
    runs = models()
    return [
        {
            "name": name,
            "family": family,
            "target": target,
            "axes": {key: int(v) if str(v).isdigit() else v for key, v in axes.items()},
            "runs_here": target in runs,
        }
        for name, family, target, axes in kernels
    ]


def _parse_on_any(axes: Sequence[Axis], text: str) -> Value:
    """Families may share an axis's name, and differ in its values."""
    for axis in axes[1:]:
        try:
            return axis.parse(text)
        except GeneratorError:
            continue
    return axes[0].parse(text)


def _gpus() -> tuple[list[str], str]:
    """Their names, and why there are no more."""
    names = []
    for device in itertools.count(CPU + 1):
        try:
            names.append(_native.device_name(device))
        except Error as error:
            why = str(error)
            break
    return names, why
