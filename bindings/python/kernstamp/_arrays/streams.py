"""Keeps the CUDA streams that calls have borrowed, and the faults that they have put off."""

import threading
from typing import NamedTuple

from .. import _native
from .._errors import Error

LEGACY = 1  # cudaStreamLegacy, which libraries call 0
PER_THREAD = 2
_MAX_KEPT = 64


class StreamHandle(NamedTuple):
    """Holds a cudaStream_t, and the library's object that keeps it alive."""

    handle: int
    owner: object = None


_lock = threading.RLock()
_kept: dict[tuple[int, int, int, bool], _native.Stream] = {}  # the least recently used first
_unchecked: dict[_native.Stream, None] = {}


def get(device: int, stream: StreamHandle, waits: bool) -> _native.Stream:
    """Calls that wait have a handle of their own, so they never report another call's fault."""
    thread = threading.get_ident() if stream.handle == PER_THREAD else 0
    key = (device, stream.handle, thread, waits)
    with _lock:
        found = _kept.pop(key, None) or _native.Stream(device, stream.handle, stream.owner, waits)
        _kept[key] = found
        evicted = _kept.pop(next(iter(_kept))) if len(_kept) > _MAX_KEPT else None
    del evicted  # outside the lock, since that waits for its stream
    return found


def default(device: int) -> _native.Stream | None:
    """Serves a call that waits, and has no array to name a stream. The CPU, -1, has none."""
    return None if device < 0 else get(device, StreamHandle(LEGACY), True)


def check_later(stream: _native.Stream) -> None:
    """Marks a stream that has work which no one waited for."""
    with _lock:
        _unchecked[stream] = None


def synchronize() -> None:
    """Waits for all calls made with `wait=False`, and raises Error if one found bad data.

    After replaying a graph of such calls, first wait for the stream that replayed it.

    Each stream reports its first fault. Those of further streams become notes on the exception.
    """
    with _lock:
        streams = list(_unchecked)
        for stream in streams:
            if not stream.captured:  # a graph may run again, and needs its stream to report to
                del _unchecked[stream]
    faults = []
    for stream in streams:
        try:
            stream.synchronize()
        except Error as fault:
            faults.append(fault)
    for other in faults[1:]:
        faults[0].add_note(f"On another stream: {other}")
    if faults:
        raise faults[0]
