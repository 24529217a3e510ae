"""Indices that hold their own bags: 2-D arrays, lists of lists and jagged tensors."""

import sys
import threading
import tracemalloc

import kernstamp as ks
import numpy as np
import pytest
from bags import MODES, TABLE, pooled, random_bags
from kinds import for_kinds
from numpy.testing import assert_allclose, assert_array_equal

IDS = np.array([[3, 0, 7], [5, -100, -100], [-100, -100, -100], [2, -100, 2]])
MASK = IDS >= 0
KEPT = [[3, 0, 7], [5], [], [2, 2]]
LIBRARIES = for_kinds("numpy", "torch", "torch_cuda", "cupy")
TENSORS = for_kinds("torch", "torch_cuda")


def close(got, expected):
    assert got.shape == expected.shape
    assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_random_matrices_with_masks_and_weights(kind, mode):
    random = np.random.default_rng(len(mode))
    for bags, width, index, flag in ((5, 7, "i4", "?"), (1, 70, "i8", "i4"), (9, 1, "i8", "u1")):
        mask = random.random((bags, width)) < 0.7
        ids = np.where(mask, random.integers(0, len(TABLE), mask.shape), -100).astype(index)
        weights = None if mode == "max" else random.random(mask.shape, np.float32)
        got = ks.embedding_bag(
            kind.make(TABLE),
            kind.make(ids),
            mask=kind.make(mask.astype(flag)),
            weights=None if weights is None else kind.make(weights),
            mode=mode,
            normalize=width == 7,
        )
        assert isinstance(got, kind.result_type)
        close(kind.fetch(got), pooled(ids, mode, weights, mask, normalize=width == 7))


@LIBRARIES
@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8"])
def test_any_mask_of_any_stride(kind, dtype):
    table = kind.make(TABLE)
    for arrange in (kind.make, lambda a: kind.make(a.T.copy()).T):
        ids, mask = arrange(IDS.astype(np.int16)), arrange(MASK.astype(dtype))
        got = ks.embedding_bag(table, ids, mask=mask, mode="mean")
        close(kind.fetch(got), pooled(KEPT, "mean"))
    flat = ks.embedding_bag(
        table, kind.make(IDS.ravel()), [0, 3, 6, 9, 12], mask=kind.make(MASK.ravel().astype(dtype))
    )
    close(kind.fetch(flat), pooled(KEPT))


@LIBRARIES
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_matrices(kind, shape):
    table, ids = kind.make(TABLE), kind.make(np.zeros(shape, int))
    mask, weights = kind.make(np.ones(shape, bool)), kind.make(np.ones(shape))
    got = ks.embedding_bag(table, ids, mask=mask, weights=weights, mode="mean_by_weight")
    close(kind.fetch(got), np.zeros((shape[0], 6)))
    assert tuple(ks.embedding_bag(table, ids, mode="unpooled").shape) == (*shape, 6)


@LIBRARIES
def test_unpooled_keeps_a_matrixs_shape_and_joins_lists(kind):
    table, ids, mask = map(kind.make, (TABLE, IDS, MASK))
    expected = TABLE[np.where(MASK, IDS, 0)] * MASK[..., None]
    close(kind.fetch(ks.embedding_bag(table, ids, mask=mask, mode="unpooled")), expected)
    wide = kind.make(np.zeros((4, 3, 8), np.float32))
    for out in (kind.make(np.ones((4, 3, 6), np.float32)), wide[:, :, 1:7]):
        assert ks.embedding_bag(table, ids, mask=mask, mode="unpooled", out=out) is out
        close(kind.fetch(out), expected)
    for listed in (KEPT, [3, 0, 7, 5, 2, 2]):
        close(kind.fetch(ks.embedding_bag(table, listed, mode="unpooled")), expected[MASK])


@LIBRARIES
def test_float64_weights_are_scaled_among_the_entries_that_count(kind):
    weights = np.where(MASK, [[1e-60, 2e-60, 5e-60]], 1e30)
    table, expected = kind.make(TABLE), pooled(IDS, "mean_by_weight", weights, MASK)
    for make in (kind.make, np.ndarray.tolist):
        given = {"mask": make(MASK), "weights": make(weights), "mode": "mean_by_weight"}
        close(kind.fetch(ks.embedding_bag(table, make(IDS), **given)), expected)


