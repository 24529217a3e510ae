"""The `kernstamp` command: its arguments, and the commands that compile nothing."""

import argparse
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from . import _build_commands, _inspect, _native
from ._errors import Error
from ._libraries import CPU
from ._printing import show
from .codegen import GeneratorError, files, loader, manifest, skeleton
from .codegen import cli as generator
from .codegen.errors import unknown
from .codegen.families.embedding_bag import caffe2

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
        if word.endswith(".toml") and getattr(arguments, "command", None) in (_generate, _list):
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
    commands = parser.add_subparsers(metavar="COMMAND")

    def add(name: str, run: _Command, *examples: str) -> argparse.ArgumentParser:
        shown = "\n".join(["examples:", *(f"  %(prog)s {each}".rstrip() for each in examples)])
        about = run.__doc__
        own = commands.add_parser(
            name, help=about, description=about, epilog=shown, formatter_class=raw
        )
        own.set_defaults(command=run)
        if name not in ("generate", "pack", "new-family", "caffe2"):
            own.add_argument("--json", action="store_true", help="print JSON")
        return own

    own = add("generate", _generate)
    own.epilog = generator.EXAMPLES
    generator.add_arguments(own, Path("kernels.toml"), "kernels.toml in this folder")

    own = add("tune", _build_commands.tune, "seen.toml", "seen.toml --budget 60")
    _build_commands.add_tune_arguments(own)

    own = add("pack", _build_commands.pack, "seen.toml", "seen.toml --out packs/ranking.so")
    _build_commands.add_pack_arguments(own)

    own = add("list", _list, "--target avx2", "table=f16,bf16 dim=64 --json", "'u4*cuda'")
    own.add_argument("words", nargs="*", metavar="FILTER", help="key=value, or part of a name")
    own.add_argument("--family", help="the same as family=FAMILY")
    own.add_argument("--target", help="the same as target=TARGET")
    own.add_argument("--manifest", type=Path, metavar="FILE", help="list what it would generate")
    generator.add_family_dirs(own)

    own = add("explain", _explain, "embedding_bag table=f16 dim=48", "fill bits=32 --device cuda")
    own.add_argument("family", metavar="FAMILY")
    own.add_argument("words", nargs="*", metavar="KEY=VALUE", help="the problem's axes")
    own.add_argument("--device", type=_device, default="cpu", help="cpu (default), cuda or cuda:N")

    own = add("info", _info, "", "--cmake-dir")
    own.add_argument("--cmake-dir", action="store_true", help="print the value for kernstamp_DIR")

    own = add("families", _families, "", "embedding_bag --json", "--family-dir row_norm")
    own.add_argument("words", nargs="*", metavar="FAMILY", help="default: all")
    generator.add_family_dirs(own)

    own = add("new-family", _new_family, "softmax", "softmax --out projects/softmax")
    own.add_argument("name", metavar="NAME", help="in lower case, like row_norm")
    own.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder; default: NAME")

    own = add("caffe2", _caffe2, "", "--fused --use-offsets -f lookup.cc")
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


def _generate(arguments: argparse.Namespace) -> int:
    """Writes the kernels that a manifest names."""
    return generator.generate(arguments)


def _list(arguments: argparse.Namespace) -> int:
    """Lists the kernels in this package, or those of a manifest."""
    flags = {"family": arguments.family, "target": arguments.target}
    filters = [*arguments.words, *(f"{key}={v}" for key, v in flags.items() if v is not None)]
    with loader.load(arguments.family_dir) as catalogue:
        if arguments.manifest is None:
            kernels = _inspect.built_kernels()
        else:
            pack = manifest.load(arguments.manifest, catalogue.families)
            kernels = _inspect.kernels_of(pack.kernels)
    kept = _inspect.select(kernels, filters, catalogue.families)
    rows = [(k["name"], "runs here" if k["runs_here"] else "does not run here") for k in kept]
    show(arguments, kept, rows)
    if not arguments.json:
        print(f"{len(kept)} of {len(kernels)} kernels", file=sys.stderr)
    return 0


