"""An ordinary call runs no Python but the public function, and gives what the general path does."""

import sys
from functools import partial

import kernstamp as ks
import numpy as np
import pytest
from kernstamp import _native
from kinds import for_kinds
from numpy.testing import assert_array_equal

torch = pytest.importorskip("torch")

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((20, 16), dtype=np.float32)
INDICES, OFFSETS = np.array([3, 0, 19, 3, 7, 1]), np.array([0, 4, 6])
WEIGHTS = np.float32([1, 0.5, -2, 3, 0.25, 8])
TENSORS = for_kinds("torch", "torch_cuda")
ALL = for_kinds("numpy", "torch", "torch_cuda")


class Subclass(torch.Tensor):
    """A call that one of these leads takes the general path."""


def frames_of(call, *arguments, **options):
    """Returns the names of the Python functions that a second such call runs, and its result."""
    call(*arguments, **options)
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        result = call(*arguments, **options)
    finally:
        sys.setprofile(None)
    return names, result


def check_bag(table, *arguments, **options):
    names, got = frames_of(ks.embedding_bag, table, *arguments, **options)
    assert (names, type(got)) == (["embedding_bag"], torch.Tensor)
    got = got.clone()
    names, expected = frames_of(
        ks.embedding_bag, table.as_subclass(Subclass), *arguments, **options
    )
    assert "take_table" in names
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@TENSORS
@pytest.mark.parametrize(
    "options",
    [
        *({"offsets": OFFSETS, "mode": mode} for mode in ("sum", "mean", "max")),
        {"mode": "unpooled"},
        {"offsets": OFFSETS, "mode": "mean_by_weight", "weights": WEIGHTS},
        {"offsets": OFFSETS, "mode": "mean_by_weight", "weights": WEIGHTS.astype(np.float16)},
        {"offsets": OFFSETS.astype(np.int32), "padding_idx": -1, "wait": False},
        {"offsets": OFFSETS, "out": np.zeros((2, 16), np.float32)},
        {"lengths": np.array([4, 2]), "positional_weights": WEIGHTS, "output": "f16"},
        {"bag_size": 3, "output": "bf16", "dim": 12, "pruned": True},
        {"bag_size": 2, "pruning_map": np.arange(20, dtype=np.int32)[::-1].copy()},
        {"bag_size": 2, "bad_index": "skip", "skipped": np.array([0])},
    ],
    ids=" ".join,
)
def test_each_option(kind, options):
    own = {name: kind.make(v) if isinstance(v, np.ndarray) else v for name, v in options.items()}
    check_bag(kind.make(TABLE), kind.make(INDICES), **own)
    ks.synchronize()


@TENSORS
@pytest.mark.parametrize("format", _native.formats())
def test_each_format(kind, format):
    packed = ks.quantize(kind.make(np.hstack([TABLE, TABLE])), format)
    table, pairs = packed if isinstance(packed, tuple) else (packed, None)
    check_bag(table, kind.make(INDICES), kind.make(OFFSETS), format=format, scale_bias=pairs)


@TENSORS
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_parameters_that_need_no_gradient_now(kind, mode, dtype):
    table, weights = (torch.nn.Parameter(kind.make(each).to(dtype)) for each in (TABLE, WEIGHTS))
    with mode():
        indices, offsets, out = map(kind.make, (INDICES, OFFSETS, TABLE[:2]))
        check_bag(table, indices, offsets, weights=weights)
        check_bag(table[:, 4:12], indices, offsets, out=out[:, :8])


@TENSORS
def test_a_group(kind):
    table = torch.nn.Parameter(kind.make(TABLE))
    group = ks.EmbeddingGroup([table, ks.Feature(table, mode="mean")])
    indices, offsets, weights = map(kind.make, (INDICES, OFFSETS, WEIGHTS))
    expected = ks.EmbeddingGroup([TABLE, ks.Feature(TABLE, mode="mean")])(
        INDICES, OFFSETS, weights=WEIGHTS
    )
    with torch.no_grad():
        group(indices, offsets)  # The second call makes a quicker check of the tables.
        for out in (None, table.new_zeros(1, 32)):
            names, got = frames_of(group, indices, offsets, weights=weights.bfloat16(), out=out)
            assert names == []
            np.testing.assert_allclose(kind.fetch(got), expected, atol=1e-5)


@TENSORS
def test_an_operator_needs_no_place(kind):
    import kernstamp.torch as kt

    table, indices, offsets = map(kind.make, (TABLE, INDICES, OFFSETS))
    bag = kt.EmbeddingBag.from_pretrained(table, mode="sum", include_last_offset=True)
    for module in (bag, kt.EmbeddingBagGroup([bag])):
        names, got = frames_of(module, indices, offsets, kind.make(WEIGHTS).half())
        assert {"__init__", "take"}.isdisjoint(names)
        expected = ks.embedding_bag(table, indices, offsets, weights=kind.make(WEIGHTS))
        torch.testing.assert_close(got, expected)


@ALL
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("step", [1, 2])
def test_every_16_bit_weight_is_widened_exactly(kind, dtype, step):
    bits = np.tile(np.arange(2**16, dtype=np.uint16), 3)  # So many are widened in slices.
    halves = torch.from_numpy(bits.view(np.int16)).view(getattr(torch, dtype))
    expected = halves[::step].float().numpy()
    if kind.name == "numpy":
        own = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else np.float16
        weights, expected = bits.view(own)[::step][::-1], expected[::-1]
    else:
        weights = kind.make(bits.view(np.int16)).view(halves.dtype)[::step]
    table, indices = kind.make(np.float32([[1]])), kind.make(np.zeros(len(expected), np.int32))
    names, got = frames_of(ks.embedding_bag, table, indices, bag_size=1, weights=weights)
    assert names == ["embedding_bag"]
    assert_array_equal(kind.fetch(got)[:, 0], expected)


