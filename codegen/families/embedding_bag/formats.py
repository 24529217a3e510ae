"""The table formats. C++'s and Python's lists of them, and the kernels' loads, come from these."""

from dataclasses import dataclass
from typing import Literal

from ...errors import GeneratorError

_BITS = {"f32": 32, "f16": 16, "bf16": 16, "u8": 8, "u4": 4, "u2": 2}


@dataclass(frozen=True)
class Format:
    """A row is a run of units, each a float or a byte of codes from the low bits up."""

    name: str
    element: Literal["f32", "f16", "bf16", "u8", "u4", "u2"]
    pair: Literal["f32", "f16"] | None = None  # Codes have a scale and a bias of this type.
    pair_place: Literal["apart", "after", "before"] | None = None
    served_by: str | None = None  # It has no kernels of its own, and uses that format's.

    @property
    def bits(self) -> int:
        """A column takes this many."""
        return _BITS[self.element]

    @property
    def pair_bytes(self) -> int:
        """A row's scale and bias take this many."""
        return _BITS[self.pair] // 4 if self.pair else 0

    @property
    def fused(self) -> bool:
        """This holds if the scale and bias are in the row."""
        return self.pair_place in ("after", "before")

    @property
    def unit_bytes(self) -> int:
        """A unit takes this many."""
        return max(1, self.bits // 8)

    @property
    def unit_columns(self) -> int:
        """A unit holds this many."""
        return max(1, 8 // self.bits)

    @property
    def cuda_decoder(self) -> str:
        """This names a struct of cuda_formats.h."""
        return f"Codes<{self.bits}, {self.pair_bytes}>" if self.pair else self.element.upper()

    @property
    def summary(self) -> str:
        """This describes a row of codes in the public header."""
        pair = f"an {self.pair} scale and bias"
        return {
            None: "",
            "apart": "codes alone; Args::scale_bias holds each row's scale and bias",
            "after": f"codes from the low bits up, then {pair}",
            "before": f"{pair}, then the codes; {self.served_by}'s kernels serve it",
        }[self.pair_place]

    def code_bytes(self, dim: int) -> int:
        """Measures a row without its scale and bias."""
        return dim * self.bits // 8

    def check_dim(self, dim: int) -> None:
        """Raises GeneratorError unless a row is whole units."""
        if dim % self.unit_columns:
            raise GeneratorError(
                f"{self.name} packs {self.unit_columns} columns into a byte, so dim "
                f"must be a multiple of {self.unit_columns}, and {dim} is not"
            )

    def row_bytes(self, dim: int) -> int:
        """Measures a whole row."""
        return self.code_bytes(dim) + (self.pair_bytes if self.fused else 0)


# Programs and the C interface store the position of each, so a new one goes at the end.
_RECORDS = (
    Format("f32", "f32"),
    Format("f16", "f16"),
    Format("bf16", "bf16"),
    Format("u8", "u8", "f32", "apart"),
    Format("u8_rowwise", "u8", "f32", "after"),
    Format("u4_rowwise", "u4", "f16", "after"),
    Format("u2_rowwise", "u2", "f16", "after"),
    # These are the rows of FBGEMM's table-batched look-ups.
    Format("u8_scale_first", "u8", "f16", "before", served_by="u8_rowwise"),
    Format("u4_scale_first", "u4", "f16", "before", served_by="u4_rowwise"),
    Format("u2_scale_first", "u2", "f16", "before", served_by="u2_rowwise"),
)

FORMATS = {form.name: form for form in _RECORDS}
