"""Arrow's list arrays, through its PyCapsule interface."""

import gc
import tracemalloc

import kernstamp as ks
import numpy as np
import pytest
from bags import TABLE, pooled, random_bags
from kinds import for_kinds
from numpy.testing import assert_allclose, assert_array_equal

pa = pytest.importorskip("pyarrow")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Exporter:
    """This has one of the interface's methods, and nothing else."""

    def __init__(self, method, export):
        setattr(self, method, export)


def check(ids, expected, **options):
    got = ks.embedding_bag(TABLE, ids, **options)
    assert got.shape == expected.shape
    assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("list_of", [pa.list_, pa.large_list])
@pytest.mark.parametrize("integer", INTEGERS)
def test_every_slice_gives_its_own_bags(list_of, integer):
    ids, weights, mask = random_bags(INTEGERS.index(integer))
    real = "float32" if "u" in integer else "float64"
    arrays = [
        pa.array(each, list_of(pa.type_for_alias(name)))
        for each, name in ((ids, integer), (weights, real), (mask, "bool"))
    ]
    expected = pooled(ids, "mean", weights, mask)
    for first in range(len(ids) + 1):
        for last in range(first, len(ids) + 1, 3):
            own, scales, kept = (each[first:last] for each in arrays)
            check(own, expected[first:last], weights=scales, mask=kept, mode="mean")


def test_a_child_that_is_a_slice_and_lists_of_one_size():
    values = pa.array([None, None, *range(12), None])[2:]
    ragged = pa.ListArray.from_arrays([1, 3, 3, 7, 12], values)
    check(ragged, pooled(ragged.to_pylist()))
    check(ragged[2:], pooled(ragged.to_pylist()[2:]))
    fixed = pa.FixedSizeListArray.from_arrays(values[:12], 3)
    check(fixed[1:3], pooled([[3, 4, 5], [6, 7, 8]]))
    check(fixed[3:], pooled([[9, 11]]), mask=np.array([[1, 0, 1]]))
    check(fixed[1:2], TABLE[3:6], mode="unpooled")
    check(pa.array([[], []], pa.list_(pa.int8(), 0)), np.zeros((2, 6)))
    check(pa.array([[], []]), np.zeros((2, 6)))


def test_chunks_and_exporters_that_are_not_pyarrow():
    ids, weights, _ = random_bags(0)
    whole = pa.array(ids)
    column = pa.table({"ids": pa.chunked_array([whole[:3], whole[3:3], whole[3:]])})["ids"]
    check(column, pooled(ids, weights=weights), weights=weights)
    check(column[4:9], pooled(ids[4:9]))
    check(pa.chunked_array([], whole.type), np.zeros((0, 6)))
    check(Exporter("__arrow_c_array__", whole.__arrow_c_array__), pooled(ids))
    check(Exporter("__arrow_c_stream__", column.__arrow_c_stream__), pooled(ids))


@for_kinds("torch", "torch_cuda", "cupy")
def test_they_go_to_the_tables_device(kind):
    ids, _, mask = random_bags(2)
    got = ks.embedding_bag(kind.make(TABLE), pa.array(ids)[2:], mask=pa.array(mask)[2:])
    assert_allclose(kind.fetch(got), pooled(ids, mask=mask)[2:], atol=1e-5)


def test_a_flat_array_is_still_an_array():
    check(pa.array([4, 2]), TABLE[[4, 2]], mode="unpooled")
    check(pa.array([4, 2]), pooled([[4, 2]]), offsets=[0, 2])


def test_nulls_count_only_within_the_slice():
    ids = pa.array([[1], None, [2, 3], [4, None], [5]])
    check(ids[2:3], pooled([[2, 3]]))
    check(ids[4:], pooled([[5]]))
    with pytest.raises(ks.Error, match=r"^indices: bag 1: it is null"):
        ks.embedding_bag(TABLE, ids)
    with pytest.raises(
        ks.Error, match=r"^indices: bag 2, position 4: element \[2\]\[1\]"
    ) as raised:
        ks.embedding_bag(TABLE, pa.chunked_array([ids[:1], ids[2:]]))
    assert raised.value.numbers == {"bag": 2, "position": 4}
    with pytest.raises(ks.Error, match=r"^weights: bag 0, position 0: .* is null"):
        ks.embedding_bag(TABLE, [[1]], weights=pa.array([[None]]))


@pytest.mark.parametrize(
    "offsets", [[0, 2, 5], [0, 2**31 - 1, 4], [-1, 2, 4], [0, 3, 2], [9, 9, 9]]
)
def test_malformed_offsets_are_refused(offsets):
    memory = np.int32([0, 2, 4])
    ids = pa.ListArray.from_arrays(pa.array(memory), pa.array(range(4)))
    memory[:] = offsets
    with pytest.raises(ks.Error, match=r"^indices: bag \d: its Arrow offsets"):
        ks.embedding_bag(TABLE, ids)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (pa.array([1, 2]), "its Arrow type is the flat 'l', but must be list"),
        (pa.array(["a"]), "its Arrow type is string"),
        (pa.table({"ids": [[1]]}), "its Arrow type is a struct or a table"),
        (pa.array([[1]], pa.list_view(pa.int8())), "its Arrow type is a list view"),
        (pa.array([["a"]]), "the Arrow type in its lists is string"),
        (pa.array([[[1]]]), "the Arrow type in its lists is a list"),
        (pa.ListArray.from_arrays([0, 1], pa.array([7]).dictionary_encode()), ".* is a dictionary"),
        (pa.array([[1.0]]), "it holds float64"),
        (pa.array([[True]]), "it holds bool"),
        (pa.array([[2**63]], pa.list_(pa.uint64())), "9223372036854775808 is past"),
        (Exporter("__arrow_c_array__", lambda: (1, 2)), "what it exports is no valid Arrow"),
        (Exporter("__arrow_c_stream__", lambda: 1 / 0), "division by zero"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_other_types_are_refused(ids, message):
    with pytest.raises(ks.Error, match=f"^indices: {message}"):
        ks.embedding_bag(TABLE, ids)


def test_values_are_neither_copied_nor_kept():
    gc.collect()
    before = pa.total_allocated_bytes()
    ids = pa.array([[0], [1] * 100_000])[1:]
    tracemalloc.start()
    got = [ks.embedding_bag(TABLE, each, mode="max") for each in (ids, pa.chunked_array([ids]))]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del ids
    assert_array_equal(got, [TABLE[1:2]] * 2)
    assert (peak < 100_000, pa.total_allocated_bytes()) == (True, before)
