"""The targets. C++'s enumeration and table, CMake's lists and the flags are printed from these.

A new CPU target needs a record here, templates/simd/<name>.h, and detect_<name> in
runtime/core/cpu.cc.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    """An instruction set that kernels are compiled for."""

    name: str
    kind: Literal["cpu", "gpu"]
    rank: int  # The higher wins among CPU kernels that fit equally, and scalar code has 0.
    vector_bytes: int  # A target with no vectors has 0.
    registers: int
    architecture: str = ""  # It is built if the compiler defines __<architecture>__.
    flags: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # Every kernel needs these.
    extra_features: tuple[str, ...] = ()  # A kernel may ask for these too.
    permute_bits: int = 0  # One permute turns a code of up to this many bits into a float.

    @property
    def suffix(self) -> str:
        """Source files end with this."""
        return "cu" if self.kind == "gpu" else "cc"

    @property
    def is_vector_cpu(self) -> bool:
        """Only such a target's header has all of the vector layer."""
        return self.kind == "cpu" and self.rank > 0

    @property
    def vector_header(self) -> str:
        """A CPU template includes this before anything else."""
        return f"templates/simd/{self.name}.h"

    def lanes(self, element_bytes: int) -> int:
        """Counts the elements in one of a CPU's vectors."""
        return max(1, self.vector_bytes // element_bytes)


# Programs store the position of each, so a new one goes at the end.
_RECORDS = (
    Target("scalar", "cpu", rank=0, vector_bytes=0, registers=16),
    Target(
        "avx2",
        "cpu",
        rank=1,
        vector_bytes=32,
        registers=16,
        architecture="x86_64",
        flags=("-mavx2", "-mfma", "-mf16c"),
        features=("avx2", "avx", "fma", "f16c"),
        extra_features=("bmi2", "adx"),
    ),
    Target("cuda", "gpu", rank=0, vector_bytes=16, registers=255),
    Target(
        "avx512",
        "cpu",
        rank=2,
        vector_bytes=64,
        registers=32,
        architecture="x86_64",
        flags=("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"),
        features=("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx2", "avx", "fma", "f16c"),
        extra_features=("avx512vbmi", "avx512ifma", "avx512vnni", "bmi2", "adx"),
        permute_bits=4,
    ),
    Target(
        "neon",
        "cpu",
        rank=1,
        vector_bytes=16,
        registers=32,
        architecture="aarch64",
        features=("neon",),
    ),
)

TARGETS = {target.name: target for target in _RECORDS}
CPU_TARGETS = tuple(target.name for target in _RECORDS if target.kind == "cpu")
VECTOR_TARGETS = tuple(target.name for target in _RECORDS if target.is_vector_cpu)
FEATURES = tuple(dict.fromkeys(f for t in _RECORDS for f in (*t.features, *t.extra_features)))


def narrower(name: str) -> list[str]:
    """Lists the other vector targets that run wherever this one does, the widest first."""
    wide = TARGETS[name]
    found = [t for t in _RECORDS if t.is_vector_cpu and set(t.features) < set(wide.features)]
    return [target.name for target in sorted(found, key=lambda target: -target.rank)]
