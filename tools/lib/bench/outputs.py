"""Writes a run's files, and replaces only those that tools/bench wrote."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from codegen import files
from lib.bench import results
from lib.setup import ToolError


@dataclass(frozen=True)
class Output:
    """`is_ours` tells whether a file that is there already is of this kind."""

    path: Path
    kind: str
    flag: str
    is_ours: Callable[[Path], bool]

    def check(self) -> None:
        """Raises ToolError if something else is in the way."""
        if self.path.is_dir() or (files.has_content(self.path) and not self.is_ours(self.path)):
            raise ToolError(
                f"{self.path} is in the way, and is not a {self.kind} of tools/bench; move it, or "
                f"choose another {self.flag}"
            )

    def write(self, text: str) -> None:
        """Whole, or not at all."""
        self.check()
        # The page quotes the command line, whose paths need not be UTF-8.
        files.replace(self.path, text.encode(errors="backslashreplace"))
        print(f"Wrote {self.path}")


def result(out: Path) -> Output:
    """The JSON file."""
    return Output(out, "result", "--out", _is_result)


def page(out: Path) -> Output:
    """The HTML file beside the JSON file."""
    return Output(out.with_suffix(".html"), "page", "--out", _is_page)


def chart(path: Path) -> Output:
    """The SVG file."""
    return Output(path, "chart", "--chart", _is_chart)


def _is_result(path: Path) -> bool:
    try:
        results.load(path)
    except ToolError:
        return False
    return True


def _is_page(path: Path) -> bool:
    return b"<title>kernstamp benchmarks, " in files.head(path)


def _is_chart(path: Path) -> bool:
    start = files.head(path)  # a page may hold the chart too, but does not begin with it
    return start.startswith(b"<svg") and b"<title>Times as fast as the fastest peer<" in start
