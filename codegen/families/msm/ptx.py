"""Writes field arithmetic as PTX carry chains on 32-bit words.

ptxas joins mad.lo and mad.hi of the same factors into one wide instruction, if their words make an
aligned pair. So products at even and odd positions are summed apart, in the registers e and o.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .field import Field, words

_Row = tuple[Mapping[int, str], str]  # words of one factor by position, and a word of the other


@dataclass(frozen=True)
class Routine:
    """The operands of this asm statement are the result's 64-bit limbs, then each input's."""

    inputs: str  # a letter each
    lines: list[str]


def routines(field: Field) -> dict[str, Routine]:
    """Squares and sums of products save work only where three moduli fit in the limbs.

    templates/msm/cuda_factors.cuh says what the routines for five moduli do.
    """
    made = {"add": _add(field), "sub": _sub(field), "mul": _mul(field)}
    if field.holds(3):
        made |= {"sqr": _sqr(field), "mul_add": _mul_add(field)}
    if field.holds(5):
        made |= {
            "loose_mul": _loose_mul(field),
            "shift_down": _shift_down(field),
            "split_mul": _split_mul(field),
            "tighten": _tighten(field),
        }
    return made


def _names(letter: str, field: Field) -> list[str]:
    return [f"{letter}{j}" for j in range(2 * field.limbs)]


def _constant(field: Field, value: int) -> list[str]:
    return [f"{word:#x}" for word in words(value, 2 * field.limbs, 32)]


def _modulus(field: Field, times: int = 1) -> list[str]:
    return _constant(field, times * field.modulus)


def _routine(field: Field, inputs: str, body: list[str]) -> Routine:
    """The body leaves its result in t."""
    n = field.limbs
    arrays = ", ".join(f"{letter}<{2 * n}>" for letter in f"{inputs}st")
    lines = [f".reg .u32 {arrays}, e<{4 * n + 1}>, o<{4 * n + 1}>, m, top;", ".reg .pred borrow;"]
    for k, letter in enumerate(inputs, 1):
        lines += [
            f"mov.b64 {{{letter}{2 * j}, {letter}{2 * j + 1}}}, %{k * n + j};" for j in range(n)
        ]
    packed = [f"mov.b64 %{j}, {{t{2 * j}, t{2 * j + 1}}};" for j in range(n)]
    return Routine(inputs, [*lines, *body, *packed])


def _ripple(op: str, out: Sequence[str], left: Sequence[str], right: Sequence[str]) -> list[str]:
    return [
        f"{op}{'c' if j else ''}.cc.u32 {o}, {x}, {y};"
        for j, (o, x, y) in enumerate(zip(out, left, right, strict=True))
    ]


def _sum_and_trim(field: Field, left: Sequence[str], right: Sequence[str], top: str) -> list[str]:
    """t = left + right, less the modulus if it is that large. `top` is the word above them."""
    total = _ripple("add", _names("t", field), left, right)
    if field.holds(2):
        return [*total, *_trim(field, 1, "0")]
    return [*total, f"addc.u32 top, {top}, 0;", *_trim(field, 1, "top")]


def _trim(field: Field, moduli: int, top: str) -> list[str]:
    """Takes that many moduli from t, if it is that large with `top` above it."""
    s, t = _names("s", field), _names("t", field)
    return [
        *_ripple("sub", s, t, _modulus(field, moduli)),
        f"subc.u32 top, {top}, 0;",
        "setp.ne.u32 borrow, top, 0;",
        *(f"selp.u32 {whole}, {whole}, {less}, borrow;" for whole, less in zip(t, s, strict=True)),
    ]


def _add(field: Field) -> Routine:
    return _routine(field, "ab", _sum_and_trim(field, _names("a", field), _names("b", field), "0"))


def _sub(field: Field) -> Routine:
    a, b, t = (_names(letter, field) for letter in "abt")
    body = [
        *_ripple("sub", t, a, b),
        "subc.u32 top, 0, 0;",
        "setp.ne.u32 borrow, top, 0;",
        *(f"@borrow {line}" for line in _ripple("add", t, t, _modulus(field))),
    ]
    return _routine(field, "ab", body)


def _rows_of_product(field: Field) -> Callable[[int], list[_Row]]:
    a = dict(enumerate(_names("a", field)))
    return lambda i: [(a, f"b{i}")]


def _mul(field: Field) -> Routine:
    """Its last factor may be any integer, which leaves no room for jumps."""
    return _routine(field, "ab", _montgomery(field, _rows_of_product(field)))


def _loose_mul(field: Field) -> Routine:
    return _routine(field, "ab", _montgomery(field, _rows_of_product(field), moduli=3, trim=False))


def _mul_add(field: Field) -> Routine:
    a, c = (dict(enumerate(_names(letter, field))) for letter in "ac")
    body = _montgomery(field, lambda i: [(a, f"b{i}"), (c, f"d{i}")], moduli=2)
    return _routine(field, "abcd", body)


def _shift_down(field: Field) -> Routine:
    """Divides by the square root of R, with half of a product's reduction."""
    sums = _Sums(2 * field.limbs, spare=True)
    sums.start_from(_names("a", field))
    body = _reduce(field, sums, lambda _: [], field.limbs, moduli=0, trim=False)
    return _routine(field, "a", body)


