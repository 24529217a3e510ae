"""Parses the arguments of the `kernstamp` command, and runs it."""

import argparse
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import _native
from .._arrays.libraries import CPU
from .._errors import Error
from ..codegen import GeneratorError
from ..codegen import cli as generator
from . import build_commands, commands

_Command = Callable[[argparse.Namespace], int]

_EXAMPLES = """\
examples:
  kernstamp info
  kernstamp list family=embedding_bag dim=64
  kernstamp explain embedding_bag table=u8_rowwise dim=48
  kernstamp generate --manifest kernels.toml
  kernstamp tune seen.toml
  kernstamp new-family softmax

Each command has its own --help. An error gives exit status 2.
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be UTF-8
    parser = _parser()
    # key=value may come before or after flags, which argparse does not allow for subcommands.
    arguments, rest = parser.parse_known_args(argv)
    for word in [*getattr(arguments, "words", ()), *rest]:
        if word.endswith(".toml") and getattr(arguments, "command", None) in (
            commands.generate,
            commands.list_kernels,
        ):
            parser.error(f"a manifest goes after its flag: --manifest {shlex.quote(word)}")
    if rest and ("words" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "command" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    arguments.words = [*getattr(arguments, "words", ()), *rest]
    try:
        status: int = arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `kernstamp list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, GeneratorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    about = "Generates and tunes kernels, and shows which ones this machine gets."
    parser = argparse.ArgumentParser("kernstamp", None, about, _EXAMPLES, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"kernstamp {_native.VERSION}")
    subparsers = parser.add_subparsers(metavar="COMMAND")

    def add(name: str, run: _Command, *examples: str) -> argparse.ArgumentParser:
        shown = "\n".join(["examples:", *(f"  %(prog)s {each}".rstrip() for each in examples)])
        about = run.__doc__
        own = subparsers.add_parser(
            name, help=about, description=about, epilog=shown, formatter_class=raw
        )
        own.set_defaults(command=run)
        if name not in ("generate", "export", "pack", "new-family", "caffe2"):
            own.add_argument("--json", action="store_true", help="print JSON")
        return own

    own = add("generate", commands.generate)
    own.epilog = generator.EXAMPLES
    generator.add_arguments(own, Path("kernels.toml"), "kernels.toml in this folder")

    own = add(
        "export", commands.export, "seen.toml --out kernels", "own.toml --out own --family-dir norm"
    )
    own.add_argument("manifest", type=Path, metavar="MANIFEST")
    own.add_argument("--out", type=Path, metavar="DIR", required=True, help="the tree's folder")
    generator.add_family_dirs(own)

    own = add("tune", build_commands.tune, "seen.toml", "seen.toml --budget 60")
    build_commands.add_tune_arguments(own)

    own = add(
        "pack",
        build_commands.pack,
        "seen.toml",
        "seen.toml --out packs/ranking.so",
        "kernels.toml --family-dir row_norm",
    )
    build_commands.add_pack_arguments(own)

    own = add(
        "list", commands.list_kernels, "--target avx2", "table=f16,bf16 dim=64 --json", "'u4*cuda'"
    )
    own.add_argument("words", nargs="*", metavar="FILTER", help="key=value, or part of a name")
    own.add_argument("--family", help="the same as family=FAMILY")
    own.add_argument("--target", help="the same as target=TARGET")
    own.add_argument("--manifest", type=Path, metavar="FILE", help="list what it would generate")
    generator.add_family_dirs(own)

    own = add(
        "explain",
        commands.explain,
        "embedding_bag table=f16 dim=48",
        "fill bits=32 --device cuda",
        "row_norm dim=64 --pack kernels.so",
    )
    own.add_argument("family", metavar="FAMILY")
    own.add_argument("words", nargs="*", metavar="KEY=VALUE", help="the problem's axes")
    own.add_argument(
        "--pack",
        type=Path,
        metavar="FILE",
        action="append",
        default=[],
        help="load this pack first; may be repeated",
    )
    own.add_argument("--device", type=_device, default="cpu", help="cpu (default), cuda or cuda:N")

    own = add("info", commands.info, "", "--cmake-dir")
    own.add_argument("--cmake-dir", action="store_true", help="print the value for kernstamp_DIR")

    own = add("families", commands.families, "", "embedding_bag --json", "--family-dir row_norm")
    own.add_argument("words", nargs="*", metavar="FAMILY", help="default: all")
    generator.add_family_dirs(own)

    own = add("new-family", commands.new_family, "softmax", "softmax --out projects/softmax")
    own.add_argument("name", metavar="NAME", help="in lower case, like row_norm")
    own.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder; default: NAME")

    own = add("caffe2", commands.write_caffe2, "", "--fused --use-offsets -f lookup.cc")
    own.add_argument(
        "-f",
        "--filename",
        type=Path,
        metavar="FILE",
        help="a new or a generated file; default: caffe2's name",
    )
    own.add_argument("--fused", action="store_true", help="rows end in their scale and bias")
    own.add_argument("--use-offsets", action="store_true", help="offsets in place of lengths")
    return parser


def _device(text: str) -> int:
    if match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", text):
        return CPU if text == "cpu" else int(match[1] or 0)
    raise argparse.ArgumentTypeError("it must be cpu, cuda or cuda:N")
