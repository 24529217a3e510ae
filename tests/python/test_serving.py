"""Groups, pruning, skipping, 16-bit output and the other arguments of a serving system."""

import gc
import weakref

import kernstamp as ks
import numpy as np
import pytest
from kinds import for_kinds
from numpy.testing import assert_array_equal

W = np.repeat(np.float32([[1], [5], [9], [-3]]), 4, axis=1)
WRITABLE = for_kinds("numpy", "torch", "torch_cuda", "cupy")


@pytest.mark.parametrize(
    ("indices", "options", "expected"),
    [
        ([0, -1, 2], {"bag_size": 3, "pruned": True, "weights": [1, 10, 100]}, [901]),
        ([0, -1, 2], {"bag_size": 3, "pruned": True, "mode": "mean"}, [10 / 3]),
        ([1, 0, 2], {"lengths": [1, 2], "pruning_map": [-1, 3, 1]}, [-3, 5]),
        ([0, 1], {"bag_size": 2, "weights": [3, 1], "mode": "mean"}, [4]),
        ([0, 1], {"bag_size": 2, "weights": [3, 1], "mode": "mean_by_weight"}, [2]),
        ([3, 0, 3], {"mode": "unpooled"}, [-3, 1, -3]),
        ([1, 7, -2, 2], {"bag_size": 4, "bad_index": "skip", "mode": "mean"}, [7]),
    ],
)
def test_each_option(kind, indices, options, expected):
    got = ks.embedding_bag(kind.make(W), kind.make(np.int32(indices)), **options)
    assert_array_equal(kind.fetch(got), np.repeat(np.float32(expected)[:, None], 4, axis=1))


@WRITABLE
def test_skipped_indices_are_counted_and_left_as_they_are(kind):
    indices, skipped = kind.make(np.array([4, 1, -1])), kind.make(np.array([9]))
    ks.embedding_bag(kind.make(W), indices, [0, 3], bad_index="skip", skipped=skipped)
    assert (kind.fetch(skipped).tolist(), kind.fetch(indices).tolist()) == ([2], [4, 1, -1])


def test_16_bit_output_is_rounded_once(kind):
    table = kind.make(np.float32([[2048, 256], [1, 1], [2, 2]]))
    half = ks.embedding_bag(table, [0, 1, 0, 1, 2], [0, 2, 5], output="f16")
    assert_array_equal(kind.fetch(half), np.float16([[2048, 257], [2052, 259]]))
    brain = ks.embedding_bag(table, [0, 1, 0, 1, 2], [0, 2, 5], output="bf16")
    if kind.name.startswith("torch"):
        got = kind.fetch(brain.float())
    else:
        got = (kind.fetch(brain).astype(np.uint32) << 16).view(np.float32)
    assert_array_equal(got, [[2048, 256], [2048, 260]])


def test_fbgemms_rows_with_their_padding(kind):
    packed = ks.quantize(np.float32([[0, 15, 5, 10]] * 2), "u4_scale_first")
    padded = kind.make(np.pad(packed, ((0, 0), (0, 10)), constant_values=255))
    got = ks.embedding_bag(padded, [1, 0], [0, 2], format="u4_scale_first", dim=4)
    assert_array_equal(kind.fetch(got), [[0, 30, 10, 20]])


