import itertools
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kernstamp as ks
import numpy as np
import pytest
from kinds import Wrapped, for_kinds
from numpy.testing import assert_allclose, assert_array_equal

TABLE = np.arange(24, dtype=np.float32).reshape(6, 4)
INDICES = np.array([0, 5, 2, 2, 1])
OFFSETS = np.array([0, 2, 2, 5])
SLICEABLE = for_kinds("numpy", "torch", "torch_cuda", "cupy")


def reference(rows, indices, offsets, mode="sum", weights=None, padding=None):
    out = np.zeros((len(offsets) - 1, rows.shape[1]))
    scale = np.ones(len(indices)) if weights is None else np.asarray(weights, float)
    for bag, (first, end) in enumerate(itertools.pairwise(offsets)):
        kept = [i for i in range(first, end) if indices[i] != padding]
        if kept:
            out[bag] = getattr(np, mode)([rows[indices[i]] * scale[i] for i in kept], axis=0)
    return out


EXPECTED = reference(TABLE, INDICES, OFFSETS)


@pytest.mark.parametrize("format", ["f32", "f16", "bf16", "u8_rowwise", "u4_rowwise", "u2_rowwise"])
def test_random_problems_in_every_kind(kind, format):
    random = np.random.default_rng(len(format))
    for dim, mode, index in ((4, "sum", np.int32), (64, "mean", np.int64), (36, "max", np.int32)):
        packed = ks.quantize(random.standard_normal((50, dim)), format)
        offsets = np.cumsum([0, *random.integers(0, 9, 12)]).astype(index)
        indices = random.integers(0, 50, offsets[-1]).astype(index)
        weights = None if mode == "max" else random.random(len(indices), np.float32)
        arrays = map(kind.make, (packed, indices, offsets))
        own = None if weights is None else kind.make(weights)
        got = ks.embedding_bag(*arrays, format=format, mode=mode, weights=own, padding_idx=-1)
        assert isinstance(got, kind.result_type)
        assert kind.fetch(got).dtype == np.float32
        expected = reference(ks.dequantize(packed, format), indices, offsets, mode, weights, 49)
        assert_allclose(kind.fetch(got), expected, atol=1e-4)


def test_lists_go_with_any_table(kind):
    table = kind.make(TABLE.astype(np.float16))
    got = ks.embedding_bag(table, [0, 5, 2, 2, 1], (0, 2, 2, 5), weights=range(5))
    assert_array_equal(kind.fetch(got), reference(TABLE, INDICES, OFFSETS, weights=range(5)))
    assert kind.fetch(ks.embedding_bag(table, [], [0])).shape == (0, 4)
    assert_array_equal(kind.fetch(ks.embedding_bag(table, [], [0, 0])), np.zeros((1, 4)))


def test_a_fault_raises_with_its_place_and_the_next_call_works(kind):
    table, offsets = kind.make(TABLE), kind.make(OFFSETS)
    with pytest.raises(
        ks.Error, match=r"^indices: bag 2, position 3: index 6 is outside"
    ) as raised:
        ks.embedding_bag(table, kind.make(np.array([0, 5, 2, 6, 1])), offsets)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, ValueError)
    assert copy.code == "index_out_of_range"
    assert copy.numbers == {"bag": 2, "position": 3, "value": 6, "rows": 6}
    assert_array_equal(kind.fetch(ks.embedding_bag(table, kind.make(INDICES), offsets)), EXPECTED)


@SLICEABLE
def test_slices_and_other_dtypes(kind):
    wide = np.arange(160, dtype=np.float32).reshape(16, 10)
    indices = kind.make(np.repeat(INDICES, 2).astype(np.uint8))[::2]
    offsets = kind.make(np.repeat(OFFSETS, 3).astype(np.int32))[::3]
    weights = kind.make(np.linspace(0, 1, 5))
    for cut in (lambda a: a[:, 2:5], lambda a: a[1::2], lambda a: a[:, ::3], lambda a: a.T):
        got = ks.embedding_bag(cut(kind.make(wide)), indices, offsets, weights=weights)
        expected = reference(cut(wide), INDICES, OFFSETS, weights=np.linspace(0, 1, 5))
        assert_array_equal(kind.fetch(got), expected)


