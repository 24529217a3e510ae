"""Derives a field's constants for AVX-512 IFMA, which multiplies limbs of 52 bits."""

from dataclasses import dataclass

from .field import WORD_BITS, Field, words

LIMB_BITS = 52


@dataclass(frozen=True)
class Narrow:
    """Products in these limbs are divided by W, where those of the field are divided by R."""

    modulus: list[int]
    one: list[int]  # in the field's Montgomery form
    inverse_scale: int  # The field's inverse is R^2 / x. Multiplying it by this gives W^2 / x.


def in_limbs(field: Field) -> Narrow:
    count = WORD_BITS * field.limbs // LIMB_BITS + 1
    excess = (1 << LIMB_BITS * count) // field.radix
    return Narrow(
        words(field.modulus, count, LIMB_BITS),
        words(field.montgomery(1), count, LIMB_BITS),
        field.montgomery(excess**2),
    )
