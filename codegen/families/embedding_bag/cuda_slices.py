"""Says how a CUDA lane loads its slice of a row, and which struct of cuda_formats.h decodes it."""

import math
import struct
from dataclasses import dataclass

from .formats import Format

WIDEST_LOAD = 16
_WIDEST_PAIR = 8


@dataclass(frozen=True)
class Slice:
    """One lane reads these bytes of a row."""

    name: str
    decoder: str
    size: int
    piece: int  # bytes in one load of the codes
    pair_piece: int  # and of the scale and bias
    fields: tuple[tuple[int, int], ...]  # each column's word, and its place in that word
    aligned: bool = True  # Otherwise it is loaded from any address.
    shifted: bool = False  # It lies at any address, and is cut from the aligned words around it.


def slice_of(form: Format, name: str, size: int, stride: int) -> Slice:
    """Loads are as wide as rows with no gaps allow."""
    stride = form.unit_bytes if form.block else stride
    in_row = form.fused or form.block
    pair_piece = math.gcd(form.pair_bytes, stride, _WIDEST_PAIR) if in_row else form.pair_bytes or 1
    columns = list(range(size * 8 // form.bits))
    if form.order == "halves":
        columns = columns[::2] + columns[1::2]
    fields = tuple(divmod(column, 32 // form.bits) for column in columns)
    piece = math.gcd(size, stride, WIDEST_LOAD)
    shifted = piece < 4 <= size and not form.is_classic
    piece = 1 if shifted else piece
    return Slice(name, decoder_of(form), size, piece, pair_piece, fields, shifted=shifted)


def decoder_of(form: Format) -> str:
    """Spells the struct with its arguments."""
    if form.is_classic:
        return form.meaning.upper() if form.is_float else f"Codes<{form.bits}, {form.pair_bytes}>"
    factor = 1 if form.meaning == "listed" else form.code_factor
    parts = [_codes(form), f"Real::{form.scale}", f"Real::{form.bias or 'none'}", str(factor)]
    if form.block:
        flags = (str(each).lower() for each in (form.place == "before", form.order == "halves"))
        parts += [str(form.block), *flags]
    return f"Scaled<{', '.join(parts)}>"


def _codes(form: Format) -> str:
    if form.meaning == "integer":
        return f"Integers<{form.bits}, {form.flip}, {form.offset}>"
    if form.meaning != "listed":
        return form.meaning.upper()
    values = [value * form.code_factor for value in form.values]
    if values[8:] == [-value for value in values[:8]] and all(map(_is_e5m2, values[:8])):
        sizes = bytes(struct.pack("<e", value)[1] for value in values[:8])
        return "Mirrored<{:#x}, {:#x}>".format(*struct.unpack("<2I", sizes))
    words = struct.unpack(f"<{len(values)}I", struct.pack(f"<{len(values)}f", *values))
    return f"Listed<{form.bits}, {', '.join(map(hex, words))}>"


def _is_e5m2(value: float) -> bool:
    """An E5M2 is the upper byte of an f16. The sign must be free for the code's own."""
    if not 0 <= value < 1 << 15:
        return False
    upper = b"\0" + struct.pack("<e", value)[1:]
    return bool(struct.unpack("<e", upper)[0] == value)
