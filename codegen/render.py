"""Prints a pack's files. The text depends on the pack alone: no date, path or machine."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import jinja2

from .errors import GeneratorError
from .model import SOURCE_SUFFIX, TEMPLATES, Kernel, Pack
from .output import banner

_Key = TypeVar("_Key")


def render(pack: Pack) -> dict[str, str]:
    """The text of every file, by its path from the output folder."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    files: dict[str, str] = {}

    def emit(path: str, template: str, **values: object) -> None:
        try:
            text = environment.get_template(template).render(pack=pack.name, **values)
        except jinja2.TemplateError as error:
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise GeneratorError(f"templates/{template}{line}: {error}") from None
        files[path] = banner(path, f"templates/{template}") + text

    for path, kernels in _group(pack.kernels, lambda kernel: kernel.path).items():
        first = kernels[0]
        template = f"{first.family.name}/{first.target}.{SOURCE_SUFFIX[first.target]}.j2"
        emit(path, template, kernels=kernels, **first.family.constants(first))

    families = _group(pack.kernels, lambda kernel: kernel.family.name)
    sources = {}
    for family, kernels in families.items():
        targets = _group(kernels, lambda kernel: kernel.target)
        sources[family] = {
            target: sorted({kernel.path for kernel in own}) for target, own in targets.items()
        }
        emit(f"{family}/table.cc", "pack/table.cc.j2", family=family, targets=targets)
        emit(f"{family}/cases.cc", "pack/cases.cc.j2", family=family, kernels=kernels)
    emit(f"{pack.name}_kernels.h", "pack/header.h.j2", families=list(families))
    emit("sources.cmake", "pack/sources.cmake.j2", sources=sources)
    return files


def _group(kernels: Iterable[Kernel], key: Callable[[Kernel], _Key]) -> dict[_Key, list[Kernel]]:
    groups: dict[_Key, list[Kernel]] = {}
    for kernel in kernels:
        groups.setdefault(key(kernel), []).append(kernel)
    return groups