@TENSORS
def test_matrices_of_half_weights(kind):
    table, ids, weights = kind.make(TABLE), IDS.clip(0), np.arange(12.0).reshape(4, 3)
    turned = kind.make(weights.T.copy()).half().T
    for own in (kind.make(weights).half(), kind.make(weights).bfloat16(), turned):
        got = ks.embedding_bag(table, kind.make(ids), weights=own)
        assert_allclose(kind.fetch(got), pooled(ids, weights=weights), atol=1e-4)


@for_kinds("torch_cuda")
def test_a_graph_replays_a_masked_matrix(kind):
    import torch

    table, ids, mask = map(kind.make, (TABLE, IDS.clip(0), np.ones_like(IDS)))
    out, graph, stream = kind.make(TABLE[:4]), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    options = {"mask": mask, "mode": "mean", "normalize": True, "out": out, "wait": False}
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        ks.embedding_bag(table, ids, **options)
    ks.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        ks.embedding_bag(table, ids, **options)
    ids.copy_(kind.make(IDS))
    mask.copy_(kind.make(MASK))
    graph.replay()
    torch.cuda.synchronize()
    ks.synchronize()
    close(kind.fetch(out), pooled(KEPT, "mean", normalize=True))


@pytest.mark.parametrize("mode", MODES)
def test_random_lists_with_any_table(kind, mode):
    ids, weights, mask = random_bags(len(mode))
    weights = None if mode == "max" else weights
    got = ks.embedding_bag(kind.make(TABLE), ids, weights=weights, mask=mask, mode=mode)
    close(kind.fetch(got), pooled(ids, mode, weights, mask))


@for_kinds("numpy", "torch", "torch_cuda")
def test_what_a_list_may_hold(kind):
    table, expected = kind.make(TABLE), pooled(KEPT)
    for ids in (
        tuple(map(tuple, KEPT)),
        [list(np.array(bag, np.uint8)) for bag in KEPT],
        [np.array(bag) for bag in KEPT],
        [kind.make(np.array(bag, np.int32)) for bag in KEPT],
        [list(kind.make(np.array(bag))) for bag in KEPT],
        [np.array([7, 0, 3], ">i2")[::-1], range(5, 6), (), [np.array(2), 2]],
        np.array(KEPT, object),
    ):
        close(kind.fetch(ks.embedding_bag(table, ids)), expected)
    weights = [np.float32([1, 2, 3]), [np.float16(4)], np.ones(0), (5, np.int8(6))]
    mask = [np.array([True, False, True]), [np.True_], [], (0, np.int8(1))]
    got = ks.embedding_bag(table, KEPT, weights=weights, mask=mask)
    close(kind.fetch(got), pooled(KEPT, "sum", weights, mask))
    close(kind.fetch(ks.embedding_bag(table, [kind.make(np.array([4]))])), TABLE[4:5])
    close(kind.fetch(ks.embedding_bag(table, [])), np.zeros((0, 6)))
    close(kind.fetch(ks.embedding_bag(table, [[]], normalize=True)), np.zeros((1, 6)))


@LIBRARIES
def test_forms_may_be_mixed(kind):
    table, expected = kind.make(TABLE), pooled(KEPT)
    close(kind.fetch(ks.embedding_bag(table, IDS.tolist(), mask=kind.make(MASK))), expected)
    close(kind.fetch(ks.embedding_bag(table, kind.make(IDS), mask=MASK.tolist())), expected)


def test_unsigned_ids_may_be_padded_too():
    for dtype in (np.uint16, np.uint32, np.uint64):
        close(ks.embedding_bag(TABLE, IDS.astype(dtype), mask=MASK), pooled(KEPT))