def test_a_group_equals_single_look_ups(kind):
    random = np.random.default_rng(1)
    wide = kind.make(random.integers(-9, 9, (20, 64)).astype(np.float16))
    codes = kind.make(ks.quantize(np.tile([0, 255, 3, 7, 9, 1], (20, 1)), "u8_rowwise"))
    settings = [
        (wide, {}),
        (codes, {"format": "u8_rowwise", "padding_idx": 3}),
        (wide, {"mode": "max"}),
    ]
    group = ks.EmbeddingGroup(ks.Feature(table, **options) for table, options in settings)
    assert group.dims == (64, 6, 64)
    for index in (np.int32, np.int64):
        lengths = random.integers(0, 6, (3, 5)).astype(index)
        parts = [random.integers(0, 20, count).astype(index) for count in lengths.sum(1)]
        singles = [
            kind.fetch(ks.embedding_bag(table, kind.make(part), lengths=kind.make(own), **options))
            for (table, options), part, own in zip(settings, parts, lengths, strict=True)
        ]
        got = group(kind.make(np.concatenate(parts)), lengths=kind.make(lengths.ravel()))
        assert isinstance(got, kind.result_type)
        assert_array_equal(kind.fetch(got), np.hstack(singles))


@WRITABLE
def test_a_group_keeps_its_tables_and_writes_into_columns(kind):
    table = kind.make(W)
    group = ks.EmbeddingGroup([ks.Feature(table, bag_size=2), ks.Feature(W.tolist(), bag_size=1)])
    table *= 2
    del table
    gc.collect()
    out = kind.make(np.zeros((2, 11), np.float16))
    group([0, 1, 2, 2, 3, 0], out=out[:, 2:10], output="f16")
    assert_array_equal(
        kind.fetch(out)[:, [1, 2, 5, 6, 9, 10]].T, [[0, 0], *[[12, 36]] * 2, *[[-3, 1]] * 2, [0, 0]]
    )
    with pytest.raises(ks.Error, match=r"^indices: feature 1, bag 3, position 5: index 4 is"):
        group([0, 1, 2, 2, 3, 4])


@for_kinds("torch", "torch_cuda")
def test_a_group_follows_a_tensor_whose_memory_moves(kind):
    table = kind.make(W)
    group = ks.EmbeddingGroup([table])
    table.resize_(1 << 20, 4)[3] = 7
    assert_array_equal(kind.fetch(group([3], [0, 1])), [[7] * 4])
    table.untyped_storage().resize_(0)
    with pytest.raises(ks.Error, match=r"^feature 0: table: "):
        group([3], [0, 1])


def test_threads_give_the_same_bits():
    random = np.random.default_rng(2)
    table = random.standard_normal((100, 32), dtype=np.float32)
    indices = random.integers(0, 100, 40_000)
    one, three = (ks.embedding_bag(table, indices, bag_size=40, threads=n) for n in (1, 3))
    assert one.tobytes() == three.tobytes()


@pytest.mark.parametrize(("format", "dim", "stride"), [("f32", 12, 64), ("u8_rowwise", 32, 64)])
def test_an_allocated_table(format, dim, stride):
    packed = ks.quantize(np.random.default_rng(3).standard_normal((50, dim)), format)
    table = ks.allocate_table(50, dim, format, gaps=True)
    assert (table.strides[0], table.any()) == (stride, False)
    table[:] = packed.view(table.dtype)
    ours, plain = (ks.embedding_bag(t, [49, 0], [0, 2], format=format) for t in (table, packed))
    assert_array_equal(ours, plain)
    assert len(ks.allocate_table(0, dim, format)) == 0


