"""Runs each family's benchmark program, and its scripts that call peers from Python."""

import functools
import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lib import setup
from lib.bench import results
from lib.bench.results import Case, Time

BENCHMARKS = setup.ROOT / "benchmarks"
FAMILIES = ("embedding_bag", "training", "fill", "solve", "lwe", "msm", "ntt")
SCRIPTS_ALONE = ("training",)  # These have no program.
# Their contenders take turns. The others would make their tables again at each turn.
_INTERLEAVED = ("fill", "solve", "lwe", "ntt")


@dataclass(frozen=True)
class Script:
    """`modules` are fetched if they are missing. `target` is a peer that CMake builds."""

    family: str
    device: str
    file: str
    modules: tuple[str, ...]
    target: str | None = None


SCRIPTS = (
    Script("embedding_bag", "cpu", "beside_peers.py", ("torch", "fbgemm_gpu")),
    Script("embedding_bag", "cpu", "python_call.py", ("torch",)),
    Script("embedding_bag", "cpu", "torch_model.py", ("torch",)),
    Script("embedding_bag", "gpu", "torch_model.py", ("torch",)),
    Script("embedding_bag", "cpu", "converted.py", ("torch",)),
    Script("embedding_bag", "gpu", "converted.py", ("torch",)),
    Script("embedding_bag", "gpu", "beside_torch.py", ("torch",)),
    Script("embedding_bag", "gpu", "many_tables.py", ("torch",)),
    Script("embedding_bag", "cpu", "sparse_matmul.py", ("scipy",)),
    Script("embedding_bag", "gpu", "sparse_matmul.py", ("scipy", "torch")),
    Script("embedding_bag", "cpu", "formats.py", ("torch",)),
    Script("embedding_bag", "gpu", "formats.py", ("torch",)),
    Script("embedding_bag", "cpu", "quantizer.py", ("torch",)),
    Script("training", "cpu", "cpu_training.py", ("torch", "fbgemm_gpu")),
    Script("training", "gpu", "gpu_training.py", ("torch",)),
    Script("training", "cpu", "sharded_step.py", ("torch",)),
    Script("training", "gpu", "sharded_step.py", ("torch",)),
    Script("solve", "cpu", "solve_beside_peers.py", ("torch",), "eigen_peer"),
    Script("solve", "cpu", "linalg.py", ("torch",), "eigen_peer"),
    Script("solve", "gpu", "linalg.py", ("torch",)),
    Script("msm", "cpu", "msm_peers.py", ("ckzg", "py_arkworks_bls12381")),
)


def run_program(
    build: Path,
    family: str,
    devices: Sequence[str],
    wanted: str,
    every_kernel: bool,
    machine: dict[str, str],
) -> Iterator[Case]:
    """Adds what the program knows of the hardware to `machine`."""
    program = build / "bin" / f"{family}_bench"
    command = [str(program), *(["--every-kernel"] * every_kernel)]
    listed = subprocess.run(
        [*command, "--benchmark_list_tests"], capture_output=True, text=True, check=False
    )
    if listed.returncode:
        raise setup.ToolError(f"{program.name}: {listed.stderr.strip()}")
    every = dict.fromkeys(_split(name)[0] for name in listed.stdout.split())
    names = [n for n in every if n.split("/")[1] in devices and re.search(wanted, f"{n}/")]
    if not names:
        return
    setup.step(f"{program.name}: {len(names)} cases")
    flags = [
        f"--benchmark_filter=^({'|'.join(names)})/[^/]+/iterations:",
        "--benchmark_format=json",
    ]
    flags.append(f"--benchmark_enable_random_interleaving={str(family in _INTERLEAVED).lower()}")
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    if done.returncode:
        raise setup.ToolError(f"{program.name} failed:\n{done.stderr}")
    report = json.loads(done.stdout)
    machine.update(
        {
            key: report["context"][key]
            for key in ("CPU", "GPU", "compiler")
            if key in report["context"]
        }
    )
    cases = cases_in(report, _recorded(machine.get("GPU", "")), every_kernel)
    yield from sorted(cases, key=lambda case: names.index(case.name))


def cases_in(
    report: Mapping[str, Any], recorded: Mapping[str, Mapping[str, float]], every_kernel: bool
) -> Iterator[Case]:
    """A benchmark's name is its case, and then a kernel, a peer or "floor"."""
    figures: dict[str, dict[str, dict[str, float]]] = {}
    for result in report["benchmarks"]:
        case, who = _split(result["run_name"])
        own = figures.setdefault(case, {}).setdefault(who, {})
        own[result["aggregate_name"]] = result["real_time"] / 1e6
    for case, contenders in figures.items():
        kernels = [who for who in contenders if who.startswith(f"{case.partition('/')[0]}.")]
        base = contenders[kernels[0] if kernels else next(iter(contenders))]["median"]
        listed = []
        for who, own in contenders.items():
            ours = who in kernels or who == results.OURS
            role = "ours" if ours else "floor" if who == results.FLOOR else "peer"
            name = results.OURS if ours and not every_kernel else who
            seconds, kernel = own["median"], who if who in kernels else ""
            if seconds > 0 and base > 0:  # a difference of two times may not be
                listed.append(
                    Time(name, role, seconds, own["spread"] / seconds, seconds / base, kernel)
                )
        if any(time.role == "ours" for time in listed):
            yield with_recorded(Case(case, "call", _by_role(listed)), recorded)


def with_recorded(case: Case, recorded: Mapping[str, Mapping[str, float]]) -> Case:
    """Adds the peers that have a recorded time for this case."""
    found = {peer: times[case.name] / 1e6 for peer, times in recorded.items() if case.name in times}
    if not found:
        return case
    base = next(time.seconds / time.ratio for time in case.times if time.role == "ours")
    peers = [Time(f"{peer}, recorded", "peer", own, 0, own / base) for peer, own in found.items()]
    return Case(case.name, case.per, _by_role([*case.times, *peers]))


def run_script(script: Script, wanted: str, machine: dict[str, str]) -> Iterator[Case]:
    """With the main build's Python package. Its arguments are the filter and the device."""
    setup.step(script.file)
    path = os.pathsep.join(map(str, (setup.MAIN_BUILD / "python", setup.ROOT / "tools")))
    command: Sequence[str | Path] = [
        sys.executable,
        BENCHMARKS / script.file,
        wanted,
        script.device,
    ]
    environment = {**os.environ, "PYTHONPATH": path}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        for line in child.stdout or ():
            if line.startswith(results.MARK):
                case = results.case_from(json.loads(line.removeprefix(results.MARK)))
                yield with_recorded(case, _recorded(machine.get("GPU", "")))
            elif version := re.fullmatch(r"@version (\S+) (.*)\n", line):
                machine.setdefault(version[1], version[2])
            else:
                print(line, end="", flush=True)
    if child.returncode:
        raise setup.ToolError(f"{script.file} failed, with exit status {child.returncode}")


def _by_role(times: Sequence[Time]) -> list[Time]:
    return sorted(times, key=lambda time: results.ROLES.index(time.role))


def _split(name: str) -> tuple[str, str]:
    case, _, who = name.partition("/iterations:")[0].rpartition("/")
    return case, who


@functools.cache
def _recorded(gpu: str) -> Mapping[str, Mapping[str, float]]:
    """The microseconds of peers that are not run here, by peer and case."""
    cards = tomllib.loads((BENCHMARKS / "best_known.toml").read_text())
    return next((peers for card, peers in cards.items() if card in gpu), {})
