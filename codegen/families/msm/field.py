"""A prime field in Montgomery form, and its constants."""

from dataclasses import dataclass

WORD_BITS = 64


def words(value: int, count: int, bits: int = WORD_BITS) -> list[int]:
    """Lowest first."""
    return [value >> (bits * i) & ((1 << bits) - 1) for i in range(count)]


@dataclass(frozen=True)
class Field:
    """Its elements are fully reduced, and stored multiplied by `radix`."""

    modulus: int

    @property
    def limbs(self) -> int:
        """The 64-bit words of an element."""
        return 4 if self.modulus.bit_length() <= 4 * WORD_BITS else 6

    @property
    def radix(self) -> int:
        """Montgomery's R."""
        return 1 << (WORD_BITS * self.limbs)

    @property
    def inverse(self) -> int:
        """-1 / modulus, in one word."""
        return -pow(self.modulus, -1, 1 << WORD_BITS) % (1 << WORD_BITS)

    def holds(self, multiple: int) -> bool:
        """Whether this many moduli fit in the limbs, with no further word."""
        return multiple * self.modulus <= self.radix

    def montgomery(self, value: int) -> int:
        """The stored form."""
        return value * self.radix % self.modulus

    def constants(self) -> dict[str, int]:
        """Those that hand-written code uses, by their names there."""
        return {
            "modulus": self.modulus,
            "half": self.modulus // 2,
            "one": self.montgomery(1),
            "radix": self.montgomery(self.radix),
        }