def _explain(arguments: argparse.Namespace) -> int:
    """Says which of this package's kernels a problem gets on this machine, and why."""
    with loader.load([]) as catalogue:
        if arguments.family not in catalogue.families:
            raise unknown("family", arguments.family, catalogue.families)
        family = catalogue.families[arguments.family]
    found = _inspect.explain(family, arguments.words, arguments.device)
    problem = " ".join([family.name, *(f"{key}={v}" for key, v in found["problem"].items())])
    rows = [("problem", problem), *((key, found[key]) for key in ("device", "kernel", "reason"))]
    return show(arguments, found, rows)


def _info(arguments: argparse.Namespace) -> int:
    """Shows the version, the CPU's features and the GPUs."""
    if arguments.cmake_dir:
        sys.stdout.buffer.write(os.fsencode(_inspect.needed_cmake_dir()) + b"\n")  # not escaped
        return 0
    found = _inspect.info()
    cpu, cuda = found["cpu"], found["cuda"]
    rows = [
        ("version", found["version"]),
        ("CPU model", cpu["model"]),
        ("CPU features", " ".join(cpu["features"]) or "none that kernels use"),
        ("CPU target", cpu["target"] + (f" ({cpu['limit']})" if cpu["limit"] else "")),
        *(("GPU", gpu) for gpu in cuda["gpus"] or [f"none ({cuda['limit']})"]),
        ("kernels", str(found["kernels"])),
    ]
    return show(arguments, found, rows)


def _families(arguments: argparse.Namespace) -> int:
    """Shows each family's axes, with their values and defaults."""
    with loader.load(arguments.family_dir) as catalogue:
        known = catalogue.families
    for name in arguments.words:
        if name not in known:
            raise unknown("family", name, known)
    found = [_inspect.describe(known[name]) for name in arguments.words or known]
    if arguments.json:
        return show(arguments, found, [])
    for family in found:
        print(f"{family['name']}: {family['summary']}")
        targets = ", ".join(family["targets"])
        rows = [("  axis", "default", "values"), ("  target", targets, targets)]
        groups = {
            "": family["axes"],
            **{f"schedule.{t}.": a for t, a in family["schedules"].items()},
        }
        for prefix, axes in groups.items():
            rows += [
                (f"  {prefix}{axis['name']}", ", ".join(map(str, axis["default"])), axis["values"])
                for axis in axes
            ]
        show(arguments, None, rows)
        print()
    return 0


def _new_family(arguments: argparse.Namespace) -> int:
    """Writes a project with a family of your own, which builds and passes as it is."""
    folder = arguments.out or Path(arguments.name)
    skeleton.write(arguments.name, folder)
    package = _inspect.cmake_dir()
    found = f"-Dkernstamp_DIR={package}" if package else "-DCMAKE_PREFIX_PATH=<your install>"
    print(f"Wrote {folder}. Its kernels scale rows to length 1 until you change them. Next:")
    print(f"  cd {shlex.quote(str(folder))}")
    print(f"  cmake -B build {shlex.quote(found)}")
    print("  cmake --build build")
    print("  ctest --test-dir build")
    return 0


def _caffe2(arguments: argparse.Namespace) -> int:
    """Writes caffe2's AVX2 embedding look-ups, as one source file that stands alone."""
    variant = {"fused": arguments.fused, "use_offsets": arguments.use_offsets}
    path = arguments.filename or Path(caffe2.default_name(**variant))
    if files.has_content(path) and not caffe2.BANNER.search(files.head(path)):
        raise Error(
            f"{path} is in the way, and has no banner to show that this command or caffe2's "
            "generator wrote it; move it, or choose another --filename"
        )
    files.replace(path, caffe2.source(**variant).encode())
    print(f"Created {path}", file=sys.stderr)
    return 0
