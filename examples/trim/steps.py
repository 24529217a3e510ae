"""Traces, tunes and trims main.cc, and prints what each step bought.

With --gpu it takes model.cc instead. It needs `pip install 'kernstamp[build]'`.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

PARSER = argparse.ArgumentParser(description=__doc__)
PARSER.add_argument("folder", nargs="?", type=Path, default="build", help="it writes only there")
PARSER.add_argument("--gpu", action="store_true", help="needs a GPU and a CUDA toolkit")
OPTIONS = PARSER.parse_args()
FOLDER = OPTIONS.folder.absolute()
PROGRAM, ROUNDS = ("model.cc", 3) if OPTIONS.gpu else ("main.cc", 15)
SEEN = FOLDER / "seen.toml"
KERNSTAMP = [sys.executable, "-m", "kernstamp"]


def output(*command: str | Path, **variables: str) -> str:
    """Of a program that must succeed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for pip's CMake
    environment = {**os.environ, "PATH": path, **variables}
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}{command[0]} failed")
    return done.stdout


def build(target: str, keep_as: str, manifest: Path | str = "") -> float:
    """Leaves a stripped copy of the program. Returns the seconds that its kernels took."""
    package = output(*KERNSTAMP, "info", "--cmake-dir").strip()
    settings = [f"-Dkernstamp_DIR={package}", f"-DSEEN={manifest}", "-DCMAKE_BUILD_TYPE=Release"]
    settings.append(f"-DPROGRAM={PROGRAM}")
    began = time.monotonic()
    output("cmake", "-S", Path(__file__).parent, "-B", FOLDER, "-GNinja", *settings)
    if manifest:
        output("cmake", "--build", FOLDER, "--target", "seen")
    seconds = time.monotonic() - began
    output("cmake", "--build", FOLDER, "--target", target)
    output("strip", shutil.copy(FOLDER / target, FOLDER / f"step_{keep_as}"))
    return seconds


def compare(steps: list[str]) -> None:
    """The programs take turns, and their checksums must agree. The quietest turn counts."""
    times: dict[str, dict[str, list[float]]] = {}
    checksums: dict[str, float] = {}
    for step in steps * ROUNDS:
        for stage, _, checksum, seconds in map(
            str.split, output(FOLDER / f"step_{step}").splitlines()
        ):
            if not math.isclose(
                checksums.setdefault(stage, float(checksum)), float(checksum), rel_tol=1e-5
            ):
                sys.exit(f"{stage}: the {step} program gives another result")
            times.setdefault(stage, {}).setdefault(step, []).append(float(seconds))
    print(f"\n{'':<12}" + "".join(f"{step:>20}" for step in steps))
    for stage, own in times.items():
        best = [min(own[step]) for step in steps]
        print(f"{stage:<12}" + "".join(f"{t * 1e6:9.1f} us ({best[0] / t:.2f}x)" for t in best))
    print(f"{'checksums':<12}{'':20}" + f"{'agree':>20}" * (len(steps) - 1))
    sizes = [(FOLDER / f"step_{step}").stat().st_size for step in steps]
    print(f"{'stripped':<12}" + "".join(f"{size / 1e3:17.0f} KB" for size in sizes))


def main() -> None:
    """The three steps."""
    build("stock", "stock")
    SEEN.unlink(missing_ok=True)
    output(FOLDER / "stock", KERNSTAMP_TRACE=str(SEEN))
    seconds = build("trimmed", "trimmed", SEEN)
    print(f"Traced into {SEEN}. Its kernels built in {seconds:.0f} s.", flush=True)
    print(output(*KERNSTAMP, "tune", SEEN), end="")
    build("trimmed", "tuned", SEEN)
    compare(["stock", "trimmed", "tuned"])


main()
