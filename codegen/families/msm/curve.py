"""Reads a curve y^2 = x^3 + b from a manifest, and checks it."""

import functools
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from ... import contract
from ...errors import GeneratorError, quote, unknown
from ...model import ANY
from ...targets import TARGETS
from . import maths
from .field import Field

P_BITS = range(128, 385)
R_BITS = range(64, 257)
_KEYS = ("name", "p", "r", "b", "generator")
_NUMBER = re.compile(r"0x[0-9a-f]{1,200}|[0-9]{1,200}", re.IGNORECASE | re.ASCII)
_FLAG_BITS = 3  # of the compressed form


@dataclass(frozen=True)
class Curve:
    """`generator` spans a subgroup of prime order r, over the integers modulo p."""

    name: str
    p: int
    r: int
    b: int
    generator: tuple[int, int]

    @property
    def has_cofactor(self) -> bool:
        """Points can lie outside the subgroup only if Hasse's bound leaves room for them."""
        return 2 * self.r <= self.p + 1 + math.isqrt(4 * self.p)

    @property
    def compressible(self) -> bool:
        """The encoding `compressed` needs room for its flags above x."""
        return Field(self.p).holds(1 << _FLAG_BITS)

    @property
    def root_of_unity(self) -> int:
        """Square roots need this element, whose order is the largest power of two in p - 1."""
        p = self.p
        non_square = next(z for z in itertools.count(2) if pow(z, p // 2, p) != 1)
        return pow(non_square, (p - 1) // ((p - 1) & (1 - p)), p)


def _bls12(name: str, z: int, b: int, generator: tuple[int, int]) -> Curve:
    r = z**4 - z**2 + 1
    return Curve(name, (z - 1) ** 2 * r // 3 + z, r, b, generator)


def _barreto_naehrig(name: str, z: int, b: int, generator: tuple[int, int]) -> Curve:
    r = 36 * z**4 + 36 * z**3 + 18 * z**2 + 6 * z + 1
    return Curve(name, r + 6 * z**2, r, b, generator)


_BLS12_381_GENERATOR = (
    0x17F1D3A73197D7942695638C4FA9AC0FC3688C4F9774B905A14E3A3F171BAC586C55E83FF97A1AEFFB3AF00ADB22C6BB,
    0x08B3F481E3AAA0F1A09E30ED741D8AE4FCF5E095D5D00AF600DB18CB2C04B3EDD03CC744A2888AE40CAA232946C5E7E1,
)
NAMED = {
    curve.name: curve
    for curve in (
        _barreto_naehrig("bn254", 4965661367192848881, 3, (1, 2)),
        _bls12("bls12_381", -0xD201000000010000, 4, _BLS12_381_GENERATOR),
    )
}


def from_table(table: Mapping[str, object]) -> Curve:
    """Raises GeneratorError unless the constants make a curve that kernels can serve."""
    for key in table:
        if key not in _KEYS:
            raise unknown("curve key", key, _KEYS)
    if missing := [key for key in _KEYS if key not in table]:
        raise GeneratorError(f"the curve lacks {' and '.join(missing)}")
    name = contract.name("the curve's name", table["name"])
    if name in (ANY, *TARGETS):
        raise GeneratorError(f"a curve cannot be named '{name}'")
    try:
        generator = table["generator"]
        if not isinstance(generator, list) or len(generator) != 2:
            raise GeneratorError("generator must be a list of two numbers: [x, y]")
        x, y = (_number("a coordinate of generator", given) for given in generator)
        p, r, b = (_number(key, table[key]) for key in ("p", "r", "b"))
        curve = Curve(name, p, r, b, (x, y))
        if NAMED.get(name, curve) != curve:
            raise GeneratorError("that is the name of a shipped curve, whose constants differ")
        check(curve)
    except GeneratorError as error:
        raise GeneratorError(f"curve {name}: {error}") from None
    return curve


@functools.cache
def check(curve: Curve) -> None:
    """Raises GeneratorError with the first rule that the constants break."""
    p, r, (x, y) = curve.p, curve.r, curve.generator
    for key, value, bits in (("p", p, P_BITS), ("r", r, R_BITS)):
        if value.bit_length() not in bits:
            raise GeneratorError(
                f"{key} has {value.bit_length()} bits, but must have {bits[0]} to {bits[-1]}"
            )
        if not maths.is_prime(value):
            raise GeneratorError(f"{key} is not prime")
    if r * r <= 16 * p:
        raise GeneratorError("r must exceed 4 sqrt(p), so that only one subgroup has that order")
    if not 0 < curve.b < p:
        raise GeneratorError("b must be from 1 to p - 1")
    if max(x, y) >= p:
        raise GeneratorError("the generator's coordinates must be below p")
    if (y * y - x**3 - curve.b) % p:
        raise GeneratorError("the generator is not on y^2 = x^3 + b")
    if maths.multiply(r, curve.generator, p) is not None:
        raise GeneratorError("the generator's order is not r")


def _number(what: str, given: object) -> int:
    if isinstance(given, str) and _NUMBER.fullmatch(given):
        return int(given, 16 if "x" in given.lower() else 10)
    if type(given) is int and given >= 0:
        return given
    raise GeneratorError(
        f'{what} is {quote(given)}, but must be a whole number from 0 up, such as 7 or "0x1f"'
    )
