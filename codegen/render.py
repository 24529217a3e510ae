"""Prints a pack's files. The text depends on the pack alone: no date, path or machine."""

import contextlib
import functools
import itertools
import math
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import jinja2

from . import contract, cpp_text, families
from .declaration import ELEMENTS
from .digest import family_digest, source_digest
from .errors import GeneratorError
from .interface import interface_of
from .model import ROOT, TEMPLATES, Family, Kernel, Pack
from .output import banner
from .own_templates import BRACES_HINT, Environment, OwnLoader, OwnTemplates
from .targets import FEATURES, TARGETS

_Key = TypeVar("_Key")
_MACROS = "pack/macros.j2"
# A template imports others, and its output includes kernels' bodies.
_IMPORT = re.compile(r'{%-? *(?:from|import|include) "(?!pack/)([\w./-]+)"')
_INCLUDE = re.compile(r'^#include "(templates/[^"]+)"', re.MULTILINE)


def render(
    pack: Pack, folders: Mapping[str, Path] | None = None, *, for_build: bool = False
) -> dict[str, str]:
    """Returns the text of every file, by its path from the output folder.

    `folders` has the templates of users' families. Output `for_build` is never committed, so it
    may name their paths and lines.
    """
    own = folders or {}
    exported: list[tuple[Kernel, Sequence[str]]] = []
    templates = environment(pack, own, lambda kernel, names: exported.append((kernel, names)))
    depths = (math.inf, 0) if for_build and own else ()
    marking = [environment(pack, own, marked_depth=depth) for depth in depths]
    files: dict[str, str] = {}

    def shown(template: str) -> str:
        return template if templates.is_own(template) else f"templates/{template}"

    def exists(template: str) -> bool:
        family, _, name = template.partition("/")
        return (own.get(family, TEMPLATES / family) / name).is_file()

    def emit(path: str, template: str, /, **values: object) -> None:
        exported.clear()
        try:
            text = plain = templates.get_template(template).render(values)
            sources = [*map(shown, _imported(templates, template)), *_bodies(text)]
            if templates.is_own(template):
                for old, new in _launch_names(exported).items():
                    text = cpp_text.with_launch_renamed(text, old, new)
                if marked := _marked(marking, template, values, plain):
                    text = cpp_text.with_line_directives(text, marked)
            files[path] = banner(path, sources) + text
        except jinja2.TemplateNotFound as error:
            raise GeneratorError(f"{_place(error, path)}: there is no template {error}") from None
        except (jinja2.TemplateError, UnicodeDecodeError) as error:
            raise GeneratorError(f"{_place(error, shown(template))}: {_why(error)}") from None

    for path, kernels in _group(pack.kernels, lambda kernel: kernel.path).items():
        first = kernels[0]
        constants = first.family.constants(first)
        if not isinstance(constants, Mapping) or not all(isinstance(k, str) for k in constants):
            raise GeneratorError(f"{first.family.name}'s constants() must return a dict, by name")
        template = next(filter(exists, first.templates), first.templates[0])
        values = {"target": TARGETS[first.target], **constants, "kernel": first, "kernels": kernels}
        emit(path, template, **values)
        code = files[path]
        if missing := [k for k in kernels if f"KernelCode {k.symbol} =" not in code]:
            named = "" if first.family.is_declared else ', "your_function"'
            raise GeneratorError(
                f"{template} does not export {missing[0].name}; end it with "
                f"{{{{ export(kernel{named}) }}}}, for each of `kernels`"
            )

    by_family = _group(pack.kernels, lambda kernel: kernel.family.name)
    sources = {}
    for family, kernels in by_family.items():
        targets = _group(kernels, lambda kernel: kernel.target)
        sources[family] = {
            target: sorted({kernel.path for kernel in its}) for target, its in targets.items()
        }
        choice = {key: getattr(pack, key) for key in ("placements", "beats_wider_on", "fallbacks")}
        choice["formats"] = {name: text for k in kernels for name, text in k.formats.items()}
        emit(f"{family}/table.cc", "pack/table.cc.j2", family=family, targets=targets, **choice)
        cases = _cases(kernels, with_reference=family in own)
        emit(f"{family}/cases.cc", "pack/cases.cc.j2", family=family, cases=cases)
    declared = [name for name, kernels in by_family.items() if kernels[0].family.is_declared]
    for name in declared:
        interface = interface_of(by_family[name][0].family)
        emit(f"{name}/call.h", "pack/call.h.j2", own=interface)
        emit(f"{name}/family.h", "pack/family.h.j2", own=interface)
        headers = files[f"{name}/call.h"] + files[f"{name}/family.h"]
        digest = family_digest(headers, own[name]) if for_build else ""
        emit(f"{name}/declaration.cc", "pack/declaration.cc.j2", own=interface, digest=digest)
        if interface.has_workload:
            emit(f"{name}/workload.cc", "pack/workload.cc.j2", own=interface)
    listed = {"families": list(by_family), "declared": declared}
    emit(f"{pack.name}_kernels.h", "pack/header.h.j2", **listed)
    runtime = families.shipped() if pack.name == "shipped" else {}
    emit(
        "sources.cmake",
        "pack/sources.cmake.j2",
        sources=sources,
        declared=declared,
        runtime=runtime,
    )
    if pack.name == "shipped":  # The runtime is built with this pack, and needs these.
        emit("kernstamp/targets.h", "pack/targets.h.j2", features=FEATURES)
        for name, shipped in families.shipped().items():
            has_kernels = name in by_family
            emit(
                f"{name}/register.cc",
                "pack/register.cc.j2",
                family=shipped,
                has_kernels=has_kernels,
            )
            for path, variables in shipped.runtime_files().items():
                emit(path, f"{name}/{Path(path).name}.j2", **variables)
            for path, target in shipped.target_files().items():
                stem = path.removesuffix(f"_{target}.cc")
                emit(path, f"{stem}.cc.j2", target=TARGETS[target])
    return files


