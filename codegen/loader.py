"""Loads users' families. Each is a folder of its own name, whose family.py defines FAMILY."""

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from . import contract, families
from .errors import GeneratorError
from .interface import interface_of
from .model import Axis, Family
from .targets import CPU_TARGETS

_MODULE = "family.py"
# Folders of templates and headers, and the families of later releases.
_RESERVED = ("kernstamp", "pack", "cusolver")


@dataclass(frozen=True)
class Catalogue:
    """The shipped families and the user's, by name."""

    families: Mapping[str, Family]
    folders: Mapping[str, Path]  # of the user's alone


@contextlib.contextmanager
def load(paths: Iterable[Path]) -> Iterator[Catalogue]:
    """Each path is a family's folder, or the folder above some.

    Within the block, whatever their code or templates raise is a GeneratorError with its place.
    """
    folders: dict[str, Path] = {}
    for folder in (found for path in paths for found in _family_folders(path)):
        if not folders.setdefault(folder.name, folder).samefile(folder):
            raise GeneratorError(f"{folders[folder.name]} and {folder} are families of one name")
    try:
        own = {name: _import(folder) for name, folder in folders.items()}
        yield Catalogue({**families.shipped(), **own}, folders)
    except GeneratorError:
        raise
    except (Exception, SystemExit) as error:
        if place := _place(error, folders.values()):
            text = error.msg if isinstance(error, SyntaxError) else error
            raise GeneratorError(f"{place}: {type(error).__name__}: {text}") from None
        raise


def new_name(given: str) -> str:
    """Checks the name of a user's family."""
    if contract.name("the family's name", given) in (*families.shipped(), *_RESERVED):
        raise GeneratorError(f"the name '{given}' is kernstamp's own")
    return given


def _family_folders(path: Path) -> list[Path]:
    folder = path.resolve() if path.name in ("", "..") else path.absolute()
    if (folder / _MODULE).is_file():
        return [folder]
    if below := sorted(module.parent for module in folder.glob(f"*/{_MODULE}")):
        return below
    raise GeneratorError(f"there is no {_MODULE} in {path}, or in a folder inside it")


def _import(folder: Path) -> Family:
    path = folder / _MODULE
    try:
        name = new_name(folder.name)
        family = getattr(_execute(f"_kernstamp_family_{name}", path), "FAMILY", None)
        if not isinstance(family, Family):
            raise GeneratorError("it must set FAMILY to an instance of a subclass of Family")
        if getattr(family, "name", name) != name:
            raise GeneratorError(f"its family is named '{family.name}', but its folder '{name}'")
        family.name = name
        _expand_cpu(family)
        contract.check(family)
        if family.is_declared:
            interface_of(family)
            _check_files(folder)
    except GeneratorError as error:
        raise GeneratorError(f"{path}: {error}") from None
    return family


def _expand_cpu(family: Family) -> None:
    """The schedule "cpu" is that of each CPU target which has none of its own."""
    given = getattr(family, "schedules", None)
    if isinstance(given, Mapping) and "cpu" in given:
        own = {target: axes for target, axes in given.items() if target != "cpu"}
        shared: tuple[Axis, ...] = given["cpu"]
        family.schedules = dict.fromkeys(CPU_TARGETS, shared) | own


def _check_files(folder: Path) -> None:
    for name in ("call.h", "family.h"):
        if (folder / name).exists():
            raise GeneratorError(
                f"{name} is printed from its operations, so delete {folder / name}"
            )
    if not (folder / "reference.cc").is_file():
        raise GeneratorError(f"its operations need {folder / 'reference.cc'}")


def _execute(name: str, path: Path) -> ModuleType:
    # From a checkout or a CMake install this package is `codegen`, and there may be no `kernstamp`.
    package = sys.modules[__name__.rpartition(".")[0]]
    sys.modules["kernstamp.codegen"] = package
    vars(sys.modules.setdefault("kernstamp", ModuleType("kernstamp")))["codegen"] = package

    # As a package, so that it can import its neighbours.
    spec = importlib.util.spec_from_file_location(
        name, path, submodule_search_locations=[str(path.parent)]
    )
    if spec is None or spec.loader is None:
        raise GeneratorError("Python cannot import it")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would litter the user's folder, and miss a second edit within one second.
    sys.dont_write_bytecode = True
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException, folders: Iterable[Path]) -> str | None:
    """Finds the innermost line of the user's own that led to the error."""
    frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    own = [folder.resolve() for folder in folders]
    for file, line in reversed(frames):
        if any(Path(file).resolve().is_relative_to(folder) for folder in own):
            return f"{file}, line {line}"
    return None