def pool(**options):
    return ks.embedding_bag(W, np.array([0, 1]), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pool(bag_size=0), "bag_size: it is 0"),
        (lambda: pool(bag_size=3), "indices: the 2 indices are not a multiple of 3"),
        (lambda: pool(bag_size=2, lengths=[2]), "lengths: there can be none with a bag_size"),
        (lambda: pool(mode="unpooled", offsets=[0, 2]), "offsets: there can be none with mode"),
        (lambda: pool(mode="unpooled", bag_size=1), "bag_size: there can be none"),
        (lambda: pool(mode="unpooled", weights=[1, 1]), "mode: 'unpooled' takes no weights"),
        (lambda: pool(bag_size=2, dim=5), "dim: 5 columns of f32 take 20 bytes"),
        (lambda: pool(bag_size=2, pruned="yes"), "pruned: it is 'yes'"),
        (lambda: pool(bag_size=2, pruning_map=[0, 4]), "pruning_map: bag 0, position 1"),
        (lambda: pool(bag_size=2, pruning_map=[0, 2**32]), "pruning_map: 4294967296 is past"),
        (lambda: pool(bag_size=2, pruning_map=[0]), "indices: bag 0, position 1: index 1"),
        (lambda: pool(bag_size=2, bad_index="clamp"), "bad_index: it is 'clamp'"),
        (lambda: pool(bag_size=2, skipped=np.zeros(1)), r"skipped: it is float64 \(1,\)"),
        (lambda: pool(bag_size=2, output="f64"), "output: it is 'f64'"),
        (lambda: pool(bag_size=2, output="f16", out=W[:1] + 0), "out: it is float32"),
        (lambda: pool(bag_size=2, threads=0), "threads: it is 0"),
        (lambda: ks.EmbeddingGroup([]), r"features: it is \[\]"),
        (lambda: pool(bag_size=2, pruned=np.array([1, 0])), "pruned: it is array"),
        (lambda: ks.EmbeddingGroup(np.array(1)), "features: it is array"),
        (lambda: ks.EmbeddingGroup(None), "features: it is None"),
        (lambda: ks.EmbeddingGroup([W, W[0]]), "feature 1: table: its shape"),
        (lambda: ks.EmbeddingGroup([ks.Feature(W, padding_idx=4)]), "feature 0: padding_idx: 4"),
        (lambda: ks.EmbeddingGroup([ks.Feature(W, mode="unpooled")]), "feature 0: mode: "),
        (lambda: ks.EmbeddingGroup([W, ks.Feature(W, bag_size=1)]), "feature 1: bag_size: set"),
        (lambda: ks.EmbeddingGroup([W, W])([0], [0, 1]), "offsets: the 1 bags are not"),
        (lambda: ks.allocate_table(-1, 4), "rows: it is -1"),
        (lambda: ks.allocate_table(2**62, 4), "table: the size of"),
    ],
)
def test_what_cannot_work_names_its_argument(call, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        call()


@pytest.mark.parametrize("direct", [True, False])
def test_a_call_holds_a_tables_memory_when_the_tensor_is_given_other_memory(direct):
    torch = pytest.importorskip("torch")
    table = torch.tensor(W, requires_grad=not direct)
    storage = weakref.ref(table.untyped_storage())

    class SwapsTheTable:
        def __index__(self):
            table.data = torch.zeros(4, 4)
            self.held = storage() is not None
            return 1

    threads = SwapsTheTable()
    got = ks.embedding_bag(table, torch.tensor([1, 2]), torch.tensor([0, 2]), threads=threads)
    assert threads.held
    assert got.tolist() == [[14] * 4]


def test_a_tensor_that_refers_to_its_group_is_collected():
    torch = pytest.importorskip("torch")
    table = torch.tensor(W)
    table.group = ks.EmbeddingGroup([table], like=table)
    alive = weakref.ref(table)
    del table
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"mode": "unpooled", "offsets": [0, 2], "out": np.zeros((1, 4), np.float32)},
            "offsets: there can be none with mode 'unpooled'",
        ),
        ({"bag_size": 2, "lengths": []}, "lengths: there can be none with a bag_size"),
        ({"mode": "mean_by_weight", "weights": np.full(2, 1e20)}, "offsets: give either"),
        ({"table": np.zeros((4, 16)), "format": "u8_rowwise"}, "table: .* uint8 for u8_rowwise"),
        ({"table": ks.quantize(W, "u8_rowwise"), "dim": "4"}, "dim: .* must be an integer"),
    ],
)
def test_the_first_cause_is_named_and_not_what_follows_from_it(options, message):
    with pytest.raises(ks.Error, match=message):
        ks.embedding_bag(**{"table": W, "indices": [0, 1], **options})