@SLICEABLE
def test_out_is_written_and_returned_in_any_layout(kind):
    arrays = [kind.make(array) for array in (TABLE, INDICES, OFFSETS)]
    out = kind.make(np.full((3, 4), 7, np.float32))
    assert ks.embedding_bag(*arrays, out=out) is out
    assert_array_equal(kind.fetch(out), EXPECTED)
    wide = kind.make(np.full((3, 6), 7, np.float32))
    ks.embedding_bag(*arrays, out=wide[:, 1:5])
    assert_array_equal(kind.fetch(wide), np.pad(EXPECTED, ((0, 0), (1, 1)), constant_values=7))


def test_numpy_layouts_that_need_a_copy():
    unaligned = np.frombuffer(b"\0" + INDICES.tobytes(), np.int64, offset=1)
    swapped = np.zeros((3, 4), ">f4")
    for got in (
        ks.embedding_bag(TABLE.tolist(), INDICES, OFFSETS),
        ks.embedding_bag(TABLE.astype(">f4"), INDICES.astype(">i8"), OFFSETS.astype(np.uint64)),
        ks.embedding_bag(TABLE[::-1], 5 - INDICES, OFFSETS),
        ks.embedding_bag(np.asfortranarray(TABLE), unaligned, memoryview(OFFSETS)),
        ks.embedding_bag(np.ma.array(TABLE), INDICES, lengths=np.diff(OFFSETS)),
        ks.embedding_bag(TABLE, INDICES, OFFSETS, weights=np.broadcast_to(np.float32(1), 5)),
        ks.embedding_bag(TABLE, INDICES, OFFSETS, positional_weights=[1, 1, 1], out=swapped),
        ks.embedding_bag(TABLE, INDICES, OFFSETS, padding_idx=np.int8(3), mode=np.str_("sum")),
    ):
        assert_array_equal(got, EXPECTED)


@pytest.mark.parametrize("wrap", [lambda table: table, Wrapped])
def test_a_slice_of_a_read_only_map_is_not_copied(tmp_path, wrap):
    np.save(tmp_path / "t.npy", np.ones((4096, 256), np.float32))
    table = wrap(np.load(tmp_path / "t.npy", mmap_mode="r")[::2, :100])
    tracemalloc.start()
    got = ks.embedding_bag(table, [2047, 0], [0, 2])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(got, np.full((1, 100), 2))
    assert peak < 100_000


