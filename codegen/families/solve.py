"""Batched solvers. The operation, the layouts and the right-hand sides are run-time arguments."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ..errors import GeneratorError
from ..model import ANY, AUTO, Axis, Kernel, ShippedFamily, Value
from ..targets import CPU_TARGETS, TARGETS, Target

MAX_SIZE = 64
MAX_UNROLLED = 8  # source and registers grow with the cube and the square of n
ROWS_PER_LANE = 2  # the most that a lane of a CUDA team holds in registers
TEAMS = (8, 16, 32)
WARP = 32
_SCALARS = {"f32": "float", "f64": "double"}
_ANY_SIZES = (1, 2, 9, 16, 17, 35, MAX_SIZE)  # around the tiles, the panels and the teams

_GENERAL = "the scalar reference serves it, and on a GPU cuSOLVER"
_QR = (("qr", _GENERAL),)
_COMPLEX = (("c64", _GENERAL), ("c128", _GENERAL))

_LANES = Axis("lanes", (AUTO,), (AUTO,), (1, *TEAMS), prefix="l")


class Solve(ShippedFamily):
    """Factors and solves batches of small linear systems."""

    name = "solve"
    axes = (
        Axis("method", ("cholesky", "lu"), ("cholesky", "lu"), shares_file=True, plan_only=_QR),
        Axis("type", ("f32",), tuple(_SCALARS), shares_file=True, plan_only=_COMPLEX),
        Axis("n", (ANY,), (ANY,), range(1, MAX_SIZE + 1), prefix="n"),
    )
    schedules = MappingProxyType({**dict.fromkeys(CPU_TARGETS, ()), "cuda": (_LANES,)})

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        if kernel.target != "cuda":
            return {}
        n = _size(kernel)
        fitting = [lanes for lanes in TEAMS if (n or MAX_SIZE) <= lanes * ROWS_PER_LANE]
        if 0 < n <= MAX_UNROLLED:
            fitting.insert(0, 1)
        lanes = fitting[0] if kernel.schedule["lanes"] == AUTO else kernel.schedule["lanes"]
        if lanes not in fitting:
            raise GeneratorError(
                f"lanes is {lanes}, but a system of n = {kernel.problem['n']} needs at least "
                f"{fitting[0]}"
            )
        return {"lanes": lanes}

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        n = _size(kernel)
        lanes = kernel.schedule.get("lanes", 1)
        unrolled = 0 < n <= MAX_UNROLLED and lanes == 1
        return {
            "n": n,
            "lanes": lanes,
            "unrolled": unrolled,
            "scalars": _SCALARS,
            "tuning": _tuning(TARGETS[kernel.target]),
        }

    def stand_ins(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        return [{"n": n} for n in (11, 20, 40)]

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """`group` systems share a vector or a warp."""
        if kernel.target == "cuda":
            group = WARP // int(kernel.schedule["lanes"])
        else:
            group = TARGETS[kernel.target].lanes(4 if kernel.problem["type"] == "f32" else 8)
        if n := _size(kernel):
            return [{"n": n, "group": group}]
        # The any-size CUDA kernel gives small systems the smallest team.
        small = WARP // TEAMS[0] if kernel.target == "cuda" else group
        return [
            {"n": n, "group": small if n <= TEAMS[0] * ROWS_PER_LANE else group} for n in _ANY_SIZES
        ]


def _tuning(target: Target) -> dict[str, int]:
    """These become constants of each CPU kernel."""
    return {
        # Small systems are prefetched from this far ahead.
        "kLeadBytes": 4096,
        # Up to this n, the solve of one dense column gets a copy with its strides as constants.
        "kLargestPlain": 3,
        # A group of this n takes at most 35 KB of the stack.
        "kLargestOnStack": 32 if target.vector_bytes <= 32 else 20,
        # A tile has four columns, and takes half of the registers.
        "kTileRows": 4 if target.registers >= 32 else 2,
    }


def _size(kernel: Kernel) -> int:
    """The any-size kernel has 0."""
    return 0 if kernel.problem["n"] == ANY else int(kernel.problem["n"])


FAMILY = Solve()
