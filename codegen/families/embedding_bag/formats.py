"""The table formats."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A row is a run of units: floats, or bytes of codes."""

    struct: str  # its name in the kernels' headers
    bits: int  # of one column
    pair_bytes: int = 0  # of a row's scale and bias
    fused: bool = False  # whether they follow the codes

    @property
    def unit_bytes(self) -> int:
        """The size of a unit."""
        return max(1, self.bits // 8)

    @property
    def unit_columns(self) -> int:
        """The columns in a unit."""
        return max(1, 8 // self.bits)

    def code_bytes(self, dim: int) -> int:
        """The size of a row without its scale and bias."""
        return dim * self.bits // 8

    def row_bytes(self, dim: int) -> int:
        """The size of a whole row."""
        return self.code_bytes(dim) + (self.pair_bytes if self.fused else 0)


FORMATS = {
    "f32": Format("F32", 32),
    "f16": Format("F16", 16),
    "bf16": Format("BF16", 16),
    "u8": Format("U8", 8, pair_bytes=8),
    "u8_rowwise": Format("U8Rowwise", 8, pair_bytes=8, fused=True),
    "u4_rowwise": Format("U4Rowwise", 4, pair_bytes=4, fused=True),
    "u2_rowwise": Format("U2Rowwise", 2, pair_bytes=4, fused=True),
}