def test_a_packed_table_takes_lists():
    packed = ks.quantize(TABLE, "u8_rowwise")
    got = ks.embedding_bag(packed, KEPT, mode="mean", normalize=True)
    assert_allclose(got, pooled(KEPT, "mean", normalize=True), atol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [1, 2]}, r"offsets: .* for one bag, write \[indices\]"),
        ({"indices": IDS[0]}, r"offsets: .* for one bag, write indices\[None\]"),
        ({"indices": IDS[None]}, r"indices: its shape is \(1, 4, 3\), but it must be 2-D"),
        ({"indices": None}, "indices: it is None, but it must be 2-D or a list of lists"),
        ({"indices": IDS * 1.0}, "indices: it holds float64"),
        ({"indices": MASK}, "indices: it holds bool"),
        ({"indices": IDS}, "indices: bag 1, position 4: index -100"),
        ({"indices": IDS, "offsets": MASK}, "indices: .* a mask is given by name"),
        ({"offsets": [0, 4]}, "indices: position 0: .* lists are flat"),
        ({"indices": [[1], [2, None]]}, r"indices: bag 1, position 2: element \[1\]\[1\] is None"),
        ({"indices": [[1.0]]}, "indices: bag 0, position 0: .* is 1.0, but must be an integer"),
        ({"indices": [[], [True]]}, "indices: bag 1, position 0: .* is True"),
        ({"indices": [[np.True_]]}, "indices: bag 0, position 0: .* is np.True_"),
        ({"indices": [[np.timedelta64(1)]]}, "indices: bag 0, position 0: .* is np.timedelta64"),
        ({"indices": [["7"]]}, "indices: bag 0, position 0: .* is '7'"),
        ({"indices": [[2**63]]}, "indices: bag 0, position 0: .* that int64 can hold"),
        ({"indices": [np.uint64([2**63])]}, "indices: bag 0, position 0: .* that int64 can hold"),
        ({"indices": [[10**5000]]}, "indices: bag 0, position 0: .* a number past"),
        ({"indices": [[[1]]]}, r"indices: bag 0, position 0: .* is \[1\]"),
        ({"indices": [np.ones(2)]}, "indices: bag 0, position 0: .* is 1.0"),
        ({"indices": [[1], None]}, "indices: bag 1: it is None, but must be a list"),
        ({"indices": [[1], 2]}, "indices: bag 1: it is 2, but must be a list"),
        ({"indices": ["text"]}, "indices: bag 0: it is 'text', but must be a list"),
        ({"weights": [[1] * 3, [], [1], [1] * 2]}, "weights: bag 1 has 0 entries, but that of"),
        ({"weights": [[1] * 3]}, "weights: it has 1 bags, but indices have 4"),
        ({"weights": [1] * 6}, "weights: it is flat"),
        ({"weights": np.ones((4, 3))}, "weights: bag 1 has 3 entries"),
        ({"indices": [[1]], "weights": [[10**400]]}, "weights: bag 0, position 0: "),
        ({"indices": [[1]], "weights": [[1e300]]}, "weights: element 0 is 1e.300"),
        ({"indices": IDS, "mask": MASK.T}, r"mask: its shape is \(3, 4\), but that of indices"),
        ({"indices": IDS, "mask": MASK * 1.0}, "mask: it holds float64, .*write `mask != 0`"),
        ({"indices": IDS, "mask": MASK * 2}, "mask: bag 0, position 0"),
        ({"indices": [[1, 2]], "mask": [[1, 256]]}, "mask: bag 0, position 1: .* a bool, 0 or 1"),
        ({"normalize": "l2"}, "normalize: it is 'l2', but must be True or False"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_cannot_work_names_its_place(change, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        ks.embedding_bag(**{"table": TABLE, "indices": KEPT, **change})


def test_a_list_may_shrink_while_it_is_read():
    class Clearing:
        def tolist(self):
            bags[1].clear()
            bags.clear()
            return 4

    bags = [[1], [2, Clearing(), *range(1000, 2000)], [3]]
    close(ks.embedding_bag(TABLE, bags), pooled([[1], [2, 4]]))


def test_another_thread_may_change_the_lists():
    bags, done = [[np.array(1)] * 20 for _ in range(5)], threading.Event()

    def churn():
        while not done.is_set():
            bags[2][:] = []
            bags[:] = [[np.array(1)] * 20 for _ in range(5)]

    other, interval = threading.Thread(target=churn), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    other.start()
    try:
        means = np.concatenate([ks.embedding_bag(TABLE, bags, mode="max") for _ in range(30)])
    finally:
        done.set()
        other.join()
        sys.setswitchinterval(interval)
    assert ((means == TABLE[1]) | (means == 0)).all()


def test_a_matrix_and_its_mask_are_not_copied():
    ids, mask = np.ones((4, 100_000), np.int32), np.ones((4, 100_000), bool)
    tracemalloc.start()
    got = ks.embedding_bag(TABLE, ids, mask=mask, mode="max")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(got, TABLE[[1] * 4])
    assert peak < 100_000


def jagged(kind, bags, dtype, offsets=None):
    import torch

    if offsets is None:
        offsets = kind.make(np.cumsum([0, *map(len, bags)]))
    values = kind.make(np.array([each for bag in bags for each in bag], dtype))
    return torch.nested.nested_tensor_from_jagged(values, offsets)


@TENSORS
@pytest.mark.parametrize("wait", [True, False])
def test_random_jagged_tensors(kind, wait):
    ids, weights, mask = random_bags(1)
    own = jagged(kind, ids, int)
    given = {
        "weights": jagged(kind, weights, float),
        "mask": jagged(kind, mask, bool, own.offsets()),
    }
    got = ks.embedding_bag(kind.make(TABLE), own, mode="mean", wait=wait, **given)
    ks.synchronize()
    close(kind.fetch(got), pooled(ids, "mean", weights, mask))


@TENSORS
def test_jagged_tensors_that_skip_some_values(kind):
    import torch

    table, values = kind.make(TABLE), kind.make(np.array([-1, 4, 5, 6, -1]))
    inner = torch.nested.nested_tensor_from_jagged(values, kind.make(np.array([1, 3, 3, 4])))
    close(kind.fetch(ks.embedding_bag(table, inner)), pooled([[4, 5], [], [6]]))
    close(kind.fetch(ks.embedding_bag(table, inner, mode="unpooled", wait=False)), TABLE[4:7])
    ks.synchronize()

    starts, lengths = kind.make(np.array([1, 0, 0, 2])), kind.make(np.array([2, 1, 0, 1]))
    ids, weights = (
        torch.nested.narrow(kind.make(each), 1, starts, lengths, layout=torch.jagged)
        for each in (IDS, np.arange(12.0).reshape(4, 3))
    )
    expected = pooled([[0, 7], [5], [], [2]], weights=[[1, 2], [3], [], [11]])
    close(kind.fetch(ks.embedding_bag(table, ids, weights=weights)), expected)


@TENSORS
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_strided_nested_tensor(kind):
    import torch

    ids = torch.nested.nested_tensor([kind.make(np.array(bag, int)) for bag in KEPT])
    close(kind.fetch(ks.embedding_bag(kind.make(TABLE), ids)), pooled(KEPT))


@TENSORS
def test_jagged_tensors_that_cannot_work(kind):
    import torch

    table, values = kind.make(TABLE), kind.make(np.arange(4))
    for parts, message in (
        ((values, [0, 5]), "indices: its offsets run from 0 to 5"),
        ((values, [0, 3, 2, 4]), "offsets: bag 1"),
        ((values, [0, 3, 4], [1, 2]), "indices: bag 1 is no range"),
        ((values.reshape(2, 2), [0, 2]), "indices: it has 3 axes"),
    ):
        bounds = (kind.make(np.array(each)) for each in parts[1:])
        ids = torch.nested.nested_tensor_from_jagged(parts[0], *bounds)
        with pytest.raises(ks.Error, match=f"^{message}"):
            ks.embedding_bag(table, ids)
    with pytest.raises(ks.Error, match=r"^weights: bag 0 has 2 entries, but that of indices has 1"):
        ks.embedding_bag(
            table, jagged(kind, [[1], [2, 3]], int), weights=jagged(kind, [[1, 2], [3]], float)
        )


@TENSORS
def test_no_form_of_weights_drops_its_gradient(kind):
    import torch

    table, leaf = kind.make(TABLE), kind.make(np.ones(2, np.float32)).requires_grad_()
    nested = torch.nested.nested_tensor_from_jagged(leaf, kind.make(np.array([0, 2])))
    for weights in ([leaf], [list(leaf)], nested):
        got = ks.embedding_bag(table, [[1, 2]], weights=weights)
        with pytest.raises(ks.Error, match=r"^weights: .*no gradient"):
            (got.sum() + leaf.sum()).backward()
    got = ks.embedding_bag(table, [[1, 2]], weights=leaf[None])
    torch.testing.assert_close(torch.autograd.grad(got.sum(), leaf)[0], table[1:3].sum(1))
