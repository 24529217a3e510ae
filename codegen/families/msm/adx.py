"""Montgomery multiplication for x86, in AT&T syntax. ADOX and ADCX carry in separate flags, so the
low and high halves of a row's products are added in two chains at once."""

from dataclasses import dataclass

from .field import Field


@dataclass(frozen=True)
class Product:
    """The rows leave a b / R, which is below twice the modulus, in `result` and `top`."""

    rows: list[list[str]]
    registers: list[str]
    result: list[str]
    top: str | None  # the word above the result, where the modulus has no spare bit


def product(field: Field) -> Product:
    """The code reads the pointers a and b, and takes p0, p1, ... and inverse from memory."""
    n = field.limbs
    registers = [f"t{i}" for i in range(n + (1 if field.holds(2) else 2))]
    t = list(registers)
    a = [f"{8 * j}(%[a])" for j in range(n)]
    p = [f"%[p{j}]" for j in range(n)]
    rows = []
    for i in range(n):
        rows.append([f"movq {8 * i}(%[b]), %%rdx", *(_add_row if i else _first_row)(t, a)])
        rows.append([f"movq %[{t[0]}], %%rdx", "imulq %[inverse], %%rdx", *_add_row(t, p)])
        t.append(t.pop(0))  # the low word is now zero, which the new top word must be
    return Product(rows, registers, t[:n], None if field.holds(2) else t[n])


def _first_row(t: list[str], factor: list[str]) -> list[str]:
    n = len(factor)
    lines = [f"xorq %[{t[-1]}], %[{t[-1]}]", f"mulxq {factor[0]}, %[{t[0]}], %[{t[1]}]"]
    for j in range(1, n):
        lines += [f"mulxq {factor[j]}, %[low], %[{t[j + 1]}]", f"adcq %[low], %[{t[j]}]"]
    return [*lines, f"adcq $0, %[{t[n]}]"]


def _add_row(t: list[str], factor: list[str]) -> list[str]:
    n = len(factor)
    lines = ["xorl %k[low], %k[low]"]
    for j in range(n):
        lines += [
            f"mulxq {factor[j]}, %[low], %[high]",
            f"adoxq %[low], %[{t[j]}]",
            f"adcxq %[high], %[{t[j + 1]}]",
        ]
    lines += ["movl $0, %k[low]", f"adoxq %[low], %[{t[n]}]"]
    for top in t[n + 1 :]:
        lines += [f"adcxq %[low], %[{top}]", f"adoxq %[low], %[{top}]"]
    return lines
