"""The solvers, beside LAPACK as NumPy and torch call it."""

import subprocess
import sys

import kernstamp as ks
import numpy as np
import pytest
from kernstamp import _native
from kernstamp._cli import kernels
from kinds import for_kinds, need_gpu
from lib.setup import MAIN_BUILD

SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 16, 24, 32, 47, 64, 70]
NUMPY_AND_GPU = ["numpy", "torch_cuda"]


def systems(n, dtype=np.float32, method="lu", batch=13, family="random", seed=0):
    random = np.random.default_rng([seed, n])

    def normal(*shape):
        parts = random.standard_normal((2, batch, *shape))
        return parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]

    definite = method == "cholesky"
    left, right = (np.linalg.qr(normal(n, n)).Q for _ in range(2))
    condition = 0.003 / np.finfo(dtype).eps if family == "ill" else 30
    a = (
        left
        * np.geomspace(1, 1 / condition, n)
        @ (left if definite else right).conj().swapaxes(1, 2)
    )
    if family == "scaled":
        rows, columns = 2.0 ** random.integers(-20, 20, (2, batch, n))
        a = rows[:, :, None] * a * (rows if definite else columns)[:, None, :]
    if family == "pivoting" and not definite and n > 1:
        a[:, range(n), range(n)] = 0
    return a.astype(dtype), normal(n, 3).astype(dtype)


def backward_error(a, x, b):
    a, x, b = (np.asarray(each, np.clongdouble) for each in (a, x, b))
    scale = abs(a).sum(2).max(1)[:, None] * abs(x).max(1) + abs(b).max(1)
    return (abs(a @ x - b).max(1) / scale).max()


@for_kinds(*NUMPY_AND_GPU)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["lu", "cholesky"])
@pytest.mark.parametrize("family", ["random", "scaled", "ill", "pivoting"])
def test_the_backward_error_is_like_lapacks(kind, dtype, method, family):
    torch = pytest.importorskip("torch")  # NumPy would solve float32 in float64
    for n in SIZES:
        a, b = systems(n, dtype, method, family=family)
        x, info = map(kind.fetch, ks.solve(kind.make(a), kind.make(b), method=method))
        assert (x.dtype, info.dtype, info.tolist()) == (dtype, np.int32, [0] * len(a))
        theirs = torch.tensor(a), torch.tensor(b)
        if method == "lu":
            lapack = torch.linalg.solve(*theirs)
        else:
            lapack = torch.cholesky_solve(theirs[1], torch.linalg.cholesky(theirs[0]))
        allowed = 3 * backward_error(a, lapack.numpy(), b) + np.finfo(dtype).eps
        assert backward_error(a, x, b) <= allowed, n


