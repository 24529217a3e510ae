"""Huge pages for torch's tables, since look-ups in small ones wait on page walks."""

import ctypes

from torch import Tensor

_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25  # Linux 6.1


def prefer_huge_pages(table: Tensor) -> None:
    """In place: no address or value changes. If the system refuses, small pages serve."""
    if not (table.is_cpu and table.is_contiguous()):
        return
    first = -(-table.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    end = (table.data_ptr() + table.nbytes) // _HUGE_PAGE * _HUGE_PAGE
    if end > first:
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(first), ctypes.c_size_t(end - first), _MADV_COLLAPSE
        )
