"""A sparse matrix of SciPy or torch times a table, beside the dense product in float64."""

import pickle
import tracemalloc

import kernstamp as ks
import numpy as np
import pytest
from kinds import Wrapped, for_kinds
from numpy.testing import assert_allclose, assert_array_equal

sparse = pytest.importorskip("scipy.sparse")

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*(beta state|invariant checks)")
TENSORS = for_kinds("torch", "torch_cuda")
TORCH_LAYOUTS = ["coo", "csr", "csc", "bsr", "bsc"]
# A square matrix would come out transposed with no error.
SHAPES = [(12, 12), (6, 21), (20, 3), (0, 6), (4, 0)]


def problem(shape, dim=5, dtype=np.float32):
    random = np.random.default_rng(shape)
    dense = (random.integers(1, 9, shape) * (random.random(shape) < 0.3)).astype(dtype)
    return dense, random.standard_normal((shape[1], dim), dtype=np.float32)


def check(got, dense, table):
    expected = dense.astype(float) @ table
    assert (got.shape, got.dtype) == (expected.shape, np.float32)
    assert_allclose(got, expected, atol=1e-4)


def in_layout(tensor, layout):
    blocks = [(2, 3)] if layout.startswith("b") else []
    return getattr(tensor, f"to_sparse_{layout}")(*blocks)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("interface", ["matrix", "array"])
def test_scipys_layouts(layout, interface):
    for shape, dim in zip(SHAPES, (1, 3, 40, 2, 2), strict=True):
        for dtype in (np.float32, np.int64, np.uint8, bool):
            dense, table = problem(shape, dim, dtype)
            matrix = getattr(sparse, f"{layout}_{interface}")(dense)
            before = pickle.dumps(matrix)
            check(ks.sparse_matmul(matrix, table), dense, table)
            assert pickle.dumps(matrix) == before


@TENSORS
@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
def test_torchs_layouts(kind, layout):
    for shape, dtype in zip(SHAPES[:3], (np.float32, np.int32, np.float16), strict=True):
        dense, table = problem(shape, dtype=dtype)
        matrix = in_layout(kind.make(dense), layout)
        for wait in (True, False):
            got = ks.sparse_matmul(matrix, kind.make(table), wait=wait)
            ks.synchronize()
            check(kind.fetch(got), dense, table)
    nothing = in_layout(kind.make(dense * 0), layout)
    check(kind.fetch(ks.sparse_matmul(nothing, kind.make(table))), dense * 0, table)


ROWS, COLUMNS, COUNTS = [1, 0, 1, 1], [2, 1, 0, 2], np.int8([100, 1, 2, 100])
SUMMED = np.array([[0, 1, 0], [2, 0, 200]])


def test_scipys_duplicates_add_up():
    table = problem((2, 3))[1]
    check(ks.sparse_matmul(sparse.coo_array((COUNTS, (ROWS, COLUMNS))), table), SUMMED, table)
    unsorted = sparse.csr_array((COUNTS[[1, 0, 2, 3]], [1, 2, 0, 2], [0, 1, 4]))
    check(ks.sparse_matmul(unsorted, table), SUMMED, table)
    check(ks.sparse_matmul(unsorted.T, table[:2]), SUMMED.T, table[:2])
    assert unsorted.indices.tolist() == [1, 2, 0, 2]


@TENSORS
def test_torchs_duplicates_add_up(kind):
    import torch

    table = problem((2, 3))[1]
    matrix = torch.sparse_coo_tensor(kind.make(np.array([ROWS, COLUMNS])), kind.make(COUNTS))
    check(kind.fetch(ks.sparse_matmul(matrix, kind.make(table))), SUMMED, table)
    assert not matrix.is_coalesced()
    flags = kind.make(SUMMED > 0).to_sparse_csr()
    check(kind.fetch(ks.sparse_matmul(flags, kind.make(table))), SUMMED > 0, table)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_scipys_offsets_may_span_a_part_of_the_data(layout):
    dense, table = problem((12, 12))
    whole = sparse.csr_array(dense)
    part = sparse.csr_array((4, 12), dtype=np.float32)
    if layout == "csc":
        part = part.T
    part.indptr, part.indices, part.data = whole.indptr[3:8], whole.indices, whole.data
    expected = (dense[3:7], table) if layout == "csr" else (dense[3:7].T, table[:4])
    check(ks.sparse_matmul(part, expected[1]), *expected)


