"""Blocking of the AVX2 keyswitch."""

from collections.abc import Mapping

DEFAULTS = {"tile": 6, "few": 4}

STEPS = 64  # of one panel; at least the most levels, so that a panel holds all of a word's rows
STRIPS = 4  # so that the panel takes half of a first-level cache
DIGIT_BYTES = 64 * 1024  # of a block, on the stack
LIMB_BITS = 16
LIMB_ROWS = 2  # in one step


def max_limb_base_log(steps: int) -> int:
    """The widest digits whose products with signed limbs cannot overflow a 32-bit sum."""
    largest_limb = 1 << (LIMB_BITS - 1)
    return max(
        base_log
        for base_log in range(1, LIMB_BITS)
        if steps * LIMB_ROWS * largest_limb * (1 << (base_log - 1)) < 2**31
    )


def constants(tile: int) -> Mapping[str, object]:
    """For tiles of this many ciphertexts."""
    # By the bytes of one step's digits: whole tiles that are at least a power of two.
    blocks = {size: -(-DIGIT_BYTES // (size * STEPS * tile)) * tile for size in (4, 8)}
    return {
        "steps": STEPS,
        "strips": STRIPS,
        "blocks": blocks,
        "max_limb_base_log": max_limb_base_log(STEPS),
    }
