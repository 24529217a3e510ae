"""Shapes of the tensor-core keyswitch. gpu_layout.h explains steps, tiles and planes."""

from collections.abc import Mapping
from dataclasses import dataclass

from .decomposition import Decomposition

DEFAULTS = {"tile": 128, "few": 64}

MAX_FUSED = 3
STEP_WORDS = 32
TILE_ROWS = 16
KEY_STAGE_BYTES = 4 * 64 * STEP_WORDS  # a block takes four groups of columns
MAX_SHARED_BYTES = 64 * 1024  # what every GPU from sm_75 on gives a block
MAX_STAGES = 5


@dataclass(frozen=True)
class Block:
    """The work of one thread block."""

    name: str
    planes: int
    warp_rows: int
    warp_tiles: int
    residents: int  # blocks that one multiprocessor should hold

    @property
    def stages(self) -> int:
        """Steps in shared memory at once."""
        digits = self.planes * self.warp_rows * self.warp_tiles * TILE_ROWS * STEP_WORDS
        return min(MAX_SHARED_BYTES // (KEY_STAGE_BYTES + digits), MAX_STAGES)

    @property
    def max_steps(self) -> int:
        """The longest slice of the key for which no 32-bit sum can overflow.

        In a step, a sum gains one product of bytes for each word and plane. Key bytes and the
        lower planes are at most 255, and the top plane is signed.
        """
        return (2**31 - 1) // (STEP_WORDS * 255 * (255 * (self.planes - 1) + 128))


def fused_planes(digits: Decomposition) -> int:
    """Enough for every digit, or for all but +B/2 where base_log is a multiple of 8."""
    return min(-(-(digits.base_log or 1) // 8), digits.output_bits // 8, MAX_FUSED)


def constants(tile: int) -> Mapping[str, object]:
    """For large batches in blocks of `tile` ciphertexts."""
    blocks = []
    for planes in range(1, MAX_FUSED + 1):
        blocks.append(Block(f"Few{planes}", planes, warp_rows=1, warp_tiles=2, residents=3))
        rows = tile // (4 * TILE_ROWS)
        blocks.append(Block(f"Many{planes}", planes, rows, warp_tiles=4, residents=2 // rows))
    return {"blocks": blocks, "fused_planes": fused_planes}
