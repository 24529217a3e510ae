"""Multi-scalar multiplication. Only the curve's arithmetic is generated."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ...model import Axis, Kernel, Named, ShippedFamily, Value
from . import adx, ifma, maths, ptx
from .curve import NAMED, Curve, check, from_table
from .field import Field, words

# A wider window costs the tester a walk over its empty buckets, and runs no other code.
_TESTED_WINDOWS = {"narrowest": 2, "widest": 16}
_TESTED_GPU_TERMS = 1 << 18
# Blocks of 128 threads on a multiprocessor, by limbs: the most whose registers hold an addition.
_RESIDENT_BLOCKS = {4: 4, 6: 3}


class CurveAxis(Axis):
    """The name of a shipped curve, or a table of constants."""

    def parse(self, given: object) -> Value:
        curve = from_table(given) if isinstance(given, dict) else NAMED[str(super().parse(given))]
        return Named(curve.name, curve)

    def spelling(self, value: Value) -> str | None:
        if not isinstance(value, Named) or value in NAMED:
            return None
        curve = value.record
        p, r, b, x, y = (f'"{n:#x}"' for n in (curve.p, curve.r, curve.b, *curve.generator))
        return f'{{ name = "{value}", p = {p}, r = {r}, b = {b}, generator = [{x}, {y}] }}'

    def allowed(self) -> str:
        return f"{', '.join(map(repr, self.words))} or a table of name, p, r, b and generator"


def curve_constants(curve: Curve) -> dict[str, object]:
    """All that the templates print."""
    check(curve)
    field = Field(curve.p)
    u, v, beta = maths.subgroup_test(curve.p, curve.r, curve.generator)
    return {
        "curve": curve,
        "fp": field,
        "fr": Field(curve.r),
        "elements": {
            "b": field.montgomery(curve.b),
            "root_exponent": (curve.p + 1) // 4,
            "test_u": u,
            "test_v": v,
            "test_beta": field.montgomery(beta),
        },
        "resident_blocks": _RESIDENT_BLOCKS[field.limbs],
        "words": words,
        "adx_product": adx.product,
        "in_ifma_limbs": ifma.in_limbs,
        "ptx_routines": ptx.routines,
    }


class Msm(ShippedFamily):
    """Sums multiples of points on a curve y^2 = x^3 + b."""

    name = "msm"
    axes = (CurveAxis("curve", tuple(map(Named, NAMED, NAMED.values())), tuple(NAMED)),)
    schedules = MappingProxyType({"scalar": (), "avx2": (), "avx512": (), "cuda": ()})
    # The first processors with AVX2 lack MULX and ADX, and the first with AVX-512 lack IFMA.
    target_features = MappingProxyType(
        {"avx2": ("bmi2", "adx"), "avx512": ("avx512ifma", "bmi2", "adx")}
    )
    has_reference = False

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        name = kernel.problem["curve"]
        return curve_constants(name.record if isinstance(name, Named) else NAMED[str(name)])

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """These are the widths of the windows to try, and the terms of a GPU's long sum."""
        return [_TESTED_WINDOWS | {"terms": _TESTED_GPU_TERMS}]


FAMILY = Msm()
