import itertools

import kernstamp as ks
import numpy as np
import pytest
from kinds import Wrapped, for_kinds
from numpy.testing import assert_array_equal

WRITABLE = for_kinds("numpy", "torch", "dlpack", "torch_cuda", "cupy", "dlpack_cuda")


@WRITABLE
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("?", True), ("i1", -128), ("f2", 0.1), ("f4", -0.0), ("i8", 2**63 - 1), ("c16", 1 - 2j)],
)
def test_every_width(kind, dtype, value):
    out = kind.make(np.zeros((5, 67), dtype))
    assert ks.fill(out, value) is out
    assert kind.fetch(out).tobytes() == np.full((5, 67), value, dtype).tobytes()


@for_kinds("numpy", "torch", "torch_cuda", "cupy")
def test_a_block_and_a_column(kind):
    out, expected = kind.make(np.zeros((6, 9), np.int32)), np.zeros((6, 9), np.int32)
    for value, block in enumerate((np.s_[1:5, 2:7], np.s_[:, 3], np.s_[::2, :2], np.s_[2:2]), 1):
        ks.fill(out[block].T if value == 1 else out[block], value)
        expected[block] = value
    assert_array_equal(kind.fetch(out), expected)


def test_any_view_is_filled_exactly():
    cuts = (np.s_[:], np.s_[::-1], np.s_[1:3], np.s_[::2], np.s_[3::-3], 1)
    views = [lambda a, cut=cut: a[cut].T for cut in itertools.product(cuts, cuts, cuts[:-1])]
    views.append(lambda a: np.lib.stride_tricks.as_strided(a, (3, 2, 5), (0, 6, 2)))  # overlapping
    for view in views:
        out, expected = np.zeros((2, 4, 4, 4), np.int16)
        ks.fill(view(out), 7)
        view(expected)[...] = 7
        assert_array_equal(out, expected)


@for_kinds("torch", "torch_cuda")
@pytest.mark.parametrize("value", [1 + 2**-8, 1 + 3 * 2**-8, -np.inf, 0.1])
def test_bfloat16_rounds_as_torch_does(kind, value):
    out = kind.make(np.zeros(3, np.float32)).bfloat16()
    assert ks.fill(out, value).equal(out.new_full((3,), value))


def test_structs_and_other_byte_orders():
    for dtype, value in (
        ([("a", "u1"), ("b", "S3")], (1, b"abc")),
        (">i4", 258),
        ("M8[D]", "2020"),
        ("m8[s]", np.timedelta64(5, "ns")),
    ):
        assert_array_equal(ks.fill(np.zeros(3, dtype), value), np.array([value] * 3, dtype))


@WRITABLE
def test_a_sequence(kind):
    out = ks.fill_sequence(kind.make(np.zeros((2, 60), np.int8)), 8)
    assert_array_equal(kind.fetch(out).ravel(), np.arange(8, 128))
    with pytest.raises(ks.Error, match=r"^first: 120 indices from 9 pass 127"):
        ks.fill_sequence(out, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ks.fill(np.zeros(2, "u1"), 256), "value: 256 is not one uint8"),
        (lambda: ks.fill(np.zeros(2, "u1"), np.int64(-1)), "value: .*-1"),
        (lambda: ks.fill(np.zeros(2, "i4"), 1.5), "value: 1.5"),
        (lambda: ks.fill(np.zeros(2, "f2"), 1e6), "value: 1000000.0"),
        (lambda: ks.fill(np.zeros(2, "f4"), "1"), "value: '1'"),
        (lambda: ks.fill(np.zeros(2, "f4"), None), "value: None"),
        (lambda: ks.fill(np.zeros(2, "f4"), [1, 2]), "value: "),
        (lambda: ks.fill(np.zeros(2, "S3"), b"a"), "out: an element has 3 bytes"),
        (lambda: ks.fill(np.zeros(2, object), 1), "out: "),
        (lambda: ks.fill(np.zeros(2, [("a", object)]), (1,)), "out: "),
        (lambda: ks.fill(Wrapped(np.frombuffer(b"ab", "u1")), 1), "out: it is read-only"),
        (lambda: ks.fill(np.zeros(2, "u1,f4")["f1"], 1), "out: its strides"),
        (lambda: ks.fill(np.zeros(2, "u1,u1,u2")[["f0", "f2"]], (1, 3)), "out: .* have gaps"),
        (lambda: ks.fill(np.zeros(2), np.array(1j)), "value: "),
        (lambda: ks.fill(np.zeros(2), 1, wait=np.zeros(2)), "wait: "),
        (lambda: ks.fill([0], 1), "out: a list"),
        (lambda: ks.fill_sequence(np.zeros(2)), "out: it holds float64"),
        (lambda: ks.fill_sequence(np.zeros(4, int)[::2]), "out: it must be contiguous"),
        (lambda: ks.fill_sequence(np.zeros(2, int), -1), "first: it is -1"),
    ],
)
def test_what_cannot_work_names_its_argument(call, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        call()


@for_kinds("jax")
def test_an_immutable_array_is_refused(kind):
    with pytest.raises(ks.Error, match=r"^out: JAX"):
        ks.fill(kind.make(np.zeros(2, np.float32)), 1)


@for_kinds("torch", "torch_cuda")
def test_torchs_own_types_and_values(kind):
    import torch

    with pytest.raises(ks.Error, match=r"^out: opaque8 elements cannot be filled"):
        ks.fill(kind.make(np.zeros(2)).to(torch.float8_e5m2), 2)
    with pytest.raises(ks.Error, match=r"^value: "):
        ks.fill(np.zeros(3, bool), kind.make([1, 2]))
    assert ks.fill(np.zeros(1, np.int8), kind.make(7))[0] == 7


def test_a_producer_is_asked_not_to_copy():
    class Copying(Wrapped):
        def __dlpack__(self, copy=None, **options):
            return self.array.__dlpack__(copy=copy is not False, **options)

    assert ks.fill(Copying(np.zeros(2)), 3).array.tolist() == [3, 3]