@TENSORS
def test_16_bit_weights_keep_their_guards(kind):
    call = partial(ks.embedding_bag, *map(kind.make, (TABLE, INDICES, OFFSETS)))
    weights = kind.make(WEIGHTS).bfloat16()
    assert call(weights=weights._neg_view()).equal(-call(weights=weights))
    leaves = [weights.clone().requires_grad_(), weights.float().requires_grad_()]
    for leaf in leaves:
        call(weights=leaf).sum().backward()
    assert leaves[0].grad.equal(leaves[1].grad.bfloat16())
    with pytest.raises(ks.Error, match=r"^weights: its shape is \(2, 3\)"):
        call(weights=weights.view(2, 3))
    with pytest.raises(ks.Error, match=r"^weights: "):
        call(weights=weights[:5])
    weights.untyped_storage().resize_(0)
    with pytest.raises(ks.Error, match=r"^weights: its storage has been cut"):
        call(weights=weights)


@TENSORS
@pytest.mark.filterwarnings("ignore:.*prototype stage")
@pytest.mark.parametrize("name", ["table", "indices", "offsets", "weights", "out"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda tensor: tensor.to_sparse(),
        lambda tensor: tensor.to("meta"),
        lambda tensor: torch.nested.nested_tensor([tensor]),
        lambda tensor: tensor[None, None, None, None],
        lambda tensor: torch._subclasses.FakeTensorMode().from_tensor(tensor),
    ],
    ids=["sparse", "meta", "nested", "many axes", "fake"],
)
def test_a_tensor_with_no_plain_memory_is_named(kind, name, spoil):
    given = {
        "table": TABLE,
        "indices": INDICES,
        "offsets": OFFSETS,
        "weights": WEIGHTS,
        "out": TABLE[:2],
    }
    own = {key: kind.make(value) for key, value in given.items()}
    with pytest.raises(ks.Error, match=f"^{name}: "):
        ks.embedding_bag(**{**own, name: spoil(own[name])})


@TENSORS
def test_negated_indices_have_their_sign(kind):
    table, indices, offsets = map(kind.make, (TABLE, INDICES, OFFSETS))
    got = ks.embedding_bag(table, (-indices)._neg_view(), offsets)
    assert got.equal(ks.embedding_bag(table, indices, offsets))


@TENSORS
def test_a_default_device_does_not_move_the_result(kind):
    arguments = [*map(kind.make, (TABLE, INDICES, OFFSETS))]
    expected = ks.embedding_bag(*arguments)
    with torch.device("meta"):
        got = ks.embedding_bag(*arguments)
    assert got.equal(expected)


@ALL
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_solve(kind, dtype):
    scale = 1 + 2j if dtype.startswith("complex") else 1
    a = kind.make(((RANDOM.random((2, 3, 3)) + 3 * np.eye(3)) * scale).astype(dtype))
    b = kind.make(RANDOM.random((2, 3, 2)).astype(dtype))
    for given in (a, a.swapaxes(1, 2)):
        names, (x, info) = frames_of(ks.solve, given, b)
        assert (names, x.dtype, kind.fetch(info).tolist()) == (["solve"], a.dtype, [0, 0])
        np.testing.assert_allclose(kind.fetch(given @ x), kind.fetch(b), atol=1e-5)
    np.testing.assert_allclose(
        kind.fetch(a.conj() @ ks.solve(a.conj(), b)[0]), kind.fetch(b), atol=1e-5
    )


@TENSORS
@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "uint8", "int32", "int64"]
)
def test_a_fill_writes_or_refuses_what_the_general_path_does(kind, dtype):
    def outcome(out, value):
        try:
            return ks.fill(out, value).view(torch.uint8).tolist()
        except ks.Error as error:
            return str(error)

    out = kind.make(TABLE[:2]).to(getattr(torch, dtype))
    assert frames_of(ks.fill, out, 7)[0] == ["fill"]
    edges = [255, 256, -1, 2**31, 2**53 + 1, 2**63, 65504, 65520, 3.39e38, 3.4e38, 1e39]
    ties = [2049, 2051, 257, 259, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 2**-25, 3 * 2**-25]
    for value in (*edges, *ties, 0.1, -0.0, 2.0, 1e-40, True, -np.inf, np.nan):
        assert outcome(out, value) == outcome(out.as_subclass(Subclass), value), value


def test_a_torch_with_no_exchange_api(python):
    child = python(
        "-c",
        """
import torch, kernstamp as ks
del torch.Tensor.__dlpack_c_exchange_api__
import kernstamp.torch as kt
table, ids, offsets = torch.tensor([[1.0], [5.0]]), torch.tensor([0, 1]), torch.tensor([0, 2])
weights, group = torch.tensor([2, 3]).bfloat16(), ks.EmbeddingGroup([table])
assert ks._native.layouts((table,)) is None
bag = kt.EmbeddingBag.from_pretrained(table, mode="sum")
results = [
    ks.embedding_bag(table, ids, offsets, weights=weights),
    group(ids, offsets, weights=weights),
    bag(ids, offsets[:1], weights),
    kt.EmbeddingBagGroup([bag])(ids, offsets, weights),
    ks.solve(table[None, :1], table[None, 1:])[0],
    ks.fill(torch.empty(1), 4),
]
table.data = table * 2
print(*(each.item() for each in (*results, group(ids, offsets))))
""",
    )
    assert child.communicate() == ("17.0 17.0 17.0 17.0 5.0 4.0 12.0\n", "")
