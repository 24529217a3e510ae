"""Looks into a shared object without loading it, which would run its code."""

import mmap
import struct
from pathlib import Path

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<40xQ10xHH")  # the sections' offset, size of each and number
_SECTION = struct.Struct("<4xI16xQQI")  # type, offset, size and linked section
_SYMBOL = struct.Struct("<I2xH16x")  # the name's offset, and the section that defines it or 0
_DYNAMIC_SYMBOLS = 11


def is_cut_short(image: bytes) -> bool:
    """The section table comes last."""
    first, each, count = _HEADER.unpack_from(image[:64].ljust(64, b"\0"))
    return image.startswith(_MAGIC) and bool(first + each * count > len(image))


def exports(path: Path, symbol: str) -> bool:
    """A file that is no whole shared object exports nothing. The file must not be empty."""
    wanted = symbol.encode() + b"\0"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        if data[: len(_MAGIC)] != _MAGIC:
            return False
        try:
            first, each, count = _HEADER.unpack_from(data)
            sections = [_SECTION.unpack_from(data, first + each * i) for i in range(count)]
            for kind, start, size, link in sections:
                if kind == _DYNAMIC_SYMBOLS:
                    names = sections[link][1]
                    return any(
                        section and data[names + name : names + name + len(wanted)] == wanted
                        for name, section in _SYMBOL.iter_unpack(data[start : start + size])
                    )
        except (struct.error, IndexError, OverflowError):
            return False
    return False
