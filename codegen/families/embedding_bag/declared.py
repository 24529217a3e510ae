"""Reads a table format from a manifest, and refuses one that cannot work."""

import functools
import json
import struct
from collections.abc import Mapping
from dataclasses import fields

from ... import contract
from ...entries import check_keys
from ...errors import GeneratorError, quote
from ...model import ANY, Axis, Named, Value
from ...targets import TARGETS
from .formats import FORMATS, REAL_BYTES, Format

_SMALL_FLOATS = {"e4m3": 8, "e5m2": 8, "e2m1": 4}
_CODE = Axis("code", (), ("unsigned", "signed", *_SMALL_FLOATS))
_AXES = (
    Axis("bits", (), (), (2, 4, 8)),
    Axis("scale", (), tuple(REAL_BYTES)),
    Axis("bias", (), ("f32", "f16", "bf16")),
    Axis("place", (), ("before", "after")),
    Axis("block", (), (), (32, 64, 128)),
    Axis("order", (), ("adjacent", "halves")),
    Axis("zero", (), (), range(256)),
    Axis("rounding", (), ("nearest", "ggml")),
)
_REQUIRED = ("name", "bits", "code", "scale")
_RESERVED = (ANY, "unknown", "index", "reach", *TARGETS)  # Kernels and their tests use these words.
_LEAST_BLOCK_BYTES = 16  # The widest vector takes this many codes at a time.
# Within these, a scale times a value overflows no sooner than the row itself would.
_LISTED_SIZES = (2.0**-16, 2.0**16)


class TableAxis(Axis):
    """The name of a shipped format, or a record."""

    def parse(self, given: object) -> Value:
        if isinstance(given, dict):
            form = from_table(given)
            return Named(form.name, form)
        return super().parse(given)

    def spelling(self, value: Value) -> str | None:
        return declaration_of(value.record) if isinstance(value, Named) else None


@functools.cache
def declaration_of(form: Format) -> str:
    """Spells a record as TOML, without defaults. Table files store this, so it cannot change."""
    given = ((each.name, getattr(form, each.name), each.default) for each in fields(form))
    listed = (f"{key} = {json.dumps(value)}" for key, value, default in given if value != default)
    return f"{{ {', '.join(listed)} }}"


def from_table(table: Mapping[str, object]) -> Format:
    """Raises GeneratorError with the first rule that the record breaks."""
    check_keys(table, [*_REQUIRED, *(axis.name for axis in _AXES[2:])], "format key")
    if missing := [key for key in _REQUIRED if key not in table]:
        raise GeneratorError(f"the format lacks {' and '.join(missing)}")
    name = contract.name("the format's name", table["name"])
    if name in FORMATS:
        raise GeneratorError(f"format {name}: that is the name of a shipped one")
    if name in _RESERVED:
        raise GeneratorError(f"a format cannot be named '{name}'")
    try:
        own = {axis.name: axis.parse(table[axis.name]) for axis in _AXES if axis.name in table}
        form = Format(name, code=_code(table["code"]), **own)  # type: ignore[arg-type]
        _check_codes(form)
        _check_blocks(form)
        _check_scale(form)
    except GeneratorError as error:
        raise GeneratorError(f"format {name}: {error}") from None
    return form


def _code(given: object) -> str | tuple[float, ...]:
    if not isinstance(given, list):
        return str(_CODE.parse(given))
    least, most = _LISTED_SIZES
    for value in given:
        if type(value) not in (int, float) or not (value == 0 or least <= abs(value) <= most):
            raise GeneratorError(
                f"code lists {quote(value)}, but a value must be 0, or from 2^-16 to 2^16 in size"
            )
    return tuple(struct.unpack("f", struct.pack("f", value))[0] + 0.0 for value in given)


def _check_codes(form: Format) -> None:
    if isinstance(form.code, tuple):
        if form.bits > 4:
            raise GeneratorError("a list of values is for codes of 2 or 4 bits")
        if len(form.code) != 1 << form.bits:
            raise GeneratorError(
                f"code lists {len(form.code)} values, but {form.bits} bits need {1 << form.bits}"
            )
        if len(set(form.code)) == 1:
            raise GeneratorError("code must list at least two different values")
    elif (bits := _SMALL_FLOATS.get(form.code, form.bits)) != form.bits:
        raise GeneratorError(f"{form.code} has {bits} bits, but bits is {form.bits}")
    if form.zero and form.code != "unsigned":
        raise GeneratorError("zero is for unsigned codes alone")
    if form.zero >> form.bits:
        raise GeneratorError(f"zero is {form.zero}, which is no code of {form.bits} bits")


def _check_blocks(form: Format) -> None:
    if form.block and form.code_bytes(form.block) < _LEAST_BLOCK_BYTES:
        raise GeneratorError(
            f"a block's codes must take at least {_LEAST_BLOCK_BYTES} bytes, so at {form.bits} "
            f"bits it needs {_LEAST_BLOCK_BYTES * 8 // form.bits} columns"
        )
    if form.order == "halves" and not (form.block and form.bits == 4):
        raise GeneratorError("order 'halves' needs a block, and codes of 4 bits")


def _check_scale(form: Format) -> None:
    values = form.values
    if not form.bias and values and not min(values) < 0 < max(values):
        raise GeneratorError("with no bias, the codes need values both below and above 0")
    if form.scale == "e8m0" and form.bias:
        raise GeneratorError("an e8m0 scale takes no bias")
    if form.scale == "e8m0" and values and values[0] != 0:
        raise GeneratorError("an e8m0 scale is never 0, so code 0 must be worth 0")
