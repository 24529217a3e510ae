"""Batched solvers. The operation, the layouts and the right-hand sides are run-time arguments."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ..errors import GeneratorError
from ..model import ANY, AUTO, Axis, Kernel, ShippedFamily, Value
from ..targets import CPU_TARGETS, TARGETS, Target

MAX_SIZE = 64
MAX_UNROLLED = 8  # source and registers grow with the cube and the square of n
ROWS_PER_LANE = 2  # the most that a lane of a CUDA team holds in registers
TEAMS = (8, 16, 32)
WARP = 32
ELIMINATIONS = ("cholesky", "lu")
ROTATIONS = ("qr", "eigh", "svd")  # these have unrolled sizes alone
_SCALARS = {"f32": "float", "f64": "double"}
_ANY_SIZES = (1, 2, 9, 16, 17, 35, MAX_SIZE)  # around the tiles, the panels and the teams
_PADDED_SIZES = (12, 16, 24, 32, 48, MAX_SIZE)  # The any-size CUDA kernel pads n to one of these.

_GENERAL = "the scalar reference serves it, and on a GPU cuSOLVER"
_COMPLEX = (("c64", _GENERAL), ("c128", _GENERAL))

_LANES = Axis("lanes", (AUTO,), (AUTO,), (1, *TEAMS), prefix="l")


class Team(NamedTuple):
    """So many lanes of a warp solve a system of this size."""

    size: int
    lanes: int


class Solve(ShippedFamily):
    """Factors, solves and diagonalises batches of small matrices."""

    name = "solve"
    axes = (
        Axis("method", ELIMINATIONS, (*ELIMINATIONS, *ROTATIONS), shares_file=True),
        Axis("type", ("f32",), tuple(_SCALARS), shares_file=True, plan_only=_COMPLEX),
        Axis("n", (ANY,), (ANY,), range(1, MAX_SIZE + 1), prefix="n"),
    )
    schedules = MappingProxyType({**dict.fromkeys(CPU_TARGETS, ()), "cuda": (_LANES,)})

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        n, method = _size(kernel), kernel.problem["method"]
        if method in ROTATIONS and not 0 < n <= MAX_UNROLLED:
            raise GeneratorError(
                f"n is {kernel.problem['n']}, but for {method} it must be from 1 to {MAX_UNROLLED}"
            )
        if kernel.target != "cuda":
            return {}
        if method in ROTATIONS and kernel.schedule["lanes"] not in (AUTO, 1):
            raise GeneratorError(f"lanes is {kernel.schedule['lanes']}, but for {method} must be 1")
        fitting = _fitting_teams(n or MAX_SIZE)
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
        return {
            "n": _size(kernel),
            "unrolled": _is_unrolled(kernel),
            "headers": _headers,
            "teams": _teams,
            "rounds": rounds(_size(kernel)),
            "scalars": _SCALARS,
            "tuning": _tuning(TARGETS[kernel.target], _size(kernel)),
        }

    def stand_ins(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        return [{"n": n} for n in (11, 20, 40)]

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        """`group` systems share a vector or a warp."""
        if kernel.target == "cuda":
            group = WARP // int(kernel.schedule["lanes"])
        else:
            group = TARGETS[kernel.target].lanes(4 if kernel.problem["type"] == "f32" else 8)
        if kernel.problem["method"] == "qr":  # one block, two and a part, and more than a piece
            n = _size(kernel)
            return [{"n": n, "rows": rows, "group": group} for rows in (n, 19, 131)]
        if n := _size(kernel):
            return [{"n": n, "group": group}]
        if kernel.target != "cuda":
            return [{"n": n, "group": group} for n in _ANY_SIZES]
        return [{"n": n, "group": WARP // _fitting_teams(n)[0]} for n in (*_ANY_SIZES, 31)]


def rounds(n: int) -> list[list[tuple[int, int]]]:
    """Lists each pair of n lines once, as a tournament does, so that a round has no line twice."""
    seats = list(range(n + n % 2))
    found = []
    for _ in seats[1:]:
        pairs = [(seats[i], seats[-1 - i]) for i in range(len(seats) // 2)]
        found.append(sorted((min(pair), max(pair)) for pair in pairs if n not in pair))
        seats.insert(1, seats.pop())
    return [pairs for pairs in found if pairs]


def _fitting_teams(n: int) -> list[int]:
    return [lanes for lanes in TEAMS if n <= lanes * ROWS_PER_LANE]


def _teams(kernel: Kernel) -> list[Team]:
    """The first that has room for a problem serves it."""
    if n := _size(kernel):
        return [Team(n, int(kernel.schedule["lanes"]))]
    return [Team(size, _fitting_teams(size)[0]) for size in _PADDED_SIZES]


def _headers(kernels: Sequence[Kernel]) -> list[str]:
    """Lists the bodies that the kernels of one file need."""
    first = kernels[0]
    if first.target == "cuda":
        form = "cuda_{}.cuh"
        eliminating = [form.format("thread" if _is_unrolled(first) else "team_lu")]
    else:
        form = "cpu_{}.h"
        eliminating = ["cpu.h"] if _is_unrolled(first) else ["cpu.h", "cpu_tiled.h"]
    bodies = {"qr": [form.format("householder")]}
    bodies |= {name: [form.format("jacobi"), f"jacobi_{name}.h"] for name in ("eigh", "svd")}
    methods = (str(kernel.problem["method"]) for kernel in kernels)
    return sorted({header for method in methods for header in bodies.get(method, eliminating)})


def _is_unrolled(kernel: Kernel) -> bool:
    return 0 < _size(kernel) <= MAX_UNROLLED and kernel.schedule.get("lanes", 1) == 1


def _tuning(target: Target, n: int) -> dict[str, int]:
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
        # So many groups take their rotations together, and fit the first-level cache.
        "kJacobiGroups": 8 if n <= 4 else 4 if target.vector_bytes <= 32 else 2,
        # Past this n, one copy of a rotation serves all pairs.
        "kLargestUnrolledSweep": 3,
        # If the systems share their A, QR reflects the columns of so many groups with each block.
        "kSharingGroups": 128,
    }


def _size(kernel: Kernel) -> int:
    """The any-size kernel has 0."""
    return 0 if kernel.problem["n"] == ANY else int(kernel.problem["n"])


FAMILY = Solve()
