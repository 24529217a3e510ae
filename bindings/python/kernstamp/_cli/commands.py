"""These commands compile nothing. Each docstring is the command's help."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from .. import _machine
from .._errors import Error
from .._packs import load_pack
from ..codegen import cli as generator
from ..codegen import export as exporter
from ..codegen import files, loader, manifest, skeleton
from ..codegen.errors import unknown
from ..codegen.families.embedding_bag import caffe2
from . import kernels
from .printing import show


def generate(arguments: argparse.Namespace) -> int:
    """Writes the kernels that a manifest names."""
    return generator.generate(arguments)


def export(arguments: argparse.Namespace) -> int:
    """Writes a manifest's kernels and their runtime as a tree that builds with make alone."""
    out: Path = arguments.out
    with loader.load(arguments.family_dir) as catalogue:
        pack = manifest.load(arguments.manifest, catalogue.families)
        changes = exporter.write(pack, catalogue.folders, out)
    for name in changes.kept:
        print(f"warning: {out / name} is no longer needed, but was edited", file=sys.stderr)
    counts = f"{len(changes.written)} files written, {len(changes.removed)} removed"
    print(f"{len(pack.kernels)} kernels under {out}: {counts}. Next:")
    print(f"  make -C {shlex.quote(str(out))}")
    link = [f"-I{out / 'include'}", str(out / f"lib{pack.name}.a")]
    print(f"  c++ -std=c++20 main.cc {shlex.join(link)}")
    return 0


def list_kernels(arguments: argparse.Namespace) -> int:
    """Lists the kernels in this package, or those of a manifest."""
    flags = {"family": arguments.family, "target": arguments.target}
    filters = [*arguments.words, *(f"{key}={v}" for key, v in flags.items() if v is not None)]
    with loader.load(arguments.family_dir) as catalogue:
        if arguments.manifest is None:
            found = kernels.built_kernels()
        else:
            pack = manifest.load(arguments.manifest, catalogue.families)
            found = kernels.kernels_of(pack.kernels)
    kept = kernels.select(found, filters, catalogue.families)
    rows = [(k["name"], "runs here" if k["runs_here"] else "does not run here") for k in kept]
    show(arguments, kept, rows)
    if not arguments.json:
        print(f"{len(kept)} of {len(found)} kernels", file=sys.stderr)
    return 0


def explain(arguments: argparse.Namespace) -> int:
    """Says which kernel a problem gets on this machine, and why."""
    for path in arguments.pack:
        load_pack(path)
    found = kernels.explain(arguments.family, arguments.words, arguments.device)
    problem = " ".join([found["family"], *(f"{key}={v}" for key, v in found["problem"].items())])
    rows = [("problem", problem), *((key, found[key]) for key in ("device", "kernel", "reason"))]
    return show(arguments, found, rows)


def info(arguments: argparse.Namespace) -> int:
    """Shows the version, the CPU's features and the GPUs."""
    if arguments.cmake_dir:
        sys.stdout.buffer.write(os.fsencode(_machine.needed_cmake_dir()) + b"\n")  # not escaped
        return 0
    found = _machine.info()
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


def families(arguments: argparse.Namespace) -> int:
    """Shows each family's axes, with their values and defaults."""
    with loader.load(arguments.family_dir) as catalogue:
        known = catalogue.families
    for name in arguments.words:
        if name not in known:
            raise unknown("family", name, known)
    found = [kernels.describe(known[name]) for name in arguments.words or known]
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


def new_family(arguments: argparse.Namespace) -> int:
    """Writes a project with a family of your own, which builds and passes as it is."""
    folder = arguments.out or Path(arguments.name)
    skeleton.write(arguments.name, folder)
    package = _machine.cmake_dir()
    found = f"-Dkernstamp_DIR={package}" if package else "-DCMAKE_PREFIX_PATH=<your install>"
    print(f"Wrote {folder}. Its kernels scale rows to length 1 until you change them. Next:")
    print(f"  cd {shlex.quote(str(folder))}")
    print(f"  cmake -B build {shlex.quote(found)}")
    print("  cmake --build build")
    print("  ctest --test-dir build")
    return 0


def write_caffe2(arguments: argparse.Namespace) -> int:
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
