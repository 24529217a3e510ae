"""Builds the CMake projects that come with the package, in a cache, and never past a deadline."""

import contextlib
import fcntl
import hashlib
import math
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from .. import _machine, _native
from .._errors import Error
from ..codegen.model import ROOT

_SHOWN_LINES = 30
_KEPT_BYTES = 1 << 16  # of a line with no end


class OutOfTimeError(Exception):
    """The deadline has passed."""


class BuildError(Error):
    """A build failed. The message has the first compiler error in `log`, or else its end."""

    def __init__(self, what: str, log: Sequence[str]) -> None:
        errors = (i for i, line in enumerate(log) if re.search(r"[:)] (fatal )?error\b", line))
        first = next(errors, max(0, len(log) - _SHOWN_LINES))
        super().__init__("\n".join([f"{what}:", *log[first : first + _SHOWN_LINES]]))
        self.log = log


class Child:
    """Reads a program's output by lines. Leaving the block ends it, and all that it began."""

    def __init__(self, command: Sequence[str | Path], deadline: float) -> None:
        self._deadline = deadline
        self._pending = b""
        # What the tuner plans is not the user's workload.
        environment = {k: v for k, v in os.environ.items() if k != "KERNSTAMP_TRACE"}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        # Ninja ends its compilers only if it is asked to.
        for how, patience in ((signal.SIGTERM, 2), (signal.SIGKILL, None)):
            if self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self._process.pid, how)
                    self._process.wait(patience)
        if self._process.stdout is not None:
            self._process.stdout.close()

    def line(self, until: float = math.inf) -> str | None:
        """Returns None at the end. Raises TimeoutError at `until`, or else OutOfTimeError."""
        assert self._process.stdout is not None
        while b"\n" not in self._pending:
            now = time.monotonic()
            if now >= min(self._deadline, until):
                raise OutOfTimeError if now >= self._deadline else TimeoutError
            if select.select(
                [self._process.stdout], [], [], min(self._deadline - now, until - now, 60)
            )[0]:
                more = os.read(self._process.stdout.fileno(), _KEPT_BYTES)
                if not more and not self._pending:
                    return None
                self._pending = self._pending[-_KEPT_BYTES:] + (more or b"\n")
        line, _, self._pending = self._pending.partition(b"\n")
        return line.decode(errors="replace")

    def status(self) -> int:
        """Waits. A signal's number comes negated."""
        return self._process.wait()


@contextlib.contextmanager
def cache_for(kind: str, manifest: Path) -> Iterator[Path]:
    """Yields a folder that belongs to this manifest and package, and to one process at a time."""
    owner = [os.fsencode(path.resolve()) for path in (manifest, Path(__file__).parents[1])]
    digest = hashlib.sha256(b"\0".join([*owner, _native.VERSION.encode()])).hexdigest()
    folder = _machine.cache_folder() / f"{kind}-{digest[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another `kernstamp {kind}` is at work on {manifest}") from None
        yield folder


def check_tools() -> None:
    """Raises Error unless a project can be built here."""
    _check_compiler()
    _program("cmake")
    _program("ninja")
    _machine.needed_cmake_dir()


def cuda_obstacle() -> str | None:
    """Says why `build` would leave CUDA kernels out. It asks CMake, which takes a second."""
    if not _native.HAS_CUDA:
        return "this package has no CUDA"
    check_tools()
    with tempfile.TemporaryDirectory(prefix="kernstamp-") as folder:
        _configure("toolkit", Path(folder), {}, math.inf)
        return (Path(folder) / "obstacle.txt").read_text() or None


def build(
    project: str, folder: Path, settings: Mapping[str, object], deadline: float = math.inf
) -> None:
    """Configures tools/cmake/<project> in `folder`, and builds all that will build."""
    _configure(project, folder, settings, deadline)
    _run("the build failed", [_program("ninja"), "-C", folder, "-k0", f"-j{_jobs()}"], deadline)


def _configure(project: str, folder: Path, settings: Mapping[str, object], deadline: float) -> None:
    defined = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": _program("ninja"),
        "KERNSTAMP_TOOLKIT_OPTIONAL": "ON",
        "Python3_EXECUTABLE": sys.executable,
        "kernstamp_DIR": _machine.cmake_dir(),
        **settings,
    }
    source = ROOT / "tools" / "cmake" / project
    flags = [f"-D{key}={value}" for key, value in defined.items()]
    flags += ["-UCUDAToolkit_*", "-UCUDA_*"]  # The toolkit may have changed since the last build.
    _run(
        "CMake failed", [_program("cmake"), "-S", source, "-B", folder, "-GNinja", *flags], deadline
    )


def _check_compiler() -> None:
    """CMake's own complaint would come amid a page of its output."""
    if os.environ.get("CMAKE_TOOLCHAIN_FILE"):
        return  # That file may name the compiler.
    if named := os.environ.get("CXX", "").strip():
        if not (shutil.which(named) or shutil.which(named.split()[0])):
            raise Error(f"CXX is {named!r}, but there is no such compiler")
    elif not any(map(shutil.which, ("c++", "g++", "clang++"))):
        raise Error(
            "this command needs a C++ compiler, and the PATH has none; "
            "install GCC 11 or clang 14 at least, or set CXX"
        )


def cmake_list(folders: Iterable[Path]) -> str:
    """Raises Error for a path that CMake would split."""
    paths = list(map(str, folders))
    for path in paths:
        if ";" in path or path.count("[") != path.count("]"):
            raise Error(f"{path}: CMake cannot list a path with a ';' or an unmatched bracket")
    return ";".join(paths)


def _jobs() -> int:
    asked = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "")
    return int(asked) if re.fullmatch(r"[1-9][0-9]{0,3}", asked) else len(os.sched_getaffinity(0))


def _run(failure: str, command: Sequence[str | Path], deadline: float) -> None:
    with Child(command, deadline) as child:
        log = list(iter(child.line, None))
        if child.status():
            raise BuildError(failure, log)


def _program(name: str) -> str:
    """pip puts it beside Python, which need not be on the PATH."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        raise Error(f"{name} was not found; pip install 'kernstamp[build]' brings it")
    return found