def environment(
    pack: Pack,
    folders: Mapping[str, Path],
    note_launches: Callable[..., None] | None = None,
    *,
    marked_depth: float = -1,
) -> Environment:
    """It finds the shipped templates, and those of users' families."""
    own = {name: jinja2.FileSystemLoader(path, "utf-8-sig") for name, path in folders.items()}
    made = Environment(
        loader=jinja2.ChoiceLoader([OwnLoader(own), jinja2.FileSystemLoader(TEMPLATES)]),
        extensions=[OwnTemplates],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.folders, made.marked_depth = folders, marked_depth
    made.filters |= {"literal": cpp_text.literal, "camel": cpp_text.camel_case}
    made.filters["float_literal"] = cpp_text.float_literal
    made.globals |= {"pack": pack.name, "TARGETS": TARGETS, "ELEMENTS": ELEMENTS}
    made.globals |= {"product": itertools.product, "exported_functions": _exported_functions}
    made.globals["note_launches"] = note_launches or (lambda kernel, names: None)
    # The shipped pack is built with the runtime, so generated/ need not change with every edit.
    made.globals["source_digest"] = None if pack.name == "shipped" else source_digest()
    made.globals["export"] = vars(made.get_template(_MACROS).module)["export"]
    return made


def _marked(
    environments: Sequence[Environment], template: str, values: Mapping[str, object], plain: str
) -> str | None:
    """Marks can break a template that computes with a macro's text. It then gets fewer of them."""
    for each in environments:
        with contextlib.suppress(Exception):
            if cpp_text.unmarked(marked := each.get_template(template).render(values)) == plain:
                return marked
    return None


def _exported_functions(family: Family, given: str | None) -> list[str]:
    """Lists the function of each operation."""
    operations = [each.name for each in family.operations] if family.is_declared else []
    if given is None and not operations:
        raise jinja2.TemplateError('export needs its function: export(kernel, "your_function")')
    if given is not None and len(operations) > 1:
        raise jinja2.TemplateError(
            f"export takes no function here; define {' and '.join(operations)}, "
            "and end with export(kernel)"
        )
    return operations if given is None else [given]


def _launch_names(exported: Sequence[tuple[Kernel, Sequence[str]]]) -> dict[str, str]:
    """Gives each __global__ function its kernel's name, or its file's if kernels share it."""
    users: dict[str, dict[str, Kernel]] = {}
    alone = set()
    for kernel, functions in exported:
        bare = {str(function).partition("<")[0].strip() for function in functions}
        for function in filter(str.isidentifier, bare):
            users.setdefault(function, {})[kernel.symbol] = kernel
        alone |= bare if len(bare) == 1 else set()
    names = {}
    for function, (first, *others) in ((f, kernels.values()) for f, kernels in users.items()):
        stem = first.file_symbol if others else first.symbol
        names[function] = stem if function in alone and not others else f"{stem}_{function}"
    return names


def _cases(kernels: Sequence[Kernel], *, with_reference: bool) -> list[tuple[str, str, str]]:
    """Lists each test's kernel, the axes that stand in for the reference's, and its sizes."""
    cases = []
    references: dict[tuple[str, str, str], None] = {}
    for kernel in kernels:
        for sizes in contract.cases(kernel):
            text = ",".join(f"{key}={value}" for key, value in sizes.items())
            cases.append((kernel.name, "", text))
            axes = ",".join(f"{key}={value}" for key, value in kernel.problem.items())
            references[f"{kernel.family.name}.reference.scalar", axes, text] = None
    return [*cases, *references] if with_reference else cases


def _imported(templates: Environment, name: str) -> Sequence[str]:
    """Lists the template, and those that it imports."""
    assert templates.loader is not None
    found = _IMPORT.findall(templates.loader.get_source(templates, name)[0])
    direct = [templates.join_path(each, name) for each in found]
    if not templates.is_own(name):  # A user's templates might import one another for ever.
        direct = [deeper for each in direct for deeper in _imported(templates, each)]
    return [name, *dict.fromkeys(direct)]


def _bodies(text: str) -> list[str]:
    """Lists the files under templates/ that the text includes, directly or not."""
    direct = [name for name in _INCLUDE.findall(text) if (ROOT / name).is_file()]
    return sorted({*direct, *(name for each in direct for name in _bodies_of(each))})


@functools.cache
def _bodies_of(header: str) -> list[str]:
    return _bodies((ROOT / header).read_text("utf-8"))


def _why(error: jinja2.TemplateError | UnicodeDecodeError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8"
    why = str(error.message)
    return f"{why}. {BRACES_HINT}" if why.startswith("unexpected '}'") else why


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
