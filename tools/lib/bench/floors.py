"""The least time that this CPU could take to read some bytes."""

import functools
import time

_MOST_BYTES = 512 << 20  # past any cache
_BYTES_TO_TIME = 1 << 30


def read_seconds(size: float, among: int) -> float:
    """For `size` bytes, at the rate of reading `among` bytes in order, again and again."""
    return size / _rate(min(among, _MOST_BYTES))


@functools.cache
def _rate(size: int) -> float:
    memory = b"\1" * size
    fastest = float("inf")
    for _ in range(min(1000, max(3, _BYTES_TO_TIME // size))):
        began = time.perf_counter()
        memory.find(0)  # the C library's memchr
        fastest = min(fastest, time.perf_counter() - began)
    return size / fastest