def _split_mul(field: Field) -> Routine:
    """c is b shifted down. It takes the low half of a, so that half a reduction is enough."""
    half = field.limbs
    b, c = (dict(enumerate(_names(letter, field))) for letter in "bc")

    def rows(i: int) -> list[_Row]:
        return [(c, f"a{i}"), (b, f"a{half + i}")]

    sums = _Sums(2 * half, spare=True)
    return _routine(field, "abc", _reduce(field, sums, rows, half, moduli=4, trim=False))


def _tighten(field: Field) -> Routine:
    copies = [f"mov.u32 t{j}, a{j};" for j in range(2 * field.limbs)]
    return _routine(field, "a", [*copies, *_trim(field, 2, "0")])


def _sqr(field: Field) -> Routine:
    """Row i multiplies word i by itself, and by twice the words above it."""
    n = 2 * field.limbs
    doubled = [f"shl.b32 t{j}, a{j}, 1;" for j in range(1, n)]
    doubled += [f"shf.l.wrap.b32 s{j}, a{j - 1}, a{j}, 1;" for j in range(2, n)]

    def rows(i: int) -> list[_Row]:
        return [({j: f"{'ats'[min(j - i, 2)]}{j}" for j in range(i, n)}, f"a{i}")]

    body = _montgomery(field, rows, moduli=4 if field.holds(5) else 2)
    return _routine(field, "a", [*doubled, *body])


def _montgomery(
    field: Field,
    rows_at: Callable[[int], list[_Row]],
    *,
    moduli: int | None = None,
    trim: bool = True,
) -> list[str]:
    n = 2 * field.limbs
    return _reduce(field, _Sums(n, spare=field.holds(2)), rows_at, n, moduli=moduli, trim=trim)


def _reduce(
    field: Field,
    sums: "_Sums",
    rows_at: Callable[[int], list[_Row]],
    rounds: int,
    *,
    moduli: int | None,
    trim: bool,
) -> list[str]:
    """Each round adds its rows, and then clears its word with a multiple of the modulus.

    Finding that multiple takes a product. A jump saves it, by adding the word times 1 / 2^32 one
    position up. Rounds jump only if `moduli` bounds the sum of their rows' factors. The last two
    never do, so jumps add less than the modulus / 2^31 to the result.
    """
    jumps = 0 if moduli is None else rounds - 2
    step = dict(enumerate(_constant(field, pow(1 << 32, -1, field.modulus))))
    for i in range(rounds):
        for row in rows_at(i):
            sums.add_row(i, row)
        # A jump follows the next rows, which spares ptxas from clearing a pair of registers.
        if 0 < i <= jumps:
            low = sums.join(i - 1)
            sums.add_row(i, (step, low), carry_at=i if i > 1 else None)
        if i < jumps:
            continue
        low, carry_at = sums.join(i), i + 1 if i else None
        sums.lines.append(f"mul.lo.u32 m, {low}, {field.inverse % (1 << 32):#x};")
        # The last jump lies at this position too.
        spills = moduli is not None and i == jumps and not field.holds(moduli + 2)
        sums.add_row(i, (dict(enumerate(_modulus(field))), "m"), carry_at=carry_at, spills=spills)
    end = rounds + 2 * field.limbs
    even, odd = ([sums.read(f"{letter}{k}") for k in range(rounds, end)] for letter in "eo")
    if not trim:
        return [*sums.lines, *_ripple("add", _names("t", field), even, odd)]
    return [*sums.lines, *_sum_and_trim(field, even, odd, sums.read(f"o{end}"))]


class _Sums:
    """Emits additions to e and o, whose words are zero until they are first written."""

    def __init__(self, count: int, *, spare: bool) -> None:
        self.lines: list[str] = []
        self._count, self._spare = count, spare
        self._written: set[str] = set()

    def start_from(self, number: Sequence[str]) -> None:
        self.lines += [f"mov.u32 e{j}, {word};" for j, word in enumerate(number)]
        self._written |= {f"e{j}" for j in range(len(number))}

    def read(self, word: str) -> str:
        return word if word in self._written else "0"

    def join(self, i: int) -> str:
        """Returns the sum's word i. Past word 0, a carry out of it is pending."""
        low, other = (f"{letter}{i}" for letter in ("eo" if i % 2 == 0 else "oe"))
        if i:
            self.lines.append(f"add.cc.u32 {low}, {low}, {other};")
        return low

    def add_row(
        self, i: int, row: _Row, *, carry_at: int | None = None, spills: bool = False
    ) -> None:
        """Adds a row at position i. A pending carry enters there, or at the next position."""
        aligned, shifted = "eo" if i % 2 == 0 else "oe"
        top, above = f"{shifted}{i + self._count}", f"{aligned}{i + self._count + 1}"
        spill = [above] if spills or not self._spare else []
        chains = [(shifted, 1, spill), (aligned, 0, [top, *spill])]
        for to, parity, ends in reversed(chains) if carry_at == i else chains:
            self._chain(to, i, row, parity, carry_at == i + parity, ends)

    def _chain(self, to: str, i: int, row: _Row, parity: int, carry: bool, ends: list[str]) -> None:
        factor, word = row
        positions = [j for j in factor if j % 2 == parity]
        for j in positions:
            for half, out in (("lo", f"{to}{i + j}"), ("hi", f"{to}{i + j + 1}")):
                op = "madc" if carry else "mad"
                self._emit(f"{op}.{half}.cc.u32", out, factor[j], word)
                carry = True
        for out in ends if positions else []:
            self._emit("addc.cc.u32", out, "0")

    def _emit(self, op: str, out: str, *operands: str) -> None:
        self.lines.append(f"{op} {out}, {', '.join(operands)}, {self.read(out)};")
        self._written.add(out)
