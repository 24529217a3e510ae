"""Chooses the code of an export: its sources, its public headers, and whatever those include."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .. import families
from ..digest import source_digest
from ..errors import GeneratorError
from ..model import ROOT, TEMPLATES, Kernel, Pack
from ..render import environment, render
from ..targets import TARGETS
from . import lists
from .recipe import LEVEL, Source, condition_of

_GENERATED = "src/generated"
_DIGEST = f"{_GENERATED}/digest.cc"
# A user's code does not see the runtime's private folders, whose names could hide its own.
_RUNTIME_PATH = ("src/runtime", _GENERATED, "src", "include")
_USERS_PATH = ("include", "src")
_HEADERS = (".h", ".hh", ".hpp", ".cuh")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.MULTILINE)


class Tree:
    """`sources` are to be compiled, and `files` has them and their headers, by path."""

    def __init__(self, pack: Pack, folders: Mapping[str, Path]) -> None:
        used = dict.fromkeys(kernel.family.name for kernel in pack.kernels)
        self._own = {name: folders[name] for name in used if name in folders}
        self._shipped = [name for name in used if name not in folders]
        self._printed = dict(self._print(pack, folders))
        # A folder of the tree, and where its files come from. A family's headers may include their
        # neighbours, as with CMake.
        self._origins = [
            ("include/", ROOT / "runtime/include"),
            ("src/runtime/", ROOT / "runtime"),
            ("src/templates/", TEMPLATES),
            *((f"include/{name}/", folder) for name, folder in self._own.items()),
            *(("include/", folder.parent) for folder in self._own.values()),
        ]
        self.sources = [*self._runtime_sources(), *self._pack_sources(pack, used)]
        self.files: dict[str, bytes] = {}
        for source in self.sources:
            self._take(source.path, source.include_dirs)
        for header in self._public_headers(pack):
            self._take(header, _USERS_PATH)

    def _print(self, pack: Pack, folders: Mapping[str, Path]) -> Iterator[tuple[str, bytes]]:
        # The runtime's own generated files are printed only with the shipped pack.
        texts = render(replace(pack, name="shipped"), folders)
        if pack.name != "shipped":
            texts |= render(pack, folders)
            alias = environment(pack, {}).get_template("pack/export/shipped_kernels.h.j2")
            texts["shipped_kernels.h"] = alias.render()
        for path, text in texts.items():
            is_public = path.endswith(_HEADERS) and path.split("/")[0] in ("kernstamp", *self._own)
            yield f"{'include' if is_public else _GENERATED}/{path}", text.encode()
        yield f"include/{pack.name}_kernels.h", texts[f"{pack.name}_kernels.h"].encode()
        digest = (ROOT / "runtime/core/digest.cc.in").read_bytes()
        yield _DIGEST, digest.replace(b"@KERNSTAMP_SOURCE_DIGEST@", source_digest().encode())

    def _runtime_sources(self) -> Iterator[Source]:
        yield Source(_DIGEST, _RUNTIME_PATH)
        needed = (each for name in self._shipped for each in families.shipped()[name].needs)
        for library in dict.fromkeys(("core", *self._shipped, *needed)):
            for path, listed in lists.runtime_sources(library).items():
                yield Source(f"src/{path}", _RUNTIME_PATH, listed.when, listed.level or LEVEL)
            family = families.shipped().get(library)
            for path, target in (family.target_files() if family else {}).items():
                when, flags = condition_of(target), TARGETS[target].flags
                yield Source(f"{_GENERATED}/{path}", _RUNTIME_PATH, when, flags=flags)
        for name in self._shipped:
            yield Source(f"{_GENERATED}/{name}/register.cc", _RUNTIME_PATH)

    def _pack_sources(self, pack: Pack, used: Iterable[str]) -> Iterator[Source]:
        for family in used:
            yield Source(f"{_GENERATED}/{family}/table.cc", _RUNTIME_PATH)
            if f"include/{family}/family.h" in self._printed:
                yield Source(f"include/{family}/reference.cc", _USERS_PATH)
        for kernel in {kernel.path: kernel for kernel in pack.kernels}.values():
            yield self._kernel_source(kernel)

    def _kernel_source(self, kernel: Kernel) -> Source:
        target = TARGETS[kernel.target]
        path, when = f"{_GENERATED}/{kernel.path}", condition_of(target.name)
        if kernel.family.name not in self._own:
            return Source(path, _RUNTIME_PATH, when, flags=target.flags)
        flags = (*target.flags, *lists.flags("cuda" if target.kind == "gpu" else "c++", "own"))
        return Source(
            path, _USERS_PATH, when, flags=flags, objcopy=tuple(lists.flags("objcopy", "own"))
        )

    def _public_headers(self, pack: Pack) -> Iterator[str]:
        left_out = {"detail", "cusolver", *families.shipped()} - set(self._shipped)
        public = ROOT / "runtime/include"
        for path in sorted((public / "kernstamp").rglob("[!.]*")):
            name = path.relative_to(public)
            if name.suffix in _HEADERS and name.parts[1].partition(".")[0] not in left_out:
                yield f"include/{name}"
        yield f"include/{pack.name}_kernels.h"
        for family, folder in self._own.items():
            yield from (name for name in self._printed if name.startswith(f"include/{family}/"))
            headers = (p for p in folder.glob("[!.]*") if p.suffix in _HEADERS and p.is_file())
            yield from sorted(f"include/{family}/{header.name}" for header in headers)

    def _take(self, path: str, search: Sequence[str]) -> None:
        """Adds a file and all that it includes, under any #if. The rest is left to the compiler."""
        waiting = [path]
        while waiting:
            name = waiting.pop()
            if name in self.files or (origin := self._origin(name)) is None:
                continue
            text = self.files[name] = origin if isinstance(origin, bytes) else origin.read_bytes()
            for match in _INCLUDE.finditer(text):
                included = os.fsdecode(match[2])
                if match[1] == b"<" and "." not in included:
                    continue  # A user's program named `random` is not the standard header.
                folders = [posixpath.dirname(name), *search] if match[1] == b'"' else search
                paths = (posixpath.normpath(f"{folder}/{included}") for folder in folders)
                found = next((each for each in paths if self._origin(each) is not None), None)
                if posixpath.isabs(included) or (not found and included.startswith("../")):
                    line = text.count(b"\n", 0, match.start()) + 1
                    raise GeneratorError(
                        f"{name if isinstance(origin, bytes) else origin}, line {line}: {included} "
                        "cannot go into the export; put it in the family's folder, or beside that, "
                        "and include it by a relative path"
                    )
                if found:
                    waiting.append(found)

    def _origin(self, name: str) -> bytes | Path | None:
        if name in self._printed:
            return self._printed[name]
        paths = (f / name.removeprefix(top) for top, f in self._origins if name.startswith(top))
        return next((path for path in paths if path.is_file()), None)
