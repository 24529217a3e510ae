"""Starts a project with a family of the user's own: examples/new_family, under another name."""

import os
from pathlib import Path

from . import files, loader
from .cpp_text import camel_case
from .errors import GeneratorError
from .model import ROOT

_EXAMPLE = ROOT / "examples" / "new_family"
_SUFFIXES = (".txt", ".toml", ".py", ".j2", ".h", ".cc")


def write(name: str, folder: Path) -> None:
    """Makes `folder` whole, or not at all. It may exist if it is empty."""
    loader.new_name(name)
    files.clear_abandoned(folder)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise GeneratorError(f"{folder} exists already; choose another folder with --out")

    def rename(text: str) -> str:
        return text.replace("row_norm", name).replace("RowNorm", camel_case(name))

    sources = [*_EXAMPLE.glob("*"), *_EXAMPLE.glob("row_norm/*")]
    folder.parent.mkdir(parents=True, exist_ok=True)
    existed = folder.is_dir()
    with files.writing(folder), files.staging(folder if existed else folder.parent) as private:
        staged = private / "project"
        (staged / name).mkdir(parents=True)
        for source in sources:
            if source.suffix in _SUFFIXES:
                path = staged / rename(source.relative_to(_EXAMPLE).as_posix())
                path.write_text(rename(source.read_text("utf-8")), "utf-8")
        if existed:  # it may be someone's working directory, so it stays
            for path in staged.iterdir():
                path.rename(folder / path.name)
        else:
            staged.rename(folder)
