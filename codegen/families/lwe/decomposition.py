"""Derives a kernel's word widths and digits from its axes."""

from dataclasses import dataclass

from ...errors import GeneratorError
from ...model import ANY, Kernel

WORD_BITS = {"u64": (64, 64), "u64_u32": (64, 32), "u32": (32, 32)}


@dataclass(frozen=True)
class Decomposition:
    """`base_log` and `levels` are None where the call decides, and 0 with no keyswitch."""

    input_bits: int
    output_bits: int
    base_log: int | None
    levels: int | None

    @property
    def most_bits(self) -> int:
        """base_log * levels may not exceed this."""
        return min(self.input_bits - 1, self.output_bits)

    @property
    def state_bits(self) -> int:
        """The state is the narrowest integer that holds the rounded word and its sign."""
        kept = self.base_log * self.levels if self.base_log and self.levels else self.most_bits
        return 32 if kept < 32 else 64


def decomposition(kernel: Kernel) -> Decomposition:
    """Raises GeneratorError for a set that no keyswitch can have."""
    base_log, levels = (
        None if value == ANY else int(value)
        for value in (kernel.problem["base_log"], kernel.problem["levels"])
    )
    made = Decomposition(*WORD_BITS[str(kernel.problem["words"])], base_log, levels)
    if (base_log == 0) != (levels == 0):
        raise GeneratorError("base_log and levels must both be 0, for no keyswitch, or neither")
    if levels == 0 and made.input_bits != made.output_bits:
        raise GeneratorError("with no keyswitch, words must be 'u64' or 'u32'")
    if (kept := (base_log or 1) * (levels or 1)) > made.most_bits:
        raise GeneratorError(
            f"base_log * levels is at least {kept}, but {kernel.problem['words']} words allow "
            f"{made.most_bits}"
        )
    return made
