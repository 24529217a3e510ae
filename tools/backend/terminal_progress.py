"""Shows a build's progress on the controlling terminal, since pip hides a backend's output."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator

_STEP = re.compile(rb"\[(\d+)/(\d+)\] ")  # Ninja's
_WITH_CUDA = b"-- The CUDA compiler identification"
_WITHOUT_CUDA = b"-- kernstamp builds for the CPU alone"
_MOST_SILENT_SECONDS = 20
_PIP_COLUMNS = 64  # Each line covers that of pip's spinner.


class Progress:
    """Picks a few lines to show from a build's output. They are whole, so they mix with pip's."""

    def __init__(self) -> None:
        self._began = self._last_shown = time.monotonic()
        self._tenths = -1

    def line_for(self, output: bytes) -> str | None:
        if output.startswith(_WITH_CUDA):
            return "kernstamp builds with CUDA; -C cmake.define.KERNSTAMP_CUDA=OFF is quicker"
        if output.startswith(_WITHOUT_CUDA):
            return output[3:].decode(errors="replace").rstrip()
        step = _STEP.match(output)
        done, steps = map(int, step.groups()) if step else (0, 0)
        if not 0 < done <= steps:
            return None
        now, tenths = time.monotonic(), 10 * done // steps
        if tenths == self._tenths and now - self._last_shown < _MOST_SILENT_SECONDS:
            return None
        self._tenths, self._last_shown = tenths, now
        minutes, seconds = divmod(int(now - self._began), 60)
        return f"kernstamp: built {done} of {steps} files in {minutes}:{seconds:02}"


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """Watches all that the block and its children print, and passes it on unchanged."""
    terminal = _open_terminal()
    if terminal is None:
        yield
        return
    os.environ["NINJA_STATUS"] = "[%f/%t] "
    _show(terminal, "kernstamp: configuring the build")
    sys.stdout.flush()
    original, (source, sink) = os.dup(1), os.pipe()
    relay = threading.Thread(target=_relay, args=(source, os.dup(1), terminal), daemon=True)
    relay.start()
    os.dup2(sink, 1)
    os.close(sink)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
        relay.join(5)  # A compiler cache's server may hold the pipe open for good.


def _open_terminal() -> int | None:
    """Returns None if there is none, or if the output is on it already."""
    if os.isatty(1) or os.environ.get("KERNSTAMP_PROGRESS") == "0":
        return None
    try:
        return os.open("/dev/tty", os.O_WRONLY)
    except OSError:
        return None


def _relay(source: int, sink: int, terminal: int) -> None:
    progress = Progress()
    with os.fdopen(source, "rb") as lines, os.fdopen(sink, "wb") as out:
        for line in lines:
            out.write(line)
            out.flush()
            if text := progress.line_for(line):
                _show(terminal, text)
    os.close(terminal)


def _show(terminal: int, text: str) -> None:
    with contextlib.suppress(OSError):  # The build outlives a terminal that is closed.
        if os.tcgetpgrp(terminal) == os.getpgrp():  # A job in the background stays quiet.
            os.write(terminal, f"\r  {text:<{_PIP_COLUMNS}}\n".encode())
