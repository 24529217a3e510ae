"""Chooses the tensor-core keyswitch's shapes. gpu_layout.h explains steps, tiles and planes."""

from collections.abc import Mapping
from dataclasses import dataclass

from .decomposition import Decomposition

DEFAULTS = {"tile": 128, "few": 64}

MAX_FUSED = 3
STEP_WORDS = 32
TILE_ROWS = 16
KEY_STAGE_BYTES = 4 * 64 * STEP_WORDS  # a block takes four groups of columns
MAX_SHARED_BYTES = 64 * 1024  # Every GPU from sm_75 on gives a block this much.
MAX_STAGES = 5


@dataclass(frozen=True)
class Block:
    """One thread block has this shape."""

    name: str
    planes: int
    warp_rows: int
    warp_tiles: int
    resident_blocks: int  # on one multiprocessor

    @property
    def stages(self) -> int:
        """Shared memory holds this many steps at once."""
        digits = self.planes * self.warp_rows * self.warp_tiles * TILE_ROWS * STEP_WORDS
        return min(MAX_SHARED_BYTES // (KEY_STAGE_BYTES + digits), MAX_STAGES)

    @property
    def max_steps(self) -> int:
        """No 32-bit sum can overflow in a slice of the key that has this many steps.

        In a step, a sum gains one product of bytes for each word and plane. Key bytes and the
        lower planes are at most 255, and the top plane is signed.
        """
        return (2**31 - 1) // (STEP_WORDS * 255 * (255 * (self.planes - 1) + 128))


def fused_planes(digits: Decomposition) -> int:
    """The planes hold every digit, or all but +B/2 where base_log is a multiple of 8."""
    return min(-(-(digits.base_log or 1) // 8), digits.output_bits // 8, MAX_FUSED)


def constants(tile: int) -> Mapping[str, object]:
    """Returns the template's constants. A large batch runs in blocks of `tile` ciphertexts."""
    blocks = []
    for planes in range(1, MAX_FUSED + 1):
        blocks.append(Block(f"Few{planes}", planes, warp_rows=1, warp_tiles=2, resident_blocks=3))
        rows = tile // (4 * TILE_ROWS)
        blocks.append(Block(f"Many{planes}", planes, rows, warp_tiles=4, resident_blocks=2 // rows))
    return {"blocks": blocks, "fused_planes": fused_planes}
