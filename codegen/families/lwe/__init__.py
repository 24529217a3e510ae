"""LWE keyswitches. Dimensions, index arrays and the kind of input are run-time arguments."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ...model import ANY, AUTO, Axis, Kernel, ShippedFamily, Value
from . import cpu, cuda
from .decomposition import WORD_BITS, decomposition

_BITS = range(64)
_DEFAULTS = {**cpu.DEFAULTS, "cuda": cuda.DEFAULTS}


def _schedule(name: str, numbers: Sequence[int], *tries: int) -> Axis:
    return Axis(name, (AUTO,), (AUTO,), numbers, prefix=name[0], tries=tries)


class Lwe(ShippedFamily):
    """Expands, keyswitches and re-randomises LWE ciphertexts."""

    name = "lwe"
    # Kernels of one schedule share a file, and in it their matrix products.
    axes = (
        Axis("words", ("u64",), tuple(WORD_BITS), shares_file=True),
        Axis("base_log", (ANY,), (ANY,), _BITS, prefix="b", shares_file=True),
        Axis("levels", (ANY,), (ANY,), _BITS, prefix="l", shares_file=True),
    )
    schedules = MappingProxyType(
        {
            "avx2": (
                _schedule("tile", range(1, 7), 3, 4, 6),
                _schedule("few", range(1, 17), 1, 4, 16),
            ),
            "avx512": (
                _schedule("tile", range(1, 15), 4, 8, 12),
                _schedule("few", range(1, 17), 1, 4, 16),
            ),
            "cuda": (_schedule("tile", (64, 128)), _schedule("few", range(1025), 0, 16, 64, 256)),
        }
    )
    # The first processors with AVX-512 lack VNNI, and get the AVX2 kernels.
    target_features = MappingProxyType({"avx512": ("avx512vnni",)})

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        decomposition(kernel)
        defaults = _DEFAULTS[kernel.target]
        return {
            key: defaults[key] if value == AUTO else value for key, value in kernel.schedule.items()
        }

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        tile = int(kernel.schedule["tile"])
        own = (
            cuda.constants(tile) if kernel.target == "cuda" else cpu.constants(kernel.target, tile)
        )
        return {**own, "schedule": kernel.schedule, "decomposition": decomposition}

    def stand_ins(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """One axis may be fixed, and the two together must fit in a word."""
        given = [int(value) for value in list(kernel.problem.values())[1:] if value != ANY]
        most = max(1, 31 // max([4, *given]))
        return [{"base_log": n, "levels": n} for n in (min(most, 3), min(most, 5))]

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """The batch sizes at which the kernel changes its course."""
        return [{key: int(value) for key, value in kernel.schedule.items()}]


FAMILY = Lwe()
