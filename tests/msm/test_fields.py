"""Each form of the generated arithmetic against Python's integers, at the edges of its carries."""

import ctypes
import itertools
import random
import re
import subprocess
from pathlib import Path

import pytest
from projects import INCLUDES

from codegen import render
from codegen.families.msm import NAMED, curve_constants, ptx
from codegen.families.msm.field import Field, words
from codegen.model import Pack

MODULI = {
    **{f"{name}_{key}": getattr(curve, key) for name, curve in NAMED.items() for key in "pr"},
    "secp256k1_p": 2**256 - 2**32 - 977,
    "one_spare_bit": 2**255 - 19,
    "full_six_limbs": 2**384 - 2**128 - 2**96 + 2**32 - 1,
    "short": 2**130 - 5,
    # Three or five of these just fit in the limbs, and 1 / 2^32 is nearly as large as each.
    "barely_three": (2**224 // 3 - 54) * 2**32 + 1,
    "barely_five": (2**224 // 5 - 152) * 2**32 + 1,
}
CPU_FORMS = ("portable", "adx")
# Inputs, and the result from them and 1 / R.
OPERATIONS = {
    "add": (2, lambda a, b, _: a + b),
    "sub": (2, lambda a, b, _: a - b),
    "mul": (2, lambda a, b, shrink: a * b * shrink),
    "sqr": (1, lambda a, shrink: a * a * shrink),
    "mul_add": (4, lambda a, b, c, d, shrink: (a * b + c * d) * shrink),
}

PROBE = """
{% from "msm/macros.j2" import field_struct with context %}
{% import "msm/portable.j2" as portable with context %}
{% import "msm/adx.j2" as adx with context %}
#include "templates/msm/invert.h"
using namespace kernstamp::msm::detail;
{% for name, field in fields.items() %}
{% for form in forms %}
namespace {
{% call field_struct(form ~ name, field) %}
{{ (adx if form == "adx" else portable).arithmetic(field) }}
{% endcall %}
}
extern "C" void {{ form }}_{{ name }}(int operation, Limbs<{{ field.limbs }}>* x) {
  using F = {{ form ~ name }};
  if (operation == 0) F::add(x[0], x[0], x[1]);
  if (operation == 1) F::sub(x[0], x[0], x[1]);
  if (operation == 2) F::mul(x[0], x[0], x[1]);
  if (operation == 3) F::sqr(x[0], x[0]);
  if (operation == 4) F::mul_add(x[0], x[0], x[1], x[2], x[3]);
  if (operation == 5) x[0] = Inverter<F>::invert(x[0]);
  if (operation == 6) x[0] = Inverter<F, std::int32_t>::invert(x[0]);
}
{% endfor %}
{% endfor %}
"""


def edges(field):
    """Values near 0, p / 2 and p, and those whose words are all zeros or all ones."""
    p, bits = field.modulus, field.modulus.bit_length()
    values = {0, 1, 2, p - 1, p - 2, p // 2, p // 2 + 1, field.radix % p, -field.radix % p}
    for shift in (*range(32, bits, 32), bits - 1):
        values |= {2**shift, 2**shift - 1, p - 2**shift, (p >> shift << shift) - 1}
    return sorted(values)


def inputs(field, operation, count):
    """The largest, some mixes of edges and of extreme words, and some random ones."""
    rng = random.Random(field.modulus)
    p, values, arity = field.modulus, edges(field), OPERATIONS[operation][0]

    def extreme():
        halves = (rng.choice((0, 1, 2**31, 2**32 - 1)) << s for s in range(0, 64 * field.limbs, 32))
        return sum(halves) % 2 ** p.bit_length() % p

    yield from itertools.product((0, 1, p - 1), repeat=min(arity, 2)) if arity < 4 else []
    yield (p - 1,) * arity
    for pick in (lambda: rng.choice(values), extreme, lambda: rng.randrange(p)):
        yield from (tuple(pick() for _ in range(arity)) for _ in range(count))
    if operation == "mul":  # whose last factor need not be reduced
        yield from ((a, b) for a in (1, p - 1, values[-3]) for b in (p, field.radix - 1))


def expected(field, operation, given):
    return OPERATIONS[operation][1](*given, pow(field.radix, -1, field.modulus)) % field.modulus


def has_adx():
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and {"adx", "bmi2"} <= set(cpu.read_text().split())


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """Calls one operation of one form."""
    folder = tmp_path_factory.mktemp("fields")
    text = render.environment(Pack("probe"), {}).from_string(PROBE)
    fields = {name: Field(p) for name, p in MODULI.items()}
    forms = CPU_FORMS if has_adx() else CPU_FORMS[:1]
    values = {**curve_constants(NAMED["bn254"]), "fields": fields, "forms": forms}
    (folder / "probe.cc").write_text(text.render(values))
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", *INCLUDES]
    subprocess.run(["c++", *flags, "probe.cc", "-o", "probe.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "probe.so")

    def call(form, name, number, given):
        if form not in forms:
            pytest.skip("this CPU lacks MULX or ADX")
        size = 8 * fields[name].limbs
        data = ctypes.create_string_buffer(b"".join(x.to_bytes(size, "little") for x in given))
        library[f"{form}_{name}"](number, data)
        return int.from_bytes(data[:size], "little")

    return call


@pytest.mark.parametrize("form", CPU_FORMS)
@pytest.mark.parametrize("name", MODULI)
def test_cpu_arithmetic(probe, name, form):
    field = Field(MODULI[name])
    for number, operation in enumerate(OPERATIONS):
        for given in inputs(field, operation, 150):
            assert probe(form, name, number, given) == expected(field, operation, given), operation


@pytest.mark.parametrize("name", MODULI)
def test_inversion(probe, name):
    field = Field(MODULI[name])
    for (a,) in (*inputs(field, "sqr", 150), *((a,) for a in edges(field))):
        wanted = field.radix**2 * pow(a, -1, field.modulus) % field.modulus if a else 0
        assert probe("portable", name, len(OPERATIONS), (a,)) == wanted
        # A GPU works in words of 32 bits.
        assert probe("portable", name, len(OPERATIONS) + 1, (a,)) == wanted


def translate(line):
    """A PTX instruction as Python, from the definitions in NVIDIA's manual. `cf` is the carry."""
    op, _, rest = line.partition(" ")
    if op.startswith("@"):
        return f"if {op[1:]}: {translate(rest)}"
    name, *modifiers = op.split(".")
    out, *args = re.findall(r"\w+", rest.replace("%", "x"))
    if op == "mov.u32":
        return f"{out} = {args[0]}"
    if name == "mov":
        unpack = f"{args[0]}, {out} = divmod({args[1]}, 2**32)"
        return unpack if rest.startswith("{") else f"{out} = {args[0]} + {args[1]} * 2**32"
    product = "({0} * {1} >> 32)" if "hi" in modifiers else "({0} * {1} % 2**32)"
    value = {
        "add": "{0} + {1}",
        "addc": "{0} + {1} + cf",
        "sub": "{0} - {1}",
        "subc": "{0} - {1} - cf",
        "mul": product,
        "mad": product + " + {2}",
        "madc": product + " + {2} + cf",
        "and": "{0} & {1}",
        "shl": "{0} << {1}",
        "shf": "({1} * 2**32 + {0}) << {2} >> 32",
        "setp": "int({0} != {1})",
        "selp": "{0} if {2} else {1}",
    }[name].format(*args)
    carry = "cf = int(not 0 <= whole < 2**32); " if "cc" in modifiers else ""
    return f"whole = {value}; {carry}{out} = whole % 2**32"


def interpreter(field, routine):
    """A register that is read before it is written raises NameError."""
    lines = (translate(line) for line in routine.lines if not line.startswith(".reg"))
    code = compile("\n".join(lines), "PTX", "exec")

    def run(given):
        limbs = (word for value in given for word in words(value, field.limbs))
        registers = {f"x{i}": word for i, word in enumerate(limbs, field.limbs)}
        exec(code, registers)
        return sum(registers[f"x{i}"] << 64 * i for i in range(field.limbs))

    return run


@pytest.mark.parametrize("name", MODULI)
def test_ptx_arithmetic(name):
    field = Field(MODULI[name])
    routines = ptx.routines(field)
    assert {"add", "sub", "mul"} <= set(routines)
    for operation in routines.keys() & OPERATIONS.keys():
        run = interpreter(field, routines[operation])
        for given in inputs(field, operation, 40):
            assert run(given) == expected(field, operation, given), (operation, given)


@pytest.mark.parametrize("name", [name for name, p in MODULI.items() if Field(p).holds(5)])
def test_loose_products_keep_their_bounds(name):
    field = Field(MODULI[name])
    p, radix = field.modulus, field.radix
    run = {key: interpreter(field, routine) for key, routine in ptx.routines(field).items()}
    about_p = p + (p >> 31)
    for x, y in inputs(field, "add", 12):
        product = expected(field, "mul", (x, y))
        assert run["mul"]((x + p, y + p)) == product
        assert run["sqr"]((x + p,)) == expected(field, "sqr", (x,))
        assert [run["tighten"]((x + k * p,)) for k in range(4)] == [x, x + p, x, x + p]
        loosest = tuple(z + 2 * p if 2 * z < p else z + p for z in (x, y))
        for a, b in ((x, y), loosest):
            loose, shifted = run["loose_mul"]((a, b)), run["shift_down"]((b,))
            split = run["split_mul"]((a, b, shifted))
            assert loose % p == split % p == product
            assert shifted <= about_p
            assert loose <= about_p + a * b // radix
            assert split <= about_p + shifted + a * b // radix


@pytest.mark.parametrize("name", ["barely_three", "barely_five"])
def test_the_largest_rows_lose_no_carry(name):
    field = Field(MODULI[name])
    p, rng = field.modulus, random.Random(1)
    run = {key: interpreter(field, routine) for key, routine in ptx.routines(field).items()}

    def nearly(bound):
        """Every word but the top one is nearly all ones."""
        return (bound >> 224 << 224) - 1 - sum(rng.getrandbits(24) << s for s in range(0, 224, 32))

    for _ in range(100):
        four = tuple(nearly(p) for _ in range(4))
        assert run["mul_add"](four) == expected(field, "mul_add", four)
        a = nearly(2 * p if field.holds(5) else p)
        assert run["sqr"]((a,)) == expected(field, "sqr", (a,))
        if field.holds(5):
            b = nearly(5 * p // 2)
            product = expected(field, "mul", (a, b))
            assert run["loose_mul"]((b, a)) % p == product
            assert run["split_mul"]((a, b, run["shift_down"]((b,)))) % p == product
