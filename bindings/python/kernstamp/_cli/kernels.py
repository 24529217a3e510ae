"""Lists, explains and describes kernels and families, as data that JSON can hold."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import _machine, _native, _solve
from .._family import native_family
from ..codegen import ANY, Axis, Family, GeneratorError, Kernel
from ..codegen.errors import quote, unknown
from ..codegen.families import shipped as shipped_families
from ..codegen.model import Value
from ..codegen.targets import TARGETS

Record = dict[str, Any]

_PLAN_DEFAULTS: Mapping[str, Mapping[str, Value]] = {
    "embedding_bag": {"table": "f32", "index": "i64"},
    "solve": {"method": "lu", "type": "f32"},
    "lwe": {"words": "u64"},
}


def built_kernels() -> list[Record]:
    return _records(
        (name, family, target, dict(axes), runs_on_cpu or TARGETS[target].kind == "gpu")
        for name, family, target, axes, runs_on_cpu in _native.kernels()
    )


def kernels_of(kernels: Iterable[Kernel]) -> list[Record]:
    here = set(_machine.features())
    return _records(
        (k.name, k.family.name, k.target, k.problem, here.issuperset(k.features)) for k in kernels
    )


def select(
    kernels: Sequence[Record], filters: Sequence[str], families: Mapping[str, Family]
) -> list[Record]:
    """Keeps those that pass every filter: key=value[,value...], or a glob for part of a name."""
    axes = [axis for family in families.values() for axis in _axes_of(family, kernels)]
    axes += [Axis("family", (), tuple(families)), Axis("target", (), tuple(TARGETS))]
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


def explain(name: str, settings: Sequence[str], device: int) -> Record:
    """Plans the problem for real."""
    shipped = shipped_families()
    if name in shipped:
        axes = {axis.name: axis for axis in _axes_of(shipped[name])}
        problem = dict(_PLAN_DEFAULTS.get(name, {}))
        native = _solve.NATIVE if name == "solve" else None
    elif name in _native.loaded_families():
        native = native_family(name)
        numbers = range(2**64)
        axes = {
            key: Axis(key, (), tuple(words), () if words else numbers)
            for key, words, _ in native.axes
        }
        problem = {key: default for key, _, default in native.axes if default is not None}
    else:
        error = unknown("family", name, {**shipped, **_native.loaded_families()})
        raise GeneratorError(f"{error}. A family of your own needs --pack")
    for text in settings:
        key, equals, value = text.partition("=")
        if not equals:
            raise GeneratorError(f"{quote(text)} must be key=value; the keys are {', '.join(axes)}")
        if key not in axes:
            raise unknown("key", key, axes)
        axis = axes[key]
        if ANY in axis.words and axis.numbers:  # A plan may be larger than any specialisation.
            axis = Axis(key, (), numbers=range(axis.numbers[0], 2**31))
        word = value.strip().lower()
        problem[key] = word if word in dict(axis.plan_only) else axis.parse(value)
    if missing := [key for key in axes if key not in problem]:
        raise GeneratorError(f"{name} needs {' and '.join(f'{key}=' for key in missing)}")
    if native is not None:
        found = native.explain(device, problem)
    else:
        found = getattr(_native, f"explain_{name}")(device, **problem)
    planned = dict(zip(("kernel", "target", "choice", "reason"), found, strict=True))
    in_order = {key: problem[key] for key in axes}
    return {"family": name, "problem": in_order, "device": _native.device_name(device), **planned}


def describe(family: Family) -> Record:
    """Describes a family's part of the manifest."""
    return {
        "name": family.name,
        "summary": (vars(type(family)).get("__doc__") or "").strip().partition("\n")[0],
        "targets": list(family.schedules),
        "axes": [_axis(axis) for axis in family.axes],
        "schedules": {t: [_axis(axis) for axis in axes] for t, axes in family.schedules.items()},
    }


def _axes_of(family: Family, kernels: Iterable[Record] = ()) -> list[Axis]:
    """A table may also have a format that a loaded pack or one of the kernels declares."""
    if family.name != "embedding_bag":
        return list(family.axes)
    bags = (k["axes"] for k in kernels if k["family"] == family.name)
    named = [axes["table"] for axes in bags if "table" in axes]  # A group's kernel has none.
    axes = {axis.name: axis for axis in family.axes}
    table = axes["table"]
    words = dict.fromkeys([*table.words, *_native.formats(), *named])
    own = tuple(word for word in words if word not in dict(table.plan_only))
    return list({**axes, "table": replace(table, words=own)}.values())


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


def _records(kernels: Iterable[tuple[str, str, str, Mapping[str, Value], bool]]) -> list[Record]:
    """The last of each tuple says that no feature which the kernel needs is lacking."""
    runs = _machine.models()
    return [
        {
            "name": name,
            "family": family,
            "target": target,
            "axes": {key: int(v) if str(v).isdigit() else v for key, v in axes.items()},
            "runs_here": target in runs and has_features,
        }
        for name, family, target, axes, has_features in kernels
    ]


def _parse_on_any(axes: Sequence[Axis], text: str) -> Value:
    """Families may share an axis's name, and differ in its values."""
    for axis in axes[1:]:
        try:
            return axis.parse(text)
        except GeneratorError:
            continue
    return axes[0].parse(text)
