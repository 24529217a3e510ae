"""Points and scalars as other projects store them."""

import pickle
import random

import kernstamp as ks
import numpy as np
import pytest
from kernstamp.codegen.families.msm import NAMED, maths

BLS = NAMED["bls12_381"]
BN = NAMED["bn254"]
FOREIGN = ("gnark", "gnark_compressed", "arkworks", "arkworks_compressed")


def stored(curve, log, encoding="big_endian"):
    """Encodes log G with Python's integers."""
    x, y = maths.multiply(log % curve.r, curve.generator, curve.p) or (0, 0)
    kind = 0 if y == 0 else 1 if 2 * y < curve.p else 2  # infinity, the smaller y, the larger y
    size, compressed = 48 if curve is BLS else 32, encoding.endswith("compressed")
    if curve is BN and encoding.startswith("arkworks"):
        data = bytearray(x.to_bytes(size, "little") + y.to_bytes(size, "little") * (not compressed))
        data[-1] |= (0x40, 0, 0x80)[kind]
        return bytes(data)
    data = bytearray(x.to_bytes(size) + y.to_bytes(size) * (not compressed))
    if compressed:
        data[0] |= ((0xC0, 0x80, 0xA0) if curve is BLS else (0x40, 0x80, 0xC0))[kind]
    elif curve is BLS and encoding != "big_endian":
        data[0] |= (0x40, 0, 0)[kind]
    return bytes(data)


@pytest.mark.parametrize("encoding", FOREIGN)
@pytest.mark.parametrize("curve", NAMED.values(), ids=NAMED)
def test_sums_come_back_in_the_encoding_of_the_points(curve, encoding):
    rng = random.Random(1)
    logs = [0, *(rng.randrange(-999, 999) for _ in range(11))]
    points = [stored(curve, log, encoding) for log in logs]
    scalars = [rng.getrandbits(256) for _ in logs]
    total = sum(s * log for s, log in zip(scalars, logs, strict=True))
    assert ks.msm(curve.name, points, scalars, encoding=encoding) == stored(curve, total, encoding)
    bases = pickle.loads(pickle.dumps(ks.MsmBases(curve.name, points, encoding=encoding)))
    assert bases.msm([-s % curve.r for s in scalars]) == stored(curve, -total, encoding)
    assert bases.msm([]) == points[0]


# ark-ec 0.5.0 wrote those of BN254, and ark-bls12-381 0.4.0 the others.
@pytest.mark.parametrize(
    ("curve", "log", "encoding", "text"),
    [
        (
            BN,
            2,
            "arkworks",
            "d3cf876dc108c2d3a81c8716a91678d9851518685b04859b021a132ee7440603"
            "c4a2185a7abf3effc78f53e349a4a6680a9caeb2965f84e7927c0a0e8c73ed15",
        ),
        (
            BN,
            3,
            "arkworks",
            "f0ab15199655d3f279e6b81547d8159315bdb6b1bc3202f43fea6bc59abf6907"
            "6122fed93dfff1cd575b9c0bb4639e317564088d7cdb4f55299448e0be99b7aa",
        ),
        (
            BLS,
            2,
            "arkworks_compressed",
            "a572cbea904d67468808c8eb50a9450c9721db3091280125"
            "43902d0ac358a62ae28f75bb8f1c7c42c39a8c5529bf0f4e",
        ),
    ],
    ids=("smaller", "larger", "bls12_381"),
)
def test_bytes_that_arkworks_wrote(curve, log, encoding, text):
    plain = stored(curve, log)
    assert ks.add_points(curve.name, plain, out_encoding=encoding).hex() == text
    given = bytes.fromhex(text)
    assert ks.add_points(curve.name, given, encoding=encoding, out_encoding="big_endian") == plain


@pytest.mark.parametrize("check", [True, False])
def test_big_endian_reads_a_flagged_infinity_and_writes_zeros(check):
    g = stored(BLS, 1)
    infinity = b"\x40".ljust(len(g), b"\0")
    assert ks.msm(BLS.name, [g, infinity], [2, 3], check=check) == stored(BLS, 2)
    assert ks.msm(BLS.name, [infinity], [3], check=check) == bytes(len(g))