@TENSORS
def test_torchs_offsets_may_span_a_part_of_the_data(kind):
    import torch

    dense, table = problem((12, 12))
    whole = sparse.csr_array(dense)
    arrays = [kind.make(each) for each in (whole.indptr[3:8], whole.indices, whole.data)]
    by_rows = torch.sparse_csr_tensor(*arrays, (4, 12), check_invariants=False)
    check(kind.fetch(ks.sparse_matmul(by_rows, kind.make(table))), dense[3:7], table)
    by_columns = torch.sparse_csc_tensor(*arrays, (12, 4), check_invariants=False)
    check(kind.fetch(ks.sparse_matmul(by_columns, kind.make(table[:4]))), dense[3:7].T, table[:4])


def test_tables_of_every_form():
    dense, table = problem((6, 21), 8)
    matrix = sparse.csr_array(dense)
    for own in (table.tolist(), np.asfortranarray(table), Wrapped(table)):
        check(ks.sparse_matmul(matrix, own, threads=ks._native.MAX_THREADS), dense, table)
    for format in ("f16", "u8_rowwise", "u4_rowwise"):
        packed = ks.quantize(table, format)
        check(ks.sparse_matmul(matrix, packed), dense, ks.dequantize(packed))
        check(ks.sparse_matmul(matrix, np.asarray(packed), format), dense, ks.dequantize(packed))
    for vector in (table[:, 0], table[:, 0].copy(), table[:, 0].tolist()):
        check(ks.sparse_matmul(matrix, vector), dense, table[:, 0])
    check(ks.sparse_matmul(sparse.coo_array(dense[1]), table), dense[1], table)


@TENSORS
def test_torchs_vectors_and_packed_tables(kind):
    dense, table = problem((6, 21), 8)
    matrix, own = kind.make(dense).to_sparse_csr(), kind.make(table)
    check(kind.fetch(ks.sparse_matmul(matrix, own[:, 0])), dense, table[:, 0])
    check(kind.fetch(ks.sparse_matmul(kind.make(dense[1]).to_sparse(), own)), dense[1], table)
    packed = ks.quantize(table, "u8_rowwise")
    got = ks.sparse_matmul(matrix, kind.make(np.asarray(packed)), "u8_rowwise")
    check(kind.fetch(got), dense, ks.dequantize(packed))


def test_csr_is_not_copied():
    matrix, table = sparse.csr_array(np.ones((4, 50_000), "f4")), np.ones((50_000, 1), "f4")
    tracemalloc.start()
    got = ks.sparse_matmul(matrix, table)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(got, np.full((4, 1), 50_000))
    assert peak < 100_000


EYE, ONES = sparse.eye_array(3, dtype=np.float32), np.ones((3, 2), np.float32)


def spoilt(layout, **arrays):
    matrix = EYE.asformat(layout)
    for name, values in arrays.items():
        setattr(matrix, name, np.array(values, getattr(matrix, name).dtype))
    return matrix


