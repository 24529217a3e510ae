"""Blocking of the keyswitch on the CPU."""

from collections.abc import Mapping

from ...targets import TARGETS

DEFAULTS = {"avx2": {"tile": 6, "few": 4}, "avx512": {"tile": 8, "few": 4}}

STEPS = 64  # A panel must hold all of a word's rows, so this is at least the most levels.
PANEL_BYTES = 16 * 1024  # This is half of a first-level cache.
DIGIT_BYTES = 64 * 1024  # of a block, on the stack
LIMB_BITS = 16
LIMB_ROWS = 2  # in one step


def max_limb_base_log(steps: int) -> int:
    """Returns the widest digit whose products with signed limbs cannot overflow a 32-bit sum."""
    largest_limb = 1 << (LIMB_BITS - 1)
    return max(
        base_log
        for base_log in range(1, LIMB_BITS)
        if steps * LIMB_ROWS * largest_limb * (1 << (base_log - 1)) < 2**31
    )


def constants(target: str, tile: int) -> Mapping[str, object]:
    """Returns the template's constants, for tiles of `tile` ciphertexts."""
    # `size` is the bytes of one step's digits. A block is a power of two, rounded up to tiles.
    blocks = {size: -(-DIGIT_BYTES // (size * STEPS * tile)) * tile for size in (4, 8)}
    return {
        "steps": STEPS,
        "strips": PANEL_BYTES // (STEPS * 2 * TARGETS[target].vector_bytes),
        "blocks": blocks,
        # The sums for a 32-bit word may wrap, so its digits need only fit a limb.
        "max_limb_base_logs": {8: max_limb_base_log(STEPS), 4: LIMB_BITS - 1},
    }
