"""Finds the files that a run of the generator reads, so that a build can depend on just those."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path


class Watch:
    """Notes every file opened from now on: templates, and whatever a family's own code reads."""

    def __init__(self) -> None:
        self._opened: list[str] = []
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            self._opened.append(str(arguments[0]))

    def files_under(self, folders: Iterable[Path]) -> list[Path]:
        """Those, and the sources of imported modules, that lie in one of these folders."""
        modules = [getattr(module, "__file__", None) for module in list(sys.modules.values())]
        paths = {Path(os.path.normpath(Path(n).absolute())) for n in [*self._opened, *modules] if n}
        roots = [Path(os.path.normpath(folder)) for folder in folders]
        return sorted(
            path
            for path in paths
            if path.suffix != ".pyc" and any(map(path.is_relative_to, roots)) and path.is_file()
        )