@pytest.mark.parametrize(
    ("curve", "encoding", "log", "at", "flip", "words"),
    [
        (BN, "big_endian", 0, 0, 0x40, "not below"),
        (BLS, "big_endian", 3, 0, 0x40, "flag bits of infinity, but"),
        (BLS, "gnark", 0, -1, 0x01, "flag bits of infinity, but"),
        (BLS, "arkworks", 0, 0, 0x40, "not on the curve"),
        (BN, "gnark", 0, 0, 0x40, "not below"),
        (BN, "gnark_compressed", 1, 0, 0x80, "flag bits that no point"),
        (BN, "gnark_compressed", 1, 0, 0xC0, "flag bits of infinity, but"),
        (BN, "gnark_compressed", 1, 0, 0x3F, "not below"),
        (BN, "arkworks", 2, -1, 0x80, "contradict the sign"),
        (BN, "arkworks", 3, -1, 0x80, "contradict the sign"),
        (BN, "arkworks", 2, -1, 0x40, "flag bits of infinity, but"),
        (BN, "arkworks", 2, 31, 0x80, "not below"),
        (BN, "arkworks_compressed", 0, -1, 0x80, "flag bits that no point"),
        (BN, "arkworks_compressed", 0, -1, 0x40, "not on the curve"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_wrong_flags_are_named(curve, encoding, log, at, flip, words):
    bad = bytearray(stored(curve, log, encoding))
    bad[at] ^= flip
    with pytest.raises(ks.Error, match=f"points: point 1 .*{words}") as refusal:
        ks.MsmBases(curve.name, [stored(curve, 5, encoding), bad], encoding=encoding)
    assert refusal.value.numbers == {"point": 1}


@pytest.mark.parametrize(
    ("curve", "real", "named", "count"),
    [
        (BN, "gnark_compressed", "gnark", 40),
        (BN, "gnark_compressed", "big_endian", 41),
        (BN, "gnark_compressed", "arkworks_compressed", 40),
        (BN, "arkworks_compressed", "gnark_compressed", 40),
        (BN, "arkworks_compressed", "arkworks", 40),
        (BN, "arkworks", "big_endian", 1),
        (BN, "big_endian", "arkworks", 2),
        (BLS, "compressed", "big_endian", 2),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_right_encoding_is_suggested(curve, real, named, count):
    points = b"".join(stored(curve, 2 + i, real) for i in range(count))
    with pytest.raises(ks.Error, match=f"^points: .*looks like the encoding {real}$"):
        ks.MsmBases(curve.name, points, encoding=named)


def test_no_encoding_is_suggested_for_a_late_fault():
    with pytest.raises(ks.Error, match=r"point 40 is not on the curve$"):
        ks.MsmBases("bn254", stored(BN, 1) * 40 + bytes([1] * 64))


def test_points_of_another_size_get_its_encodings_named():
    points = [stored(BN, log, "gnark_compressed") for log in (1, 2)]
    for given in (points, b"".join(points)):
        with pytest.raises(
            ks.Error, match=r"32 bytes, use .* gnark_compressed or arkworks_compressed$"
        ):
            ks.msm("bn254", given, [1, 1])


@pytest.mark.parametrize(
    ("encoding", "count"), [("gnark", b"\0\0\0\1"), ("arkworks", b"\1" + bytes(7))]
)
def test_a_count_before_the_points_is_pointed_out(encoding, count):
    with pytest.raises(ks.Error, match="if a count comes before the points"):
        ks.msm("bn254", count + stored(BN, 1, encoding), [1], encoding=encoding)


class Index:
    """Stands for the integers of libraries such as gmpy2."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


@pytest.mark.parametrize(
    "scalars",
    [
        [np.int64(2), np.int64(3)],
        (np.uint8(2), np.array(3)),
        [Index(2 + BN.r), 3],
        np.array([2 + BN.r, 3]),
        range(2, 4),
        [memoryview((2).to_bytes(32)), np.frombuffer((3).to_bytes(32), "u1")],
    ],
    ids=("int64", "mixed", "index", "objects", "range", "rows"),
)
def test_scalars_may_be_any_integers(scalars):
    assert ks.msm("bn254", [stored(BN, 1), stored(BN, 10)], scalars) == stored(BN, 32)


@pytest.mark.parametrize(
    "scalar",
    [
        np.int64(-4321),
        Index(4321 << 256),
        4321.0,
        np.float64(4321),
        "4321",
        True,
        np.True_,
        np.full(4, 4321),
    ],
    ids=lambda scalar: type(scalar).__name__,
)
def test_other_scalars_are_refused_unseen(scalar):
    with pytest.raises(ks.Error, match="scalars: item 1 is") as refusal:
        ks.msm("bn254", bytes(128), [1, scalar])
    assert "4321" not in str(refusal.value)


@pytest.mark.parametrize(
    ("scalars", "words"),
    [
        ([1] * 5, "scalars: it has 160 bytes, but 2 points need 64$"),
        (np.ones((2, 1, 32), "u1"), "scalars: .* is not 1 vectors"),
    ],
)
def test_scalars_are_counted_before_any_point_is_checked(scalars, words):
    off_the_curve = bytes([1] * 64)
    with pytest.raises(ks.Error, match=words):
        ks.msm("bn254", off_the_curve * 2, scalars)
