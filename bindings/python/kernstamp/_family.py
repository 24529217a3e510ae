"""Calls a family through the general binding, which reads what the family declares."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _native
from ._arrays.libraries import CPU
from ._arrays.place import MAP, ArraySpec, Operand, Place, is_list
from ._errors import Error, integer, shown
from .codegen import families


class Family:
    """Has a method for each operation. A family with one operation may be called itself."""

    __module__ = "kernstamp"

    def __init__(self, name: str, native: _native.Family) -> None:
        self._name, self._native = name, native
        self._operations = [name for name, _ in native.operations]
        for number, (operation, arguments) in enumerate(native.operations):
            setattr(self, operation, _method(native, number, arguments))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if len(self._operations) > 1:
            raise Error(f"{self._name} has several operations: call one of {self._listed()}")
        return self._native.call(0, *arguments, **keywords)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        known = "" if name.startswith("_") else f"; it has {self._listed()}"
        raise AttributeError(f"the family has no operation {name!r}{known}")

    def __repr__(self) -> str:
        return f"<kernstamp family {self._name}: {self._listed()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return family, (self._name,)

    def explain(self, device: int | None = None, /, **axes: Any) -> dict[str, str]:
        """Says which kernel these axes get and why, on the CPU or on the GPU of that number."""
        number = CPU if device is None else integer("device", device, 0, 2**31 - 1)
        found = self._native.explain(number, axes)
        return dict(zip(("kernel", "target", "choice", "reason"), found, strict=True))

    def _listed(self) -> str:
        return ", ".join(self._operations)


def family(name: str) -> Family:
    """Returns a family of your own, from the packs that `load_pack` has loaded."""
    return Family(name, native_family(name))


def native_family(name: str) -> _native.Family:
    loaded = _native.loaded_families()
    if isinstance(name, str) and isinstance(found := loaded.get(name), _native.Family):
        return found
    if isinstance(name, str) and name in families.shipped():
        raise Error(f"name: {name!r} is one of kernstamp's own, and has functions of its own")
    if isinstance(name, str) and name in loaded:
        raise Error(f"name: {name!r} declares no operations in family.py, so only C++ can call it")
    known = ", ".join(name for name, each in loaded.items() if each is not None)
    hint = f"they have {known}" if known else "`kernstamp pack --family-dir` builds one"
    raise Error(f"name: no loaded pack has the family {shown(name)}; {hint}", "not_found")


def _method(native: _native.Family, number: int, arguments: Sequence[Any]) -> Callable[..., Any]:
    operation = functools.partial(native.call, number)  # A call then runs no Python.
    lines = [
        f"{argument}: {role}, {element}" + (f" [{', '.join(shape)}]" if shape else "")
        for argument, role, element, shape in arguments
    ]
    keywords = [*(axis for axis, _, _ in native.axes), "kernel", "wait"]
    operation.__doc__ = "\n".join([*lines, f"keywords: {', '.join(keywords)}"])
    return operation


# The extension calls the rest, for arrays that it cannot take or make by itself.


def take_input(
    native: _native.Family, place: Place, name: str, value: object, dtypes: list[str], ndim: int
) -> _native.Array:
    """No real number changes its precision unasked, and an integer is converted only if it fits."""
    given = place.inspect(name, value)
    array = given.array
    fits = array.dtype in dtypes and len(array.shape) == ndim and given.is_native()
    if fits and not is_list(value) and native.reads(array):
        return array
    taken = {}
    if len(dtypes) == 1 and "int" in dtypes[0]:
        if not place.on_gpu or is_list(value) or dtypes == ["int32"]:
            taken = dict.fromkeys(MAP.dtypes, dtypes[0])
    elif is_list(value):  # Python's numbers have no precision of their own.
        widest = "float64" if "float64" in dtypes else dtypes[0]
        taken = dict.fromkeys(("int64", "float64"), widest) if widest != "bfloat16" else {}
        taken |= {"complex128": "complex64"} if "complex64" in dtypes else {}
    taken |= {each: each for each in dtypes}
    return place.convert(given, ArraySpec(" or ".join(dtypes), taken, ndim))


def take_output(
    _: _native.Family, place: Place, name: str, value: object, dtypes: list[str], ndim: int
) -> _native.Array:
    given = place.output(name, value)
    if given.array.dtype not in dtypes or len(given.array.shape) != ndim:
        raise Error(
            f"{name}: it is {given.described()}, but must be {ndim}-D {' or '.join(dtypes)}"
        )
    if not given.is_plain():
        raise Error(f"{name}: it is written, so it must be contiguous, aligned and in native order")
    return given.array


def wrap(place: Place, made: Operand) -> Any:
    """NumPy holds the bits of bfloat16 in uint16, which torch must be told."""
    if isinstance(made.source, np.ndarray):
        return place.from_host(made.source, made.array.dtype == "bfloat16")
    return place.wrap(made)