@for_kinds("torch", "torch_cuda")
def test_torchs_parameters_and_bfloat16(kind):
    import torch

    table = torch.nn.Parameter(kind.make(TABLE).bfloat16())
    weights = kind.make(np.ones(5)).bfloat16()
    got = ks.embedding_bag(table, kind.make(INDICES), kind.make(OFFSETS), weights=weights)
    assert_array_equal(kind.fetch(got.detach()), EXPECTED)
    assert_array_equal(kind.fetch(ks.embedding_bag(table.T, [1], [0, 1]).detach()), TABLE.T[[1]])
    with pytest.raises(ks.Error, match=r"^out: it requires grad"):
        ks.embedding_bag(table, [], [0, 0], out=kind.make(TABLE[:1]).requires_grad_())
    for odd in (table.to_sparse(), table.to("meta"), table.to(torch.float8_e5m2)):
        with pytest.raises(ks.Error, match=r"^table: "):
            ks.embedding_bag(odd, [0], [0, 1])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": None}, "table: it holds object"),
        ({"table": [["words"]]}, "table: it holds str"),
        ({"table": [[1], [2, 3]]}, "table: .*inhomogeneous"),
        ({"table": TABLE.astype(float)}, "table: it holds float64; convert it"),
        ({"table": TABLE[0]}, r"table: its shape is \(4,\), but it must be 2-D"),
        ({"table": TABLE[:, :0]}, "table: no row of f32 has 0 bytes"),
        ({"table": TABLE.astype("M8[s]")}, "table: it holds datetime64"),
        ({"table": TABLE.astype(np.uint8)}, "format: a table of uint8 needs"),
        ({"table": TABLE.astype(np.uint8), "format": "u8_rowwise"}, "table: no row of u8_rowwise"),
        ({"table": TABLE.astype(np.uint8), "format": "u8"}, "scale_bias: 12 floats are required"),
        ({"table": np.zeros((1, 2**24 + 1), np.float16)}, "table: dim is 16777217"),
        ({"format": "u4_rowwise"}, "table: it holds float32, but must hold uint8"),
        ({"format": "int8"}, "format: it is 'int8', but must be one of f32"),
        ({"format": 3}, "format: it is 3"),
        ({"mode": "\ud800"}, "mode: it is"),
        ({"mode": None}, "mode: it is None"),
        ({"mode": "max", "weights": [1] * 5}, "mode: 'max' takes no weights"),
        ({"table": "table.npy"}, "table: it is 'table.npy', but must be an array"),
        ({"table": ks.quantize(TABLE, "u8")}, "table: it is a pair"),
        ({"indices": INDICES * 1.0}, "indices: it holds float64, but must hold integers"),
        ({"indices": INDICES > 0}, "indices: it holds bool"),
        ({"indices": [2**70] * 5}, "indices: position 0: .* an integer that int64 can hold"),
        ({"indices": np.full(5, 2**64 - 1, np.uint64)}, "indices: 18446744073709551615 is past"),
        ({"indices": -INDICES}, "indices: bag 0, position 1: index -5"),
        ({"indices": INDICES[None]}, "indices: its shape"),
        ({"indices": np.ma.masked_equal(INDICES, 2)}, "indices: some of its elements are masked"),
        ({"offsets": None}, "offsets: give either these or lengths"),
        ({"lengths": np.diff(OFFSETS)}, "offsets: give either these or lengths"),
        ({"offsets": [0, 2]}, "offsets: .*the last offset is 2, but there are 5"),
        ({"offsets": [0, 3, 2, 5]}, "offsets: bag 1, .*below the one before"),
        ({"offsets": []}, "indices: there are 5 indices"),
        ({"offsets": [], "bag_size": 1}, "offsets: there can be none with a bag_size"),
        ({"indices": None}, "indices: it holds object"),
        ({"scale_bias": np.ones((4, 3))}, r"scale_bias: its shape is \(4, 3\)"),
        ({"offsets": None, "lengths": [6, -1]}, "lengths: bag 0"),
        ({"weights": [1, 2]}, "weights: there are 2 for 5 indices"),
        ({"weights": [1j] * 5}, "weights: position 0: it is 1j"),
        ({"weights": np.full(5, 1j)}, "weights: it holds complex128"),
        ({"weights": [1] * 5, "positional_weights": [1] * 5}, "weights: give these or positional"),
        ({"positional_weights": [1]}, "positional_weights: bag 0 has 2 entries"),
        ({"scale_bias": np.ones((6, 2))}, "scale_bias: only u8"),
        ({"padding_idx": 6}, "padding_idx: 6 is outside"),
        ({"padding_idx": 1.0}, "padding_idx: it is 1.0"),
        ({"padding_idx": True}, "padding_idx: it is True"),
        ({"padding_idx": 10**5000}, "padding_idx: it is a number past"),
        ({"out": np.zeros((3, 4))}, r"out: it is float64 \(3, 4\), but must be float32 \(3, 4\)"),
        ({"out": np.zeros((4, 3), np.float32)}, "out: it is float32"),
        ({"out": [[0] * 4] * 3}, "out: a list is not an array"),
        ({"out": read_only(np.zeros((3, 4), np.float32))}, "out: it is read-only"),
        ({"out": Wrapped(read_only(np.zeros((3, 4), np.float32)))}, "out: it is read-only"),
        ({"out": np.lib.stride_tricks.as_strided(TABLE + 0, (3, 4), (0, 4))}, "out: some of its"),
        ({"out": TABLE[:3]}, "out: it overlaps table"),
        ({"kernel": "fastest"}, "kernel: no kernel named 'fastest'.*kernstamp list"),
        ({"kernel": 1}, "kernel: it is 1"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_cannot_work_names_its_argument(change, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        ks.embedding_bag(**{"table": TABLE, "indices": INDICES, "offsets": OFFSETS, **change})


def python_calls_of(call):
    """The names of the package's functions that it runs."""
    call()
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return [code.co_name for code in seen if code.co_filename != __file__]


def test_numpy_arrays_run_no_python_but_the_signature():
    given = {"weights": np.ones(5, np.float32), "skipped": np.zeros(1, np.int64), "output": "f16"}
    single = python_calls_of(lambda: ks.embedding_bag(TABLE, INDICES, OFFSETS, **given))
    group = ks.EmbeddingGroup([TABLE])
    assert single == ["embedding_bag"]
    assert python_calls_of(lambda: group(INDICES, OFFSETS, **given)) == []


@for_kinds("numpy", "torch")
def test_only_the_argument_that_needs_it_is_converted(kind):
    arrays = [kind.make(each) for each in (TABLE, INDICES, OFFSETS.astype(np.uint8))]
    assert python_calls_of(lambda: ks.embedding_bag(*arrays)).count("take") == 1


@for_kinds("numpy", "torch")
def test_lists_and_matrices_run_no_python_but_the_signature(kind):
    table, ids, mask = map(kind.make, (TABLE, INDICES[None], INDICES[None] > 0))
    for call in (
        lambda: ks.embedding_bag(table, [1, np.int8(2)], (0, 2), weights=[0.5, 2]),
        lambda: ks.embedding_bag(table, [[1, 2], INDICES], mode="mean", normalize=True),
        lambda: ks.embedding_bag(table, [[1], []], weights=[[2.0], []], mask=[[True], []]),
        lambda: ks.embedding_bag(table, ids, mask=mask),
    ):
        assert python_calls_of(call) == ["embedding_bag"]


def test_no_call_keeps_its_arguments():
    table, bad = TABLE.copy(), INDICES + 6
    before = sys.getrefcount(table), sys.getrefcount(bad)
    for wrap in (lambda array: array, Wrapped):
        ks.embedding_bag(wrap(table), INDICES, OFFSETS)
        with pytest.raises(ks.Error):
            ks.embedding_bag(wrap(table), wrap(bad), OFFSETS)
    assert (sys.getrefcount(table), sys.getrefcount(bad)) == before


def test_another_thread_runs_during_a_call():
    arrays = np.ones((8, 256), np.float32), np.zeros(1 << 20, np.int32), np.array([0, 1 << 20])
    ks.embedding_bag(*arrays)
    seen = threading.Event()
    other = threading.Timer(0.01, seen.set)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release of the GIL lets it run
    try:
        other.start()
        ran = any(ks.embedding_bag(*arrays).size and seen.is_set() for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran


@SLICEABLE
def test_threads_get_their_own_results_and_faults(kind):
    def work(dim):
        table = kind.make(np.full((3, dim), dim, np.float32))
        with pytest.raises(ks.Error, match=f"index {dim + 3} is"):
            ks.embedding_bag(table, [dim + 3], [0, 1])
        return kind.fetch(ks.embedding_bag(table, [0, 2], [0, 2])).sum()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(1, 200))) == [2 * dim * dim for dim in range(1, 200)]


def test_more_problems_than_the_cache_of_plans_holds():
    table = np.ones((1, 5000), np.float32)
    for dim in (*range(1, 5000), 1):
        assert ks.embedding_bag(table[:, :dim], INDICES[:1], np.arange(2)).sum() == dim


def test_the_process_ends_cleanly_while_daemon_threads_are_in_calls():
    script = """if True:
        import threading, time, numpy as np, kernstamp as ks
        arrays = np.ones((9, 64), "f4"), np.zeros(200_000, int), np.array([0, 200_000])
        def loop():
            while True:
                ks.embedding_bag(*arrays)
        for _ in range(2):
            threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.1)"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(ks.__file__).parents[1], check=True)
