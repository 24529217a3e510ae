"""Says how an exported tree is built. The Makefile and sources.json are both printed from this."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..model import Pack
from ..targets import TARGETS
from . import lists

VERSION = 1
LEVEL = "-O3"
ARCHITECTURES = tuple(dict.fromkeys(t.architecture for t in TARGETS.values() if t.architecture))
OTHER_CPU = "other_cpu"
_BASE = {"c++": ("-std=c++20", "-fPIC"), "cuda": ("-std=c++20", "-Xcompiler=-fPIC")}


@dataclass(frozen=True)
class Source:
    """One file to compile. Paths lead from the top of the tree."""

    path: str
    include_dirs: tuple[str, ...]
    when: str = "always"
    level: str = LEVEL
    flags: tuple[str, ...] = ()  # These follow those of its language.
    objcopy: tuple[str, ...] = ()  # If there are any, objcopy rewrites its object with them.

    @property
    def language(self) -> str:
        """This decides the compiler."""
        return "cuda" if self.path.endswith(".cu") else "c++"


@dataclass(frozen=True)
class Recipe:
    """A build holds some conditions. It has their sources, and adds their flags to every source."""

    name: str
    sources: Sequence[Source]
    flags: Mapping[str, Sequence[str]]  # by language
    conditions: Mapping[str, Mapping[str, Sequence[str]]]  # by name, and then by language or "link"
    cuda_kernels: int
    architectures: Sequence[str] = ARCHITECTURES

    def as_json(self) -> str:
        """docs/linking.md describes the fields."""
        sources = [
            {
                "path": source.path,
                "language": source.language,
                "when": source.when,
                "include_dirs": source.include_dirs,
                "flags": [source.level, "-DNDEBUG", *self.flags[source.language], *source.flags],
                "objcopy": source.objcopy,
            }
            for source in self.sources
        ]
        document = {
            "version": VERSION,
            "name": self.name,
            "public_include_dirs": ["include"],
            "conditions": self.conditions,
            "sources": sources,
        }
        return json.dumps(document, indent=2) + "\n"


def describe(pack: Pack, sources: Sequence[Source]) -> Recipe:
    """Adds what is not particular to a source."""
    flags = {name: [*base, *lists.flags(name, "always")] for name, base in _BASE.items()}
    conditions = {
        "always": {"c++": [], "cuda": [], "link": ["-pthread"]},
        **{name: _condition(name, _cpu_targets(name)) for name in (*ARCHITECTURES, OTHER_CPU)},
        "gcc": _condition("gcc"),
        "cuda": _condition("cuda", [_has("cuda", True)], ["-lcudart_static", "-ldl", "-lrt"]),
        "no_cuda": _condition("no_cuda", [_has("cuda", False)]),
        "openmp": {"c++": ["-fopenmp"], "cuda": [], "link": ["-fopenmp"]},
    }
    cuda_kernels = sum(TARGETS[kernel.target].kind == "gpu" for kernel in pack.kernels)
    return Recipe(pack.name, sources, flags, conditions, cuda_kernels)


def condition_of(target: str) -> str:
    """A target's kernels are built when this holds."""
    record = TARGETS[target]
    return record.name if record.kind == "gpu" else record.architecture or "always"


def _condition(
    name: str, definitions: Sequence[str] = (), link: Sequence[str] = ()
) -> dict[str, list[str]]:
    compiling = {language: [*definitions, *lists.flags(language, name)] for language in _BASE}
    return {**compiling, "link": [*link]}


def _cpu_targets(architecture: str) -> list[str]:
    cpus = (target for target in TARGETS.values() if target.kind == "cpu")
    return [_has(target.name, target.architecture in ("", architecture)) for target in cpus]


def _has(target: str, is_built: bool) -> str:
    return f"-DKERNSTAMP_HAS_{target.upper()}={int(is_built)}"
