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
            "loose_mul": _mul(field, trim=False),
            "shift_down": _shift_down(field),
            "split_mul": _split_mul(field),
            "tighten": _tighten(field),
        }
    return made


def _names(letter: str, field: Field) -> list[str]:
    return [f"{letter}{j}" for j in range(2 * field.limbs)]


def _modulus(field: Field, times: int = 1) -> list[str]:
    return [f"{word:#x}" for word in words(times * field.modulus, 2 * field.limbs, 32)]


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


def _mul(field: Field, *, trim: bool = True) -> Routine:
    a = dict(enumerate(_names("a", field)))
    return _routine(field, "ab", _montgomery(field, lambda i: [(a, f"b{i}")], trim=trim))


def _mul_add(field: Field) -> Routine:
    a, c = (dict(enumerate(_names(letter, field))) for letter in "ac")
    return _routine(field, "abcd", _montgomery(field, lambda i: [(a, f"b{i}"), (c, f"d{i}")]))


def _shift_down(field: Field) -> Routine:
    """Divides by the square root of R, with half of a product's reduction."""
    sums = _Sums(2 * field.limbs, spare=True)
    sums.start_from(_names("a", field))
    return _routine(field, "a", _reduce(field, sums, lambda _: [], field.limbs, trim=False))


def _split_mul(field: Field) -> Routine:
    """c is b shifted down. It takes the low half of a, so that half a reduction is enough."""
    half = field.limbs
    b, c = (dict(enumerate(_names(letter, field))) for letter in "bc")

    def rows(i: int) -> list[_Row]:
        return [(c, f"a{i}"), (b, f"a{half + i}")]

    sums = _Sums(2 * half, spare=True)
    return _routine(field, "abc", _reduce(field, sums, rows, half, trim=False))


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

    return _routine(field, "a", [*doubled, *_montgomery(field, rows)])


def _montgomery(
    field: Field, rows_at: Callable[[int], list[_Row]], *, trim: bool = True
) -> list[str]:
    n = 2 * field.limbs
    return _reduce(field, _Sums(n, spare=field.holds(2)), rows_at, n, trim=trim)


def _reduce(
    field: Field, sums: "_Sums", rows_at: Callable[[int], list[_Row]], rounds: int, *, trim: bool
) -> list[str]:
    """Each round adds its rows, then the multiple of the modulus that clears its word."""
    end = rounds + 2 * field.limbs
    for i in range(rounds):
        for row in rows_at(i):
            sums.add_row(i, row)
        low, other = (f"{letter}{i}" for letter in ("eo" if i % 2 == 0 else "oe"))
        if i:
            sums.lines.append(f"add.cc.u32 {low}, {low}, {other};")
        sums.lines.append(f"mul.lo.u32 m, {low}, {field.inverse % (1 << 32):#x};")
        sums.add_row(i, (dict(enumerate(_modulus(field))), "m"), carry=i > 0)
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

    def add_row(self, i: int, row: _Row, *, carry: bool = False) -> None:
        """Adds a row at position i. A pending `carry` enters at position i + 1."""
        aligned, shifted = "eo" if i % 2 == 0 else "oe"
        top, above = f"{shifted}{i + self._count}", f"{aligned}{i + self._count + 1}"
        spill = [] if self._spare else [above]
        self._chain(shifted, i, row, 1, carry, spill)
        self._chain(aligned, i, row, 0, False, [top, *spill])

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
