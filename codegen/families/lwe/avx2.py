"""Blocking of the AVX2 keyswitch."""

from collections.abc import Mapping

DEFAULTS = {"tile": 6, "few": 4}

STEPS = 64  # A panel must hold all of a word's rows, so this is at least the most levels.
STRIPS = 4  # The panel then takes half of a first-level cache.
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


def constants(tile: int) -> Mapping[str, object]:
    """Returns the template's constants, for tiles of `tile` ciphertexts."""
    # `size` is the bytes of one step's digits. A block is a power of two, rounded up to tiles.
    blocks = {size: -(-DIGIT_BYTES // (size * STEPS * tile)) * tile for size in (4, 8)}
    return {
        "steps": STEPS,
        "strips": STRIPS,
        "blocks": blocks,
        "max_limb_base_log": max_limb_base_log(STEPS),
    }
