"""ks.msm against public vectors and Python's integers, and its refusals."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kernstamp as ks
import numpy as np
import pytest
from kernstamp.codegen.families.msm import NAMED, maths
from kinds import GPU_KINDS, need_gpu
from lib.setup import ROOT

BLS = NAMED["bls12_381"]
BN = NAMED["bn254"]


def vectors(name):
    path = Path(os.environ.get("KERNSTAMP_SHARED", ROOT.parent / "shared"), "vectors", name)
    if not path.is_file():
        pytest.skip(f"there is no {path}; KERNSTAMP_SHARED names the folder above vectors/")
    return json.loads(path.read_text())


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "cpu":
        return None
    need_gpu()
    return 0


def encode(curve, point):
    return b"".join(each.to_bytes(48 if curve is BLS else 32) for each in point or (0, 0))


def multiple(curve, log):
    return encode(curve, maths.multiply(log % curve.r, curve.generator, curve.p))


def test_eip_196(device):
    for case in vectors("eip196_bn256_add.json"):
        points = bytes.fromhex(case["Input"]).ljust(128, b"\0")[:128]
        assert ks.add_points("bn254", points).hex() == case["Expected"], case["Name"]
        assert ks.msm("bn254", points, [1, 1], device=device).hex() == case["Expected"]
    for case in vectors("eip196_bn256_scalar_mul.json"):
        data = bytes.fromhex(case["Input"]).ljust(96, b"\0")
        assert ks.msm("bn254", data[:64], data[64:96], device=device).hex() == case["Expected"]


def eip_2537(case, device=None):
    """Strips the padding that the EIP puts before each coordinate."""
    data = bytes.fromhex(case["Input"])
    terms = [data[i : i + 160] for i in range(0, len(data), 160)]
    points = b"".join(term[16:64] + term[80:128] for term in terms)
    total = ks.msm("bls12_381", points, b"".join(term[128:] for term in terms), device=device)
    return (bytes(16) + total[:48] + bytes(16) + total[48:]).hex()


def test_eip_2537(device):
    for case in vectors("eip2537_g1_msm.json"):
        assert eip_2537(case, device) == case["Expected"], case["Name"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("short_input", "scalars: it has 63 bytes"),
        ("long_input", "point 0"),
        ("invalid_field_element", "point 0 has a coordinate that is not below"),
        ("point_not_on_curve", "point 0 is not on the curve"),
        ("g1_not_in_correct_subgroup", "point 0 is on the curve, but not in its subgroup"),
        ("point_in_correct_subgroup_invalid_curve", "point 0 is not on the curve"),
    ],
)
def test_eip_2537_must_fail(name, words):
    """Its two other cases, empty input and bytes in the padding, break only the EIP's framing."""
    cases = {case["Name"]: case for case in vectors("eip2537_g1_msm_fail.json")}
    with pytest.raises(ks.Error, match=words):
        eip_2537(cases[f"bls_g1msm_{name}"])


def test_kzg_commitments(device):
    setup = [bytes.fromhex(text) for text in vectors("kzg_setup_g1_lagrange.json")["g1_lagrange"]]
    points = [setup[int(f"{i:012b}"[::-1], 2)] for i in range(4096)]
    cases = vectors("kzg_blob_to_commitment.json")
    blobs = bytes.fromhex("".join(case["blob"] for case in cases))
    for options in ({}, {"check": False, "precompute_bytes": 8 << 20}):
        bases = ks.MsmBases("bls12_381", points, encoding="compressed", device=device, **options)
        commitments = [point.hex() for point in bases.msm_batch(blobs, len(cases))]
        assert commitments == [case["commitment"] for case in cases]
    assert 4096 * 96 < bases.nbytes <= 4096 * 96 + (8 << 20)


def test_the_hermez_setup_in_both_bases(device):
    srs = vectors("bn254_srs_hermez_2p8.json")
    powers, lagrange = ([bytes.fromhex(p) for p in srs[key]] for key in ("tau_g1", "lagrange_g1"))
    roots = [pow(int(srs["omega"], 16), i, BN.r) for i in range(256)]
    of_powers, of_lagrange = (ks.MsmBases("bn254", p, device=device) for p in (powers, lagrange))
    for j in (0, 1, 2, 77, 200, 255):
        assert of_lagrange.msm([roots[i * j % 256] for i in range(256)]) == powers[j]
        inverse = [roots[-i * j % 256] * pow(256, -1, BN.r) % BN.r for i in range(256)]
        assert of_powers.msm(inverse) == lagrange[j]


@pytest.mark.parametrize("curve", NAMED.values(), ids=NAMED)
def test_ranges_add_up_to_the_whole(curve, device):
    rng = random.Random(1)
    logs = [rng.randrange(1000) for _ in range(20)]
    scalars = [rng.getrandbits(256) for _ in logs]
    bases = ks.MsmBases(curve.name, [multiple(curve, log) for log in logs], device=device)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda i: bases.msm(scalars[i : i + 7], first=i), (0, 7, 14, 20)))
    whole = multiple(curve, sum(s * log for s, log in zip(scalars, logs, strict=True)))
    assert ks.add_points(curve.name, parts) == whole
    stored = [(s << 256) % curve.r for s in scalars]
    assert bases.msm(stored, scalar_form="montgomery") == whole
    assert ks.msm(curve.name, b"", b"", device=device) == multiple(curve, 0)


