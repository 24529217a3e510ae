"""Moves torch's tables into huge pages, since look-ups in small ones wait on page walks."""

import contextlib
import ctypes
import functools
import mmap
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14
_MADV_COLLAPSE = 25  # Linux 6.1
# These are bits of an entry of /proc/self/pagemap.
_EXCLUSIVE = np.uint64(1 << 56)
_PRESENT = np.uint64(1 << 63)


def advise_huge_pages(new: Tensor) -> Tensor:
    """Memory that is not yet touched gets them at no cost, and then has far fewer page faults."""
    if new.nbytes >= _HUGE_PAGE and (pages := _whole_pages(new)):
        size = ctypes.c_size_t(pages.stop - pages.start)
        _libc().madvise(ctypes.c_void_p(pages.start), size, _MADV_HUGEPAGE)
    return new


def zeros_in_huge_pages(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return advise_huge_pages(torch.empty(shape, dtype=torch.float32, device=device)).zero_()


def scratch(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A large one on the CPU is mapped, since glibc's heap would keep several that were freed."""
    if device.type != "cpu" or (size := count * dtype.itemsize) < 2 * _HUGE_PAGE:
        return torch.empty(count, dtype=dtype, device=device)
    pages = mmap.mmap(-1, size + -size % _HUGE_PAGE, mmap.MAP_PRIVATE)
    return advise_huge_pages(torch.frombuffer(pages, dtype=dtype))[:count]


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _whole_pages(table: Tensor) -> range:
    """Lists the addresses of the huge pages that lie within it."""
    if not (table.is_cpu and table.is_contiguous()):
        return range(0)
    first = -(-table.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    return range(first, (table.data_ptr() + table.nbytes) // _HUGE_PAGE * _HUGE_PAGE, _HUGE_PAGE)


def prefer_huge_pages(table: Tensor) -> None:
    """No address or value changes. If the system refuses, small pages serve.

    Pages that another process shares, as after a fork, are left alone, since each would get a copy.
    """
    if not (starts := _whole_pages(table)):
        return
    madvise, size = _libc().madvise, 8 * _HUGE_PAGE // mmap.PAGESIZE
    with contextlib.suppress(OSError), Path("/proc/self/pagemap").open("rb", 0) as pages:
        for start in starts:
            entries = np.frombuffer(
                os.pread(pages.fileno(), size, start // mmap.PAGESIZE * 8), "u8"
            )
            if not (entries & (_PRESENT | _EXCLUSIVE) == _PRESENT).any():
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(_HUGE_PAGE), _MADV_COLLAPSE)
