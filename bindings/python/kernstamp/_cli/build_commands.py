"""These commands compile: `kernstamp tune` and `kernstamp pack`."""

import argparse
import dataclasses
import math
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .. import _elf, _machine
from .._errors import Error
from .._tuner import projects, tuning
from .._tuner.timer import Limits
from ..codegen import cli as generator
from ..codegen import files, loader, manifest
from .printing import show


def add_tune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", type=Path, metavar="MANIFEST")
    parser.add_argument(
        "--budget",
        type=_seconds,
        default=math.inf,
        metavar="SECONDS",
        help="stop after this long; the same command then goes on from there",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=Limits.hang_seconds,
        metavar="SECONDS",
        help="a kernel hangs if a call takes this long and 20 times the reference; default: 10",
    )
    generator.add_family_dirs(parser)


def tune(arguments: argparse.Namespace) -> int:
    """Times each entry's schedules on this machine, and writes the winners into the manifest."""
    limits = Limits(time.monotonic() + arguments.budget, arguments.timeout)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that builds end with us
    with loader.load(arguments.family_dir) as catalogue:
        report = tuning.tune(arguments.manifest, catalogue, limits)
    show(arguments, dataclasses.asdict(report), tuning.table(report))
    if not arguments.json:
        for line in _remarks(report):
            print(line)
    return 130 if report.interrupted else 1 if report.failed else 0


def add_pack_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", type=Path, metavar="MANIFEST")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: X.so beside X.toml")
    generator.add_family_dirs(parser)


def pack(arguments: argparse.Namespace) -> int:
    """Builds a manifest's kernels into a shared object, for kernstamp.load_pack()."""
    path: Path = arguments.manifest
    with loader.load(arguments.family_dir) as catalogue:
        wanted = manifest.load(path, catalogue.families)
    out: Path = arguments.out or path.with_suffix(".so")
    if not out.parent.is_dir():
        raise Error(f"cannot write {out}: there is no folder {out.parent}")
    _check_replaceable(out)
    projects.check_tools()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    kernels = [kernel for kernel in wanted.kernels if _machine.compiles_for(kernel.target)]
    count, for_cuda = len(kernels), sum(kernel.target == "cuda" for kernel in kernels)
    if for_cuda and (why := projects.cuda_obstacle()):
        count -= for_cuda
        print(f"{for_cuda} CUDA kernels are left out: {why}", file=sys.stderr)
    if not count and not any(kernel.formats for kernel in wanted.kernels):
        print("warning: the pack will be empty", file=sys.stderr)
    print(f"Building {count} kernels", file=sys.stderr, flush=True)
    with projects.cache_for("pack", path) as cache:
        # CMake would take some characters of the user's path for its own.
        files.replace(cache / "kernels.toml", path.read_bytes())
        settings = {"MANIFEST": cache / "kernels.toml", "NAME": f"{wanted.name}_pack"}
        settings["FAMILY_DIRS"] = projects.cmake_list(catalogue.folders.values())
        projects.build("module", cache / "build", settings)
        _check_replaceable(out)  # again, since the build may have taken minutes
        files.replace(out, (cache / "build" / "pack.so").read_bytes())
    print(f"Wrote {out}. In Python: kernstamp.load_pack({str(out)!r})")
    return 0


def _check_replaceable(out: Path) -> None:
    theirs = files.has_content(out) and not _elf.exports(out, "kernstamp_packs")
    if theirs or (out.exists() and not out.is_file()):
        raise Error(f"{out} is in the way, and is not a pack; move it, or choose another --out")


def _remarks(report: tuning.Report) -> Sequence[str]:
    lines = [f"rejected {each['kernel']}: {each['why']}" for each in report.rejected]
    for kind, listed in (("skipped", report.skipped), ("failed", report.failed)):
        lines += [f"{kind} {each['problem']}: {each['why'].splitlines()[0]}" for each in listed]
    if report.left:
        why = "Interrupted" if report.interrupted else "The budget is spent"
        next_step = "The same command goes on from there."
        if not (report.interrupted or report.tuned):
            next_step = (
                "It finished no problem: its builds are kept, but one may need a larger budget."
            )
        lines.append(f"{why}, with {report.left} to go. {next_step}")
    return lines if lines or report.results else ["The manifest has no entry to tune."]


def _seconds(text: str) -> float:
    try:
        if (seconds := float(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("it must be a number of seconds above 0")