@pytest.mark.parametrize(
    ("matrix", "table", "message"),
    [
        (EYE.astype(float), ONES, r"sparse: it holds float64; cast it with sparse.astype\("),
        (EYE.tocsr().astype(float), ONES, "sparse: it holds float64; cast it"),
        (EYE.astype(np.complex64), ONES, "sparse: it holds complex64"),
        (EYE, ONES.astype(float), "table: it holds float64; convert it to float32"),
        (EYE, ONES[:2], r"table: its shape is \(2, 2\), but sparse is \(3, 3\)"),
        (EYE, np.ones((4, 2), np.float32), r"table: its shape is \(4, 2\)"),
        (EYE, ONES[..., None], r"table: its shape is \(3, 2, 1\)"),
        (EYE, EYE, "table: "),
        (EYE, None, "table: "),
        (EYE.toarray(), ONES, "sparse: its type is ndarray"),
        (spoilt("csr", indices=[0, 3, 2]), ONES, "sparse: .*bag 1, position 1: index 3"),
        (spoilt("csr", indptr=[0, 2, 1, 3]), ONES, "sparse: .*offsets: bag 1"),
        (spoilt("csr", indptr=[0, 1, 2, 4]), ONES, "sparse: its offsets run from 0 to 4"),
        (spoilt("csr", indptr=[0, 3]), ONES, "sparse: the shape of its indptr"),
        (spoilt("csc", indices=[0, -1, 2]), ONES, "sparse: position 1: row -1 is outside"),
        (spoilt("csc", indptr=[0, 9, 2, 3]), ONES, "sparse: column 0: indptr"),
        (spoilt("coo", row=[0, 1, 3]), ONES, "sparse: position 2: row 3 is outside"),
        (spoilt("coo", col=[0, 1, 3]), ONES, "sparse: .*index 3 is outside"),
        (spoilt("coo", data=[1]), ONES, "sparse: its indices and its data"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_cannot_work_names_its_argument(matrix, table, message):
    with pytest.raises(ks.Error, match=f"^{message}"):
        ks.sparse_matmul(matrix, table)


@TENSORS
def test_tensors_that_cannot_work(kind):
    import torch

    eye, table = kind.make(np.eye(3, dtype=np.float32)), kind.make(ONES)
    bounds = kind.make(np.arange(4))
    outside = torch.sparse_csc_tensor(bounds, bounds[1:], eye[0], (3, 3), check_invariants=False)
    for matrix, message in (
        (eye, "its layout is torch.strided"),
        (eye.double().to_sparse_csr(), r"it holds float64; cast it with sparse.float\(\)"),
        (eye[None].to_sparse(), "its shape is"),
        (eye.to_sparse(1), "its shape is"),
        (outside, ".*index -1 is outside"),
    ):
        with pytest.raises(ks.Error, match=f"^sparse: {message}"):
            ks.sparse_matmul(matrix, table)


@for_kinds("torch_cuda")
def test_a_matrix_does_not_change_device(kind):
    with pytest.raises(ks.Error, match=r"^sparse: .*on the CPU, but table is on GPU"):
        ks.sparse_matmul(EYE, kind.make(ONES))


@TENSORS
@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
def test_no_gradient_is_dropped(kind, layout):
    dense, table = map(kind.make, problem((12, 12)))
    gradient, matrix = table.flip(0), in_layout(dense, layout)
    for columns in (slice(None), 0):
        own = table[:, columns].clone().requires_grad_()
        ks.sparse_matmul(matrix, own).backward(gradient[:, columns])
        assert_allclose(kind.fetch(own.grad), kind.fetch(dense.T @ gradient)[:, columns], atol=1e-4)
    result = ks.sparse_matmul(matrix.requires_grad_(), table)
    if layout in ("coo", "csr"):
        result.backward(gradient)
        wanted = gradient @ table.T * (dense != 0)
        assert_allclose(kind.fetch(matrix.grad.to_dense()), kind.fetch(wanted), atol=1e-4)
    else:  # torch cannot store these layouts in `.grad`.
        with pytest.raises(RuntimeError, match=layout.upper()):
            result.backward(gradient)


@pytest.mark.parametrize("length", [17, 45, 300])
def test_long_rows_times_a_vector_have_the_bits_of_any_other_walk(length):
    sparse = pytest.importorskip("scipy.sparse")
    random = np.random.default_rng(length)
    matrix = sparse.random_array(
        (40, 9_000), density=length / 9_000, dtype=np.float32, rng=random
    ).tocsr()
    spaced = random.standard_normal((9_000, 2), np.float32)[:, :1]
    found = ks.sparse_matmul(matrix, spaced.copy())
    np.testing.assert_array_equal(found, ks.sparse_matmul(matrix, spaced))
    np.testing.assert_allclose(found, matrix.astype(float) @ spaced, atol=1e-4)
    matrix.indices[-3] = 9_000
    with pytest.raises(ks.Error, match="index 9000 is outside"):
        ks.sparse_matmul(matrix, spaced.copy())
