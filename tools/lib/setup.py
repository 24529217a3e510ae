"""Fetches what a script needs, and runs builds. Imports the standard library alone."""

import importlib.util
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
MAIN_BUILD = Path(os.environ.get("KERNSTAMP_BUILD") or BUILD / "main")
# CMake names a folder in the user's build tree, since ROOT may be an install.
_VENV = Path(os.environ.get("KERNSTAMP_VENV") or BUILD / "venv")
_MIN_CMAKE = (3, 24)

# PyPI requirements, by the module or program that each provides.
_REQUIREMENTS = {
    "fbgemm_gpu": "fbgemm-gpu-cpu==1.8.0 torch==2.13.*",  # it names no torch, but needs this one
    "jinja2": "jinja2>=3.1",
    "auditwheel": "auditwheel>=6",
    "cmake": "cmake>=3.24",
    "nanobind": "nanobind>=2.10",
    "xdist": "pytest-xdist",
    "py_arkworks_bls12381": "py-arkworks-bls12381",
    "pytest": "pytest>=8",
}
_PROGRAMS = ("cmake", "ninja", "patchelf")


class ToolError(Exception):
    """Shown as its message alone, with no traceback."""


def main(body: Callable[[], int]) -> NoReturn:
    """Runs a script's body and exits with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be UTF-8
    try:
        sys.exit(body())
    except (ToolError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def require(*names: str) -> None:
    """Returns once these modules and programs can be used.

    Whatever is missing goes into build/venv, and the script starts again in there. Nothing is
    fetched on a machine that has it all.
    """
    inside = Path(sys.prefix).resolve() == _VENV.resolve()
    if inside:
        os.environ["PATH"] = f"{_VENV / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
    missing = " ".join(_REQUIREMENTS.get(name, name) for name in names if not _has(name)).split()
    if not missing:
        return
    python = _VENV / "bin" / "python"
    if inside:
        print(f"Fetching {', '.join(missing)} into {_VENV}", file=sys.stderr)
        run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *missing])
        importlib.invalidate_caches()
        return
    if not (python.exists() and (_VENV / "ready").exists()):
        _make_venv()
    sys.stdout.flush()
    os.execv(python, [str(python), *sys.argv])


def run(command: Sequence[str | Path], *, env: Mapping[str, str] | None = None) -> None:
    """Runs a program with its output shown, and raises if it fails."""
    words = [str(word) for word in command]
    sys.stdout.flush()
    if status := subprocess.run(words, env={**os.environ, **(env or {})}, check=False).returncode:
        raise ToolError(f"exit status {status} from: {shlex.join(words)}")


def build(
    folder: Path, *, source: Path = ROOT, options: Sequence[str] = (), targets: Sequence[str] = ()
) -> None:
    """Configures and builds with CMake and Ninja."""
    python = [f"-D{name}_EXECUTABLE:FILEPATH={sys.executable}" for name in ("Python", "Python3")]
    quiet = ["--log-level=WARNING", "--no-warn-unused-cli"]
    run(["cmake", "-S", source, "-B", folder, "-G", "Ninja", *quiet, *python, *options])
    run(["cmake", "--build", folder, *(["--target", *targets] if targets else [])])


def step(text: str) -> None:
    """Announces a stage."""
    print(f"\n== {text} [{time.strftime('%H:%M:%S')}]", flush=True)


def _has(name: str) -> bool:
    if name not in _PROGRAMS:
        spec = importlib.util.find_spec(name)
        return spec is not None and spec.origin is not None  # A stray folder has a spec too.
    if shutil.which(name) is None:
        return False
    shown = subprocess.run([name, "--version"], capture_output=True, text=True, check=False).stdout
    version = re.search(r"(\d+)\.(\d+)", shown)
    return bool(version and (name != "cmake" or (int(version[1]), int(version[2])) >= _MIN_CMAKE))


def _make_venv() -> None:
    # Debian's Python has no ensurepip until python3-venv is installed; its own pip then serves.
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    if not has_ensurepip and importlib.util.find_spec("pip") is None:
        raise ToolError(
            "this Python has neither pip nor ensurepip; on Debian, install python3-venv"
        )
    extra = [] if has_ensurepip else ["--without-pip"]
    run([sys.executable, "-m", "venv", "--clear", "--system-site-packages", *extra, _VENV])
    (_VENV / "ready").touch()
