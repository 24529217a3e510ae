"""Derives the constants of a prime field in Montgomery form."""

from dataclasses import dataclass

WORD_BITS = 64


def words(value: int, count: int, bits: int = WORD_BITS) -> list[int]:
    """Splits a number into words, lowest first."""
    return [value >> (bits * i) & ((1 << bits) - 1) for i in range(count)]


@dataclass(frozen=True)
class Field:
    """Its elements are fully reduced, and stored multiplied by `radix`."""

    modulus: int

    @property
    def limbs(self) -> int:
        return 4 if self.modulus.bit_length() <= 4 * WORD_BITS else 6

    @property
    def radix(self) -> int:
        """This is Montgomery's R."""
        return 1 << (WORD_BITS * self.limbs)

    @property
    def inverse(self) -> int:
        """Returns -1 / modulus, in one word."""
        return -pow(self.modulus, -1, 1 << WORD_BITS) % (1 << WORD_BITS)

    def holds(self, multiple: int) -> bool:
        """Returns whether this many moduli fit in the limbs, with no further word."""
        return multiple * self.modulus <= self.radix

    def montgomery(self, value: int) -> int:
        return value * self.radix % self.modulus

    def constants(self) -> dict[str, int]:
        """Hand-written code uses these constants by these names."""
        return {
            "modulus": self.modulus,
            "half": self.modulus // 2,
            "one": self.montgomery(1),
            "radix": self.montgomery(self.radix),
        }