def test_scalars_of_any_kind(kind):
    device = 0 if kind.name in GPU_KINDS else None
    limbs = np.zeros((2, 8), np.int32)
    limbs[:, 0] = (3, 4)
    bases = ks.MsmBases("bn254", multiple(BN, 1) + multiple(BN, 10), device=device)
    assert bases.msm(kind.make(limbs), scalar_form="little_endian") == multiple(BN, 43)


def test_native_records_and_arrays_with_gaps():
    native = ks.add_points("bn254", multiple(BN, 1), out_encoding="native")
    assert native == b"".join(((c << 256) % BN.p).to_bytes(32, "little") for c in (1, 2))
    records = [native + bytes([flag]).ljust(8, b"\0") for flag in (0, 1, 0)]
    bases = ks.MsmBases("bn254", records, encoding="native", stride=72, infinity_flag=64)
    limbs = np.zeros((3, 8), np.uint64)
    limbs[:, 0] = (1, 10, 100)
    total = bases.msm(limbs[:, ::2], scalar_form="little_endian", encoding="big_endian")
    assert total == multiple(BN, 101)


@pytest.mark.parametrize(
    ("point", "words"),
    [
        (BLS.generator[0], "flag bits"),
        (0xE0 << 376, "flag bits"),
        (0xC0 << 376 | 1, "flag bits"),
        (0x80 << 376 | BLS.p, "not below"),
        (0x80 << 376 | 1, "not on the curve"),
        (0x80 << 376, "not in its subgroup"),  # (0, 2) has order 3
        (0x80 << 376 | 4, "not in its subgroup"),
    ],
    ids=lambda value: value if isinstance(value, str) else f"{value:096x}"[:4],
)
def test_a_bad_compressed_point_is_named(point, words):
    points = [(0xC0 << 376).to_bytes(48), point.to_bytes(48)]
    with pytest.raises(ks.Error, match=f"points: point 1 .*{words}") as refusal:
        ks.MsmBases("bls12_381", points, encoding="compressed")
    assert refusal.value.numbers == {"point": 1}


def test_checks_are_skipped_only_on_request():
    of_order_three = encode(BLS, (0, 2))
    with pytest.raises(ks.Error, match="subgroup"):
        ks.msm("bls12_381", of_order_three, [3])
    assert ks.msm("bls12_381", of_order_three, [3], check=False) == bytes(96)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"curve": "bn256"}, "curve: no kernel for 'bn256' .* bls12_381, bn254"),
        ({"curve": None}, "curve: it is None"),
        ({"points": bytes(65)}, "points: its 65 bytes end within point 1"),
        ({"points": [bytes(63)]}, "points: item 0 .* must be 64 bytes"),
        ({"points": "00" * 64}, "points: it is '00"),
        ({"points": np.zeros(8)}, "points: it is float64"),
        ({"scalars": bytes(31)}, "scalars: it has 31 bytes, but 1 points need 32"),
        ({"scalars": []}, "scalars: it has 0 bytes"),
        ({"scalars": [-1]}, "scalars: item 0 is a negative int"),
        ({"scalars": [2**256]}, "scalars: item 0"),
        ({"scalars": 5}, "scalars: it is an int"),
        ({"scalars": np.arange(4)}, "needs a row of 32 bytes; .* as a list"),
        ({"scalars": np.ones((1, 4), np.uint64)}, "scalar_form: rows of limbs"),
        ({"scalars": np.ones((1, 4), ">u8")}, "byte order"),
        (
            {"encoding": "compressed"},
            "encoding: .* must be one of native, big_endian, gnark, gnark_c",
        ),
        ({"scalar_form": "plain"}, "scalar_form"),
        ({"check": None}, "check: it is None"),
        ({"threads": 0}, "threads"),
        ({"device": "cuda"}, "device"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    with pytest.raises(ks.Error, match=words):
        ks.msm(**{"curve": "bn254", "points": bytes(64), "scalars": [1], **changes})


def test_scalars_are_never_regrouped():
    bases = ks.MsmBases("bn254", bytes(64 * 64))
    for scalars in (np.ones(64, "u1"), np.ones((4, 8), "u1"), memoryview(np.ones(4, "u8"))):
        with pytest.raises(ks.Error, match="needs a row of 32 bytes"):
            bases.msm(scalars, scalar_form="little_endian")
    with pytest.raises(ks.Error, match="is not 3 vectors"):
        bases.msm_batch(np.ones((2, 3, 4), "u8"), 3, scalar_form="little_endian")


@pytest.mark.parametrize("fact", ["arkworks 0.6 has no infinity flag", "bit reversal"])
def test_the_manual_names_what_the_bytes_cannot_tell(fact):
    assert fact in " ".join((ROOT / "docs/msm.md").read_text().split())
