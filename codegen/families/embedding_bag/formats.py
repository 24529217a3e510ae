"""The table formats. C++'s and Python's lists of them, and the kernels' loads, come from these."""

from dataclasses import dataclass

from ...errors import GeneratorError
from ...model import Named

REAL_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "e8m0": 1}
# Its second zero is positive too, as GGUF reads it.
E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0)


@dataclass(frozen=True)
class Format:
    """A column is worth its code's value, times a scale, plus a bias. A float is its own value.

    A block is a run of columns that share a scale and a bias, which together are its pair.
    """

    name: str
    bits: int
    code: str | tuple[float, ...]  # It names a float or an integer, or lists each code's value.
    scale: str | None = None
    bias: str | None = None
    place: str = "after"  # The pair is "before" or "after" the codes, or "apart" from the table.
    block: int = 0  # With 0, a row is one block.
    order: str = "adjacent"  # With "halves", low nibbles hold the first half of a block.
    zero: int = 0  # This unsigned code is worth 0.
    rounding: str = "nearest"  # Otherwise the quantiser follows "ggml" or "torch" to the byte.
    served_by: str | None = None  # It has no kernels of its own, and uses that format's.

    @property
    def is_float(self) -> bool:
        """Such a table has no codes to scale."""
        return self.scale is None

    @property
    def is_classic(self) -> bool:
        """Floats and torch's rows have decoders of their own, which serve several formats each."""
        return self.is_float or self.rounding == "torch"

    @property
    def values(self) -> tuple[float, ...]:
        """Lists what each code is worth. Floats of 8 bits or more have no list."""
        count = 1 << self.bits
        if self.code in ("signed", "unsigned"):
            return tuple(float((code ^ self.flip) - self.offset) for code in range(count))
        return self.code if isinstance(self.code, tuple) else E2M1 if self.code == "e2m1" else ()

    @property
    def flip(self) -> int:
        """An integer code is worth (code ^ flip) - offset."""
        return 1 << self.bits - 1 if self.code == "signed" else 0

    @property
    def offset(self) -> int:
        """See `flip`."""
        return self.flip or self.zero

    @property
    def meaning(self) -> str:
        """This names an enumerator of encoding.h."""
        if self.code in ("signed", "unsigned"):
            return "integer"
        return "listed" if self.values else str(self.code)

    @property
    def code_factor(self) -> int:
        """A float cannot hold the greatest e8m0, so kernels halve it and double the codes."""
        return 2 if self.scale == "e8m0" else 1

    @property
    def pair_bytes(self) -> int:
        """A block's scale and bias take this many."""
        return sum(REAL_BYTES[each] for each in (self.scale, self.bias) if each)

    @property
    def fused(self) -> bool:
        """This holds if a row has one pair, and that is in the row."""
        return not self.is_float and not self.block and self.place != "apart"

    @property
    def element_bytes(self) -> int:
        """A float takes this many, and codes come in single bytes."""
        return max(1, self.bits // 8)

    @property
    def unit_columns(self) -> int:
        """A row is a run of units, each a float, a byte of codes, or a block with its pair."""
        return self.block or max(1, 8 // self.bits)

    @property
    def unit_bytes(self) -> int:
        """A unit takes this many."""
        return self.code_bytes(self.unit_columns) + (self.pair_bytes if self.block else 0)

    @property
    def codes_in_block(self) -> int:
        """A block's codes begin at this byte of it."""
        return self.pair_bytes if self.block and self.place == "before" else 0

    @property
    def pair_in_block(self) -> int:
        """A block's pair begins at this byte of it."""
        return self.code_bytes(self.block) if self.place == "after" else 0

    @property
    def summary(self) -> str:
        """This describes a row of codes in the public header."""
        pair = f"an {self.scale} scale{' and bias' if self.bias else ''}"
        if self.is_float:
            return ""
        if self.block:
            return f"GGUF's blocks of {self.block} columns, each {pair} and then the codes"
        return {
            "apart": "codes alone; Args::scale_bias holds each row's scale and bias",
            "after": f"codes{' from the low bits up' if self.bits < 8 else ''}, then {pair}",
            "before": f"{pair}, then the codes; {self.served_by}'s kernels serve it",
        }[self.place]

    def code_bytes(self, dim: int) -> int:
        """Measures so many columns without their scales and biases."""
        return dim * self.bits // 8

    def check_dim(self, dim: int) -> None:
        """Raises GeneratorError unless a row is whole units."""
        if dim % self.unit_columns:
            raise GeneratorError(
                f"{self.name} packs {self.unit_columns} columns into a "
                f"{'block' if self.block else 'byte'}, so dim must be a multiple of "
                f"{self.unit_columns}, and {dim} is not"
            )

    def row_bytes(self, dim: int) -> int:
        """Measures a whole row."""
        return dim // self.unit_columns * self.unit_bytes + (self.pair_bytes if self.fused else 0)


def _torch(name: str, bits: int, pair: str, place: str, served_by: str | None = None) -> Format:
    return Format(name, bits, "unsigned", pair, pair, place, rounding="torch", served_by=served_by)


def _gguf(name: str, bits: int, code: str, scale: str, zero: int = 0) -> Format:
    order = "halves" if bits == 4 else "adjacent"
    return Format(name, bits, code, scale, None, "before", 32, order, zero, "ggml")


# Programs and the C interface store the position of each, so a new one goes at the end.
_RECORDS = (
    Format("f32", 32, "f32"),
    Format("f16", 16, "f16"),
    Format("bf16", 16, "bf16"),
    _torch("u8", 8, "f32", "apart"),
    _torch("u8_rowwise", 8, "f32", "after"),
    _torch("u4_rowwise", 4, "f16", "after"),
    _torch("u2_rowwise", 2, "f16", "after"),
    # These are the rows of FBGEMM's table-batched look-ups.
    _torch("u8_scale_first", 8, "f16", "before", served_by="u8_rowwise"),
    _torch("u4_scale_first", 4, "f16", "before", served_by="u4_rowwise"),
    _torch("u2_scale_first", 2, "f16", "before", served_by="u2_rowwise"),
    Format("fp8_rowwise", 8, "e4m3", "f32"),
    _gguf("q8_0", 8, "signed", "f16"),
    _gguf("q4_0", 4, "unsigned", "f16", zero=8),
    _gguf("mxfp4", 4, "e2m1", "e8m0"),
)

FORMATS = {form.name: form for form in _RECORDS}


def format_of(value: object) -> Format:
    """Finds the record behind a value of the table axis."""
    return value.record if isinstance(value, Named) else FORMATS[str(value)]