@for_kinds(*NUMPY_AND_GPU)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_factors_pivots_and_info_are_lapacks(kind, dtype):
    torch = pytest.importorskip("torch")
    for n in SIZES:
        a, b = systems(n, dtype)
        a[5, :, n // 2] = 0
        theirs = torch.linalg.lu_factor_ex(torch.tensor(a))
        factors, pivots, info = ks.factor(kind.make(a))
        assert kind.fetch(info).tolist() == theirs.info.tolist()
        own = torch.tensor(kind.fetch(factors)), torch.tensor(kind.fetch(pivots))
        # cuBLAS stops at a zero pivot, and ranks complex ones otherwise than LAPACK.
        by_vendor = kind.name != "numpy" and (n > 64 or dtype is np.complex128)
        whole = [at for at in range(len(a)) if not (by_vendor and at == 5)]
        order, lower, upper = torch.lu_unpack(own[0][whole], own[1][whole])
        np.testing.assert_allclose(order @ lower @ upper, a[whole], atol=1e-14)
        if not (by_vendor and dtype is np.complex128):
            assert own[1][whole].tolist() == theirs.pivots[whole].tolist()
            np.testing.assert_allclose(own[0][whole], theirs.LU[whole], atol=1e-11)
        for pair in (own, theirs[:2]):
            x, _ = ks.solve_factored(*(kind.make(each.numpy()) for each in pair), kind.make(b))
            assert backward_error(a[:5], kind.fetch(x)[:5], b[:5]) < 1e-14

        a, b = systems(n, dtype, "cholesky")
        a[5, n // 2, n // 2] = -1
        theirs = torch.linalg.cholesky_ex(torch.tensor(a))
        factors, pivots, info = ks.factor(kind.make(a), method="cholesky")
        assert (pivots, kind.fetch(info).tolist()) == (None, theirs.info.tolist())
        np.testing.assert_allclose(kind.fetch(factors)[:5], theirs.L[:5], atol=1e-11)
        x, _ = ks.solve_factored(factors, None, kind.make(b), method="cholesky")
        assert backward_error(a[6:], kind.fetch(x)[6:], b[6:]) < 1e-14


@pytest.mark.parametrize("method", ["lu", "cholesky"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_inverses_and_determinants_come_back_in_kind(kind, method, dtype):
    a, _ = systems(5, dtype, method)
    inverse, info = ks.invert(kind.make(a), method=method)
    sign, log_abs, _ = ks.log_determinant(kind.make(a), method=method)
    assert all(isinstance(each, kind.result_type) for each in (inverse, info, sign, log_abs))
    np.testing.assert_allclose(kind.fetch(inverse), np.linalg.inv(a), atol=1e-3)
    np.testing.assert_allclose(kind.fetch(sign), np.linalg.slogdet(a).sign, atol=1e-5)
    np.testing.assert_allclose(kind.fetch(log_abs), np.linalg.slogdet(a).logabsdet, atol=1e-4)


@for_kinds(*NUMPY_AND_GPU)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_least_squares(kind, dtype):
    a, b = systems(9, dtype)
    x, _ = ks.solve(kind.make(a)[:, :, :4], kind.make(b), method="qr")
    np.testing.assert_allclose(kind.fetch(x), np.linalg.pinv(a[:, :, :4]) @ b, atol=1e-11)


@pytest.mark.parametrize("n", [1, 3, 12])
def test_every_view_gives_the_bits_of_its_copy(n):
    a, b = systems(2 * n, batch=20)
    unaligned = np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)
    views = [
        lambda m: m[:10, :n, :n],
        lambda m: m[::2, n:, :n].swapaxes(1, 2) if m.shape[2] > 3 else m[::2, n:],
        lambda m: m[:9:-1, ::2, : 2 * n : 2],
        lambda m: np.broadcast_to(m[0, :n, :n], m[:10, :n, :n].shape),
        lambda m: np.asfortranarray(m[:10, :n, :n]),
        lambda m: m[:10, :n, :n].astype(">f4"),
    ]
    for given in (a, unaligned):
        for view in views:
            matrices = view(given)[:, :, :n]
            expected, _ = ks.solve(
                np.array(matrices, np.float32, order="C"), np.array(view(b), np.float32, order="C")
            )
            np.testing.assert_array_equal(ks.solve(matrices, view(b))[0], expected)


def test_lists_and_empty_batches():
    x, info = ks.solve([[[2, 0], [0, 4]], [[1, 1], [1, 1]]], [[[1], [1.0]]] * 2)
    np.testing.assert_array_equal(x, np.array([[[0.5], [0.25]], [[np.nan]] * 2]), strict=True)
    assert info.tolist() == [0, 2]
    x, info = ks.solve(np.zeros((0, 3, 3)), np.zeros((0, 3, 2)))
    assert (x.shape, info.shape) == ((0, 3, 2), (0,))
    assert ks.factor(np.zeros((0, 3, 3)), method="cholesky")[0].shape == (0, 3, 3)


A, B = systems(3, batch=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ks.solve(A[0], B), r"a: its shape is \(3, 3\), but it must be 3-D"),
        (lambda: ks.solve(A[:, :2], B), "a: A is 2 x 3, and only QR takes one that is not square"),
        (lambda: ks.solve(A[:, :0, :0], B[:, :0]), "a: n: it is 0, but must be at least 1"),
        (lambda: ks.solve(A[:, :2], B, method="qr"), "a: .* as many rows as columns"),
        (lambda: ks.solve(A, B[:1]), r"b: its shape is \(1, 3, 3\), but must be \(2, 3, rhs\)"),
        (lambda: ks.solve(A, B[:, :, :0]), "b: rhs is 0, but must be from 1"),
        (lambda: ks.solve(A, B.astype(float)), "b: it holds float64, but must hold float32"),
        (lambda: ks.solve(A.astype(int), B), "a: it holds int64"),
        (lambda: ks.solve(A, B, method="svd"), "method: it is 'svd'"),
        (lambda: ks.solve(A, B, kernel="solve.lu.f32.n4.scalar"), "kernel: .* made for n = 4"),
        (lambda: ks.invert(A[:, :2]), r"a: its shape is \(2, 2, 3\), but must be \(batch, n, n\)"),
        (lambda: ks.invert(A, method="qr"), "must be one of lu, cholesky"),
        (lambda: ks.solve_factored(A, None, B), "pivots: method 'lu' needs them"),
        (lambda: ks.solve_factored(A, [[1, 2, 3]], B), r"pivots: .* must be \(2, 3\)"),
        (lambda: ks.solve_factored(A, [[2**32 + 1] * 3] * 2, B), "pivots: .* past the range"),
        (lambda: ks.solve_sparse([0, 1], [0], [1.0], [1.0]), "the sparse solver runs on a GPU"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ks.Error, match=message):
        call()


def test_cusolver_is_loaded_on_first_use():
    if not (MAIN_BUILD / "python/kernstamp/_cusolver.so").exists():
        with pytest.raises(ks.Error, match="built without it"):
            _native.load_cusolver()
        return
    script = """if True:
        import kernstamp as ks
        loaded = lambda: "libcusolver" in open("/proc/self/maps").read()
        ks.solve([[[1j]]], [[[1]]])
        before = loaded()
        ks._native.load_cusolver()
        print(before, loaded())"""
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=MAIN_BUILD / "python")
    assert shown.split() == [b"False", b"True"]


@for_kinds("numpy", "torch_cuda", "cupy")
def test_a_sparse_system(kind):
    need_gpu()
    pattern = [kind.make(np.array(each, np.int32)) for each in ([0, 1, 3], [0, 0, 1])]
    options = {"device": 0} if kind.name == "numpy" else {}
    b = kind.make(np.array([6.0, 7]))
    with pytest.raises(ks.Error, match=r"^row 1: the matrix has a lower triangle alone"):
        ks.solve_sparse(*pattern, kind.make(np.array([4.0, 1, 3])), b, **options)
    full = [kind.make(np.array(each, np.int32)) for each in ([0, 2, 4], [0, 1, 0, 1])]
    lopsided = (*full, kind.make(np.array([2, 1, 0.5, 2])), kind.make(np.array([1.0, 2])))
    np.testing.assert_allclose(
        kind.fetch(ks.solve_sparse(*lopsided, **options)), [0, 1], atol=1e-15
    )
    options["method"] = "cholesky"
    with pytest.raises(ks.Error, match=r"^row 0: column 1 differs from its mirror image"):
        ks.solve_sparse(*lopsided, **options)
    x = ks.solve_sparse(*pattern, kind.make(np.array([4.0, 1, 3])), b, **options)
    np.testing.assert_allclose(kind.fetch(x), [1, 2])
    with pytest.raises(ks.Error, match="not positive definite") as raised:
        ks.solve_sparse(*pattern, kind.make(np.array([4.0, 1, -3])), b, **options)
    assert raised.value.numbers == {"row": 1}


def test_explain_names_the_engine():

    choices = [kernels.explain("solve", [f"n={n}"], -1)["choice"] for n in (8, 9, 65)]
    assert choices == ["specialised", "any_size", "reference"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_small_matrix_with_a_repeated_column_is_singular(dtype):
    a = np.array([[[3, 3], [1, 1]], [[3, 6], [1, 2]]], dtype)
    x, info = ks.solve(a, a[:, :, :1].copy())
    assert (info.tolist(), np.isnan(x).all()) == ([2, 2], True)


def test_a_complex_determinant_past_the_largest_modulus():
    sign, log_abs, _ = ks.log_determinant(np.full((1, 1, 1), 3e38 + 3e38j, "complex64"))
    np.testing.assert_allclose(
        [sign[0], log_abs[0]], [(1 + 1j) / 2**0.5, np.log(3e38 * 2**0.5)], 1e-6
    )
