"""A curve's constants in a manifest."""

import json
import random
import tomllib

import pytest
from lib.setup import ROOT

from codegen import GeneratorError, families, manifest
from codegen.families.msm import NAMED, maths

SECP = tomllib.loads((ROOT / "tests/msm/curves.toml").read_text())["kernels"][0]["curve"]
P, R = int(SECP["p"], 16), int(SECP["r"], 16)


def entry(**changes):
    table = {key: value for key, value in {**SECP, **changes}.items() if value is not None}
    pairs = ", ".join(f"{key} = {json.dumps(value)}" for key, value in table.items())
    return f'[[kernels]]\nfamily = "msm"\ncurve = {{ {pairs} }}\n'


def load(folder, *entries):
    (folder / "m.toml").write_text("version = 1\n" + "".join(entries))
    return manifest.load(folder / "m.toml", families.shipped())


def test_constants_may_be_numbers_or_text(tmp_path):
    pack = load(tmp_path, entry(), entry(p=P, r=str(R), b="0X7"))
    names = [f"msm.secp256k1.{target}" for target in ("scalar", "avx2", "avx512", "cuda")]
    assert [kernel.name for kernel in pack.kernels] == names


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"p": P + 2}, "p is not prime"),
        ({"p": (2**89 - 1) * (2**107 - 1)}, "p is not prime"),
        ({"p": 2**521 - 1}, "p has 521 bits, but must have 128 to 384"),
        ({"p": 0}, "p has 0 bits"),
        ({"r": R - 1}, "r is not prime"),
        ({"r": 2**255 - 19}, "the generator's order is not r"),
        ({"r": 2**127 - 1}, "r must exceed 4 sqrt(p)"),
        ({"b": 0}, "b must be from 1"),
        ({"b": -3}, "b is -3, but must be a whole number"),
        ({"b": True}, "b is true, but"),
        ({"b": "7; int x"}, "b is '7; int x', but"),
        ({"b": 5}, "the generator is not on"),
        ({"generator": [P, 1]}, "must be below p"),
        ({"generator": [1]}, "a list of two numbers"),
        ({"r": None, "b": None}, "lacks r and b"),
        ({"a": 1}, "unknown curve key 'a'"),
        ({"name": 'x"); //'}, "the curve's name is"),
        ({"name": "any"}, "cannot be named 'any'"),
        ({"name": "bn254"}, "the name of a shipped curve"),
    ],
)
def test_bad_constants_are_refused(tmp_path, changes, words):
    with pytest.raises(GeneratorError, match=r"entry 1 \(line 2\)") as refusal:
        load(tmp_path, entry(**changes))
    assert words in str(refusal.value)


def test_one_name_cannot_mean_two_curves(tmp_path):
    x, y = (int(text, 16) for text in SECP["generator"])
    twisted = entry(b=7 * 64, generator=[4 * x % P, 8 * y % P])
    assert load(tmp_path, twisted).kernels
    with pytest.raises(GeneratorError, match="two different kernels"):
        load(tmp_path, entry(), twisted)


def test_a_misspelt_name_gets_a_hint(tmp_path):
    with pytest.raises(GeneratorError, match="did you mean 'bls12_381'"):
        load(tmp_path, '[[kernels]]\nfamily = "msm"\ncurve = "bls12-381"\n')


def test_only_bls12_381_has_a_cofactor_and_a_compressed_form():
    facts = {name: (c.has_cofactor, c.compressible) for name, c in NAMED.items()}
    assert facts == {"bn254": (False, False), "bls12_381": (True, True)}


def test_the_subgroup_test_is_short_and_agrees_with_the_order():
    curve = NAMED["bls12_381"]
    p, rng = curve.p, random.Random(1)
    u, v, beta = maths.subgroup_test(p, curve.r, curve.generator)
    assert (u.bit_length(), v) == (128, 1)
    points = [maths.multiply(rng.randrange(curve.r), curve.generator, p)]
    while len(points) < 4:
        x = rng.randrange(p)
        y = pow(x**3 + curve.b, (p + 1) // 4, p)
        points += [(x, y)] if (y * y - x**3 - curve.b) % p == 0 else []
    for x, y in points:
        image = maths.add(maths.multiply(u, (x, y), p), (beta * x % p, y), p)
        assert (image is None) == (maths.multiply(curve.r, (x, y), p) is None)
