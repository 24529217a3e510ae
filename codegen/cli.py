"""The command line of `kernstamp generate`, which tools/generate shares."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from . import files, inputs, loader, manifest, output
from .errors import GeneratorError
from .model import ROOT, TEMPLATES
from .render import render

DESCRIPTION = "Writes the kernels that a manifest names."
EXAMPLES = """\
examples:
  %(prog)s                                   bring generated/ up to date
  %(prog)s --check                           name what is out of date
  %(prog)s --manifest mine.toml --out mine   generate a pack of your own
  %(prog)s --family-dir row_norm             with a family of your own

exit status: 0 done, or up to date; 1 out of date; 2 an error, with nothing changed
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs tools/generate and returns its exit status."""
    parser = argparse.ArgumentParser(
        prog="tools/generate",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_arguments(parser, ROOT / "kernels.toml", "the shipped one")
    try:
        return generate(parser.parse_args(argv))
    except (GeneratorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def add_arguments(parser: argparse.ArgumentParser, default: Path, described: str) -> None:
    """Adds the flags of `generate`, with its default manifest."""
    add = parser.add_argument
    add("--manifest", type=Path, metavar="FILE", default=default, help=f"default: {described}")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="default: generated/ beside kernels.toml, or X_generated/ beside X.toml",
    )
    add("--name", help="the pack's name, in place of the manifest's")
    add("--check", action="store_true", help="name stale, missing and orphaned files; write none")
    add("--list-files", type=Path, help=argparse.SUPPRESS)  # what was read and written, for CMake
    add_family_dirs(parser)


def add_family_dirs(parser: argparse.ArgumentParser) -> None:
    """Adds the flag that loads users' families."""
    parser.add_argument(
        "--family-dir",
        type=Path,
        metavar="DIR",
        action="append",
        default=[],
        help="the folder of a family of your own, or the one above several; may be repeated",
    )


def generate(arguments: argparse.Namespace) -> int:
    """Returns the exit status, or raises GeneratorError or OSError."""
    folder = arguments.out or _default_folder(arguments.manifest)
    watch = inputs.Watch()
    with loader.load(arguments.family_dir) as catalogue:
        pack = manifest.load(arguments.manifest, catalogue.families)
        if arguments.name is not None:
            pack = replace(pack, name=manifest.pack_name(arguments.name))
        texts = render(pack, catalogue.folders, for_build=arguments.list_files is not None)
    if arguments.check:
        return _check(folder, texts)
    read = watch.files_under([Path(__file__).parent, TEMPLATES, *catalogue.folders.values()])
    found = output.update(folder, texts)
    if arguments.list_files:
        listed = [arguments.manifest, *read, *(folder / name for name in texts)]
        files.replace(arguments.list_files, b"\n".join(map(bytes, listed)))
    print(
        f"{len(pack.kernels)} kernels in {len(texts)} files under {folder}: "
        f"{len(found.stale) + len(found.missing)} written, {len(found.orphaned)} removed"
    )
    return 0


def _default_folder(path: Path) -> Path:
    """Two manifests in one folder must not take each other's files for orphans."""
    return path.parent / ("generated" if path.name == "kernels.toml" else f"{path.stem}_generated")


def _check(folder: Path, texts: Mapping[str, str]) -> int:
    found = output.compare(folder, texts)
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
