"""Prints a pack's files. The text depends on the pack alone: no date, path or machine."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import jinja2

from . import contract
from .digest import source_digest
from .errors import GeneratorError
from .model import TEMPLATES, Kernel, Pack
from .output import banner

_Key = TypeVar("_Key")
_MACROS = "pack/macros.j2"


def render(pack: Pack, folders: Mapping[str, Path] | None = None) -> dict[str, str]:
    """The text of every file, by its path from the output folder.

    `folders` has the templates of users' families.
    """
    own = folders or {}
    templates = environment(pack, own)
    files: dict[str, str] = {}

    def emit(path: str, template: str, /, **values: object) -> None:
        shown = template if template.partition("/")[0] in own else f"templates/{template}"
        try:
            files[path] = banner(path, shown) + templates.get_template(template).render(values)
        except jinja2.TemplateNotFound as error:
            raise GeneratorError(f"{_place(error, path)}: there is no template {error}") from None
        except (jinja2.TemplateError, UnicodeDecodeError) as error:
            text = error.message if isinstance(error, jinja2.TemplateError) else "it is not UTF-8"
            raise GeneratorError(f"{_place(error, shown)}: {text}") from None

    for path, kernels in _group(pack.kernels, lambda kernel: kernel.path).items():
        first = kernels[0]
        constants = first.family.constants(first)
        if not isinstance(constants, Mapping) or not all(isinstance(k, str) for k in constants):
            raise GeneratorError(f"{first.family.name}'s constants() must return a dict, by name")
        emit(path, first.template, **{**constants, "kernel": first, "kernels": kernels})
        if missing := [kernel for kernel in kernels if kernel.symbol not in files[path]]:
            raise GeneratorError(
                f"{first.template} does not export {missing[0].name}; end it with "
                '{{ export(kernel, "your_function") }}, for each of `kernels`'
            )

    families = _group(pack.kernels, lambda kernel: kernel.family.name)
    sources = {}
    for family, kernels in families.items():
        targets = _group(kernels, lambda kernel: kernel.target)
        sources[family] = {
            target: sorted({kernel.path for kernel in its}) for target, its in targets.items()
        }
        table = {"family": family, "targets": targets, "placements": pack.placements}
        emit(f"{family}/table.cc", "pack/table.cc.j2", **table)
        listed = {"family": family, "kernels": kernels, "cases": contract.cases}
        emit(f"{family}/cases.cc", "pack/cases.cc.j2", **listed)
    emit(f"{pack.name}_kernels.h", "pack/header.h.j2", families=list(families))
    emit("sources.cmake", "pack/sources.cmake.j2", sources=sources)
    return files


def environment(pack: Pack, folders: Mapping[str, Path]) -> jinja2.Environment:
    """The shipped templates, and those of users' families."""
    own = {name: jinja2.FileSystemLoader(path, "utf-8-sig") for name, path in folders.items()}
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader(own), jinja2.FileSystemLoader(TEMPLATES)]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters["literal"] = _literal
    made.globals["pack"] = pack.name
    # The shipped pack is built with the runtime, so generated/ need not change with every edit.
    made.globals["source_digest"] = None if pack.name == "shipped" else source_digest()
    made.globals["export"] = vars(made.get_template(_MACROS).module)["export"]
    return made


def _literal(text: str) -> str:
    """Any text, as a C++ string."""
    plain = set(range(ord(" "), ord("~") + 1)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'


def _place(error: Exception, otherwise: str) -> str:
    """Jinja2 puts templates' own lines into the traceback."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.endswith(".j2")]
    frames = [f for f in frames if Path(f.filename) != TEMPLATES / _MACROS] or frames
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else otherwise


def _group(kernels: Iterable[Kernel], key: Callable[[Kernel], _Key]) -> dict[_Key, list[Kernel]]:
    groups: dict[_Key, list[Kernel]] = {}
    for kernel in kernels:
        groups.setdefault(key(kernel), []).append(kernel)
    return groups
