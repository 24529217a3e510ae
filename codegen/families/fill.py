"""Fills. The value, the pitch and the list of ranges are run-time arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from ..model import AUTO, Axis, Kernel, ShippedFamily, Value
from ..targets import TARGETS, VECTOR_TARGETS

WIDTHS = (8, 16, 32, 64, 128)
PATTERN_BYTES = 16
WORD_BITS = 64
KIB = 1024
# Streaming stores pay only where they cover whole cache lines, and many of them.
SHORTEST_STREAMED_ROW = 4 * KIB
# Within the first-level cache, vector stores are as quick as a string store, and start sooner.
SHORTEST_STRING = 32 * KIB
# On Zen 5 they are quicker within the second-level cache too.
SHORTEST_DISTANT_STRING = 1024 * KIB

_DEFAULTS = {
    "scalar": {"unroll": 4},
    **{name: {"unroll": 8, "stream": 32 * KIB} for name in VECTOR_TARGETS},
    "cuda": {"unroll": 2, "threads": 256},
}
_UNROLL = Axis("unroll", (AUTO,), (AUTO,), (1, 2, 4, 8, 16), prefix="u")
_STREAM = Axis(  # KiB; 0 is never
    "stream", (AUTO,), (AUTO,), range(256 * KIB + 1), prefix="s", tries=(0, KIB, 8 * KIB, 32 * KIB)
)
_THREADS = Axis("threads", (AUTO,), (AUTO,), (32, 64, 128, 256, 512, 1024), prefix="t")


@dataclass(frozen=True)
class Element:
    """Elements of one width lie like this in the two 64-bit words of a pattern."""

    bits: int
    ones: int  # a word with 1 in each element, so that multiplying by it repeats a value
    counts: tuple[int, int]  # the two words of the elements 0, 1, 2, ...


def element(bits: int) -> Element:
    """Works out the constants of one width."""
    shifts = range(0, 2 * WORD_BITS, bits)
    ones = sum(1 << shift for shift in shifts if shift < WORD_BITS)
    high, low = divmod(sum(index << shift for index, shift in enumerate(shifts)), 1 << WORD_BITS)
    return Element(bits, ones, (low, high))


class Fill(ShippedFamily):
    """Writes one value, or an index sequence, over memory."""

    name = "fill"
    axes = (Axis("bits", WIDTHS, numbers=WIDTHS, prefix="b", shares_file=True),)
    schedules = MappingProxyType(
        {
            "scalar": (_UNROLL,),
            **dict.fromkeys(VECTOR_TARGETS, (_UNROLL, _STREAM)),
            "cuda": (_UNROLL, _THREADS),
        }
    )

    def settle(self, kernel: Kernel) -> Mapping[str, Value]:
        defaults = _DEFAULTS[kernel.target]
        return {
            key: defaults[key] if value == AUTO else value for key, value in kernel.schedule.items()
        }

    def constants(self, kernel: Kernel) -> Mapping[str, object]:
        stride = _stride(kernel)
        return {
            "schedule": kernel.schedule,
            "elements": {bits: element(bits) for bits in WIDTHS},
            "offsets": range(0, _step(kernel), stride),
            "step": _step(kernel),
            "stream_bytes": _stream_bytes(kernel),
            "shortest_streamed_row": SHORTEST_STREAMED_ROW,
            "string_bytes": SHORTEST_STRING,
            "distant_string_bytes": SHORTEST_DISTANT_STRING,
        }

    def cases(self, kernel: Kernel) -> Sequence[Mapping[str, int]]:
        return [{"step": _step(kernel), "stream": _stream_bytes(kernel)}]


def _stream_bytes(kernel: Kernel) -> int:
    """Stores stream from this size on, and never if it is 0."""
    return int(kernel.schedule.get("stream", 0)) * KIB


def _stride(kernel: Kernel) -> int:
    """Counts the bytes from one of a thread's stores to its next."""
    store = max(PATTERN_BYTES, TARGETS[kernel.target].vector_bytes)
    return store * int(kernel.schedule.get("threads", 1))


def _step(kernel: Kernel) -> int:
    return _stride(kernel) * int(kernel.schedule["unroll"])


FAMILY = Fill()
