"""The command line of tools/generate."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from . import families, manifest, output
from .errors import GeneratorError
from .model import TEMPLATES
from .render import render

_EXAMPLES = """\
examples:
  tools/generate                                   bring generated/ up to date
  tools/generate --check                           name what is out of date
  tools/generate --manifest mine.toml --out mine   generate a pack of your own

exit status: 0 done, or up to date; 1 out of date; 2 an error, with nothing changed
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the generator and returns its exit status."""
    arguments = _parser().parse_args(argv)
    folder = arguments.out or _default_folder(arguments.manifest)
    try:
        pack = manifest.load(arguments.manifest, families.shipped())
        if arguments.name is not None:
            pack = replace(pack, name=manifest.pack_name(arguments.name))
        files = render(pack)
        if arguments.check:
            return _check(folder, files)
        found = output.update(folder, files)
    except (GeneratorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(
        f"{len(pack.kernels)} kernels in {len(files)} files under {folder}: "
        f"{len(found.stale) + len(found.missing)} written, {len(found.orphaned)} removed"
    )
    return 0


def _default_folder(path: Path) -> Path:
    """Two manifests in one folder must not take each other's files for orphans."""
    return path.parent / ("generated" if path.name == "kernels.toml" else f"{path.stem}_generated")


def _check(folder: Path, files: Mapping[str, str]) -> int:
    found = output.compare(folder, files)
    theirs = " (the generator did not write it: move or delete it yourself)"
    lines = [
        f"{kind}: {folder / name}{note}"
        for kind, names, note in (
            ("stale", found.stale, ""),
            ("stale", found.in_the_way, theirs),
            ("missing", found.missing, ""),
            ("orphaned", found.orphaned, ""),
            ("orphaned", found.copies, theirs),
        )
        for name in names
    ]
    print(*lines, f"{folder} is {'out of' if lines else 'up to'} date", sep="\n")
    return 1 if lines else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/generate",
        description="Writes the kernels that a manifest names.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    shipped = TEMPLATES.parent / "kernels.toml"
    add = parser.add_argument
    add("--manifest", type=Path, metavar="FILE", default=shipped, help="default: the shipped one")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="default: generated/ beside kernels.toml, or X_generated/ beside X.toml",
    )
    add("--name", help="the pack's name, in place of the manifest's")
    add("--check", action="store_true", help="name stale, missing and orphaned files; write none")
    return parser
