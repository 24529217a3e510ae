"""ks.linalg beside NumPy, over shapes and types."""

import pickle

import kernstamp as ks
import numpy as np
import pytest
from kernstamp.linalg import _stacks
from kinds import for_kinds

every_kind = for_kinds("numpy", "torch", "torch_cuda", "cupy")
BATCHES = [(), (1,), (5,), (0,), (2, 3), (3, 1), (2, 0), (2, 1, 2)]
DTYPES = ["float32", "float64", "float32", "float64", "int32", "uint8", "complex64", "complex128"]
SIZES = [1, 2, 3, 3, 4, 5, 7, 8, 9, 13]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def numbers(random, shape, dtype):
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return random.integers(0, 4, shape).astype(dtype)
    real, imaginary = random.uniform(-1, 1, (2, *shape))
    return (real + 1j * imaginary if kind == "c" else real).astype(dtype)


def regular(random, batch, n, dtype, rows=None):
    """A heavy diagonal makes either triangle positive definite."""
    heavy = (4 * n * np.eye(rows or n, n)).astype(dtype)
    return numbers(random, (*batch, rows or n, n), dtype) + heavy


def laid_out(kind, random, array):
    """Makes an array by rows, by columns, or with gaps."""
    way = random.integers(4) if array.ndim >= 2 else 0
    if way == 2:
        return kind.make(array.swapaxes(-1, -2).copy()).swapaxes(-1, -2)
    return kind.make(array.repeat(2, -1))[..., ::2] if way == 3 else kind.make(array)


def assert_like(kind, got, expected):
    if kind.name == "numpy":
        assert type(got) is type(expected)
        assert got.flags.c_contiguous or not expected.flags.c_contiguous
    got = kind.fetch(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    size = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=200 * np.finfo(got.dtype).eps * size)


def cases(count):
    for seed in range(count):
        random = np.random.default_rng(seed)
        yield random, pick(random, BATCHES), pick(random, SIZES), pick(random, DTYPES)


def other_batch(random, batch):
    """Returns leading axes that broadcast with these."""
    own = [pick(random, [1, 3]) if length == 1 else pick(random, [1, length]) for length in batch]
    return (*pick(random, [(), (), (4,)]), *own) if random.random() < 0.7 else tuple(own[1:])


@every_kind
def test_functions_of_square_matrices(kind):
    for random, batch, n, dtype in cases(120):
        a = regular(random, batch, n, dtype)
        given = laid_out(kind, random, a)
        for name in ("inv", "det", "cholesky"):
            assert_like(kind, getattr(ks.linalg, name)(given), getattr(np.linalg, name)(a))
        upper = np.linalg.cholesky(a.swapaxes(-1, -2)).swapaxes(-1, -2)
        assert_like(kind, ks.linalg.cholesky(given, upper=True), upper)
        found, expected = ks.linalg.slogdet(given), np.linalg.slogdet(a)
        assert_like(kind, found.sign, expected[0])
        assert_like(kind, found.logabsdet, expected[1])
        np.testing.assert_array_equal(kind.fetch(given), a)


@every_kind
def test_solve_broadcasts_and_promotes(kind):
    for random, batch, n, dtype in cases(200):
        a = regular(random, batch, n, dtype)
        shape = (*other_batch(random, batch), n, pick(random, [0, 1, 1, 2, 9]))
        b = numbers(random, pick(random, [shape, shape, (n,)]), pick(random, [dtype, *DTYPES]))
        columns = b[:, None] if b.ndim == 1 else b
        expected = np.linalg.solve(a, columns[(None,) * a.ndim])
        expected = expected.reshape(expected.shape[-max(a.ndim, b.ndim) :])
        found = ks.linalg.solve(*(laid_out(kind, random, each) for each in (a, b)))
        assert_like(kind, found, expected[..., 0] if b.ndim == 1 else expected)


@every_kind
def test_lstsq_is_numpys_on_each_system(kind):
    for random, batch, n, dtype in cases(120):
        rows = max(1, n + pick(random, [-1, 0, 1, 12, 300]))
        a = regular(random, batch, n, dtype, rows)
        shape = (*other_batch(random, batch), rows, pick(random, [1, 2, 9]))
        b = numbers(random, pick(random, [shape, shape, (rows,)]), pick(random, [dtype, "float32"]))
        columns = b[:, None] if b.ndim == 1 else b
        wide = np.linalg.pinv(a.astype(complex)) @ columns
        result = np.linalg.lstsq(np.ones((1, 1), dtype), np.ones(1, b.dtype), None)[0].dtype
        expected = (wide if result.kind == "c" else wide.real).astype(result)
        found = ks.linalg.lstsq(laid_out(kind, random, a), kind.make(b))
        assert_like(kind, found, expected[..., 0] if b.ndim == 1 else expected)


@every_kind
def test_lstsq_gives_the_shortest_solution_at_a_low_rank(kind):
    random = np.random.default_rng(0)
    a, b = numbers(random, (4, 6, 3), "int32") * 1.0, numbers(random, (4, 6, 2), "float64")
    a[1] = 0
    a[2] = np.outer([1, 2, 3, 4, 5, 6], [1, 3, 7])
    for rcond in (None, 0.4):
        expected = np.stack([np.linalg.lstsq(*pair, rcond)[0] for pair in zip(a, b, strict=True)])
        assert_like(kind, ks.linalg.lstsq(kind.make(a), kind.make(b), rcond), expected)


@for_kinds("numpy", "torch")
@pytest.mark.parametrize("n", [3, 10])
def test_dependent_columns_spoil_nothing_else(kind, n):
    random = np.random.default_rng(0)
    a = numbers(random, (100_000 if n == 3 else 30, n), "float32")
    a[:, 0] = 0
    a[:, 1] *= 0.005
    x = np.arange(n, dtype=np.float32)
    b = np.tile((a @ x)[:, None], (3, 1, 2))
    b[1, 2, 1] = np.inf
    found = kind.fetch(ks.linalg.lstsq(kind.make(a), kind.make(b)))
    assert not np.isfinite(found[1, 1:, 1]).any()
    found[1, :, 1] = x
    np.testing.assert_allclose(found, np.broadcast_to(x[:, None], (3, n, 2)), atol=1e-2)
    a[0, 0] = np.nan
    with pytest.raises(ks.linalg.LinAlgError, match="holds NaN"):
        ks.linalg.lstsq(kind.make(a), kind.make(b))


def hermitian(a, uplo):
    a = a if uplo == "L" else a.swapaxes(-1, -2).conj()
    below = np.tril(a, -1)
    return below + below.swapaxes(-1, -2).conj() + a.real * np.eye(a.shape[-1], dtype=a.dtype)


def assert_factors(kind, left, values, right, a):
    # Adding zero resolves torch's conjugated views.
    left, values, right = (kind.fetch(each + 0) for each in (left, values, right))
    limit = 30 * max(a.shape[-2:]) * np.finfo(values.dtype).eps
    count = values.shape[-1]
    product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
    assert np.abs(product - a).max(initial=0) <= limit * np.abs(a).max(initial=0)
    for vectors in (left, right.swapaxes(-1, -2)):
        gram = vectors.swapaxes(-1, -2).conj() @ vectors
        assert np.abs(gram - np.eye(gram.shape[-1])).max(initial=0) <= limit


@every_kind
def test_eigh(kind):
    for random, batch, n, dtype in cases(100):
        a, uplo = numbers(random, (*batch, n, n), dtype), pick(random, ["L", "U"])
        a[..., range(n), range(n)] = a.diagonal(0, -2, -1).real
        found = ks.linalg.eigh(laid_out(kind, random, a), UPLO=uplo)
        assert_like(kind, found.eigenvalues, np.linalg.eigh(a, uplo)[0])
        adjoint = kind.make(kind.fetch(found.eigenvectors).swapaxes(-1, -2).conj())
        assert_factors(kind, found.eigenvectors, found.eigenvalues, adjoint, hermitian(a, uplo))


@every_kind
def test_svd(kind):
    for random, batch, n, dtype in cases(100):
        rows, full = n + pick(random, [0, 0, 0, 2]), pick(random, [True, False])
        a = numbers(random, (*batch, rows, n), dtype)
        mirrors = rows == n and "complex" not in dtype and random.random() < 0.3
        given = laid_out(kind, random, a)
        found = ks.linalg.svd(given, full, hermitian=mirrors)
        a = hermitian(a, "L") if mirrors else a
        expected = np.linalg.svd(a, full)
        assert [tuple(each.shape) for each in found] == [each.shape for each in expected]
        assert_like(kind, found.S, expected[1])
        values = ks.linalg.svd(given, compute_uv=False, hermitian=mirrors)
        assert_like(kind, values, np.linalg.svd(a, compute_uv=False, hermitian=mirrors))
        assert_factors(kind, *found, a)


@for_kinds("numpy", "torch_cuda")
@pytest.mark.parametrize("scale", [1e150, 1e-150, 1e300, 1e-300])
def test_scales_change_nothing(kind, scale):
    random = np.random.default_rng(0)
    a, b = regular(random, (9,), 5, "float64", 200), numbers(random, (200,), "float64")
    x = ks.linalg.lstsq(kind.make(a * scale), kind.make(b * scale))
    assert_like(kind, x, np.linalg.pinv(a) @ b)
    square = a[:, :5] * scale
    assert_factors(kind, *ks.linalg.svd(kind.make(square)), square)


def test_a_small_singular_value_does_not_underflow():
    values = ks.linalg.svd(np.diag([1e-150, 1e150]), compute_uv=False)
    np.testing.assert_allclose(values, [1e150, 1e-150], rtol=1e-15)


@every_kind
@pytest.mark.parametrize("n", [3, 65])
def test_a_failure_names_its_index(kind, n):
    a = np.tile(np.eye(n), (2, 3, 1, 1))
    a[1, 1:, 1] = 0
    for call in (ks.linalg.inv, ks.linalg.cholesky, lambda a: ks.linalg.solve(a, a[0, 0, 0])):
        with pytest.raises(np.linalg.LinAlgError, match=r"at index \(1, 1\)$") as caught:
            call(kind.make(a))
        error = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(error, ks.Error)
        assert (error.index, error.numbers) == ((1, 1), {"system": 4})
    with pytest.raises(ks.linalg.LinAlgError, match=r"at index \(0, 1\)$"):
        ks.linalg.solve(kind.make(a[1]), kind.make(np.ones((4, 1, n, 1))))
    with pytest.raises(ks.linalg.LinAlgError) as caught:
        ks.linalg.inv(kind.make(a[1, 1]))
    assert caught.value.index == ()
    assert kind.fetch(ks.linalg.det(kind.make(a))).tolist() == [[1, 1, 1], [1, 0, 0]]


@every_kind
def test_nan_fails_its_own_matrix(kind):
    a = np.tile(np.eye(3, dtype=np.float32), (70, 1, 1))
    a[5, 0, 2] = a[41, 2, 1] = np.nan
    a, b = kind.make(a), kind.make(np.ones(3, np.float32))
    for name, first in {"inv": 5, "svd": 5, "solve": 5, "lstsq": 5, "eigh": 41}.items():
        with pytest.raises(
            ks.Error, match=f"^a: The matrix holds NaN or infinity, at index {first}$"
        ):
            getattr(ks.linalg, name)(*((a, b) if name in ("solve", "lstsq") else (a,)))
    assert np.flatnonzero(np.isnan(kind.fetch(ks.linalg.det(a)))).tolist() == [5, 41]


@every_kind
def test_nan_in_b_passes_into_its_column_but_an_overflow_raises(kind):
    a, b = kind.make(np.diag([1, 1e-200])), kind.make(np.array([[np.nan, 1], [1, 1]]))
    for solve in (ks.linalg.solve, ks.linalg.lstsq):
        assert np.isnan(kind.fetch(solve(a, b))).tolist() == [[True, False]] * 2
        with pytest.raises(ks.linalg.LinAlgError, match="overflows"):
            solve(a, b[:, 1] * 1e200)


def test_the_verdict_is_ours_at_generated_sizes_and_numpys_past_them():
    corner = np.array([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]])
    with pytest.raises(ks.linalg.LinAlgError, match=r"^a: Singular matrix$"):
        ks.linalg.inv(corner)
    large = np.eye(65)
    large[:2, :2] = [[1, 1], [1, 1 + 2**-52]]
    np.testing.assert_array_equal(ks.linalg.inv(large), np.linalg.inv(large))
    assert ks.invert(large[None])[1] == 2


@pytest.mark.parametrize("n", [3, 70])
def test_arrays_that_are_broadcast_already(n):
    random = np.random.default_rng(0)
    a = np.broadcast_to(regular(random, (3,), n, "float64")[:, None], (2, 3, 4, n, n))
    b = numbers(random, (4, n, 2), "float64")
    np.testing.assert_allclose(ks.linalg.solve(a, b), np.linalg.solve(a, b[None, None]), atol=1e-14)
    inverse = ks.linalg.inv(a)
    np.testing.assert_allclose(inverse, np.linalg.inv(a), atol=1e-14)
    assert inverse.flags.writeable


@pytest.mark.parametrize(("n", "owner", "name"), [(3, _stacks, "call"), (70, np.linalg, "solve")])
def test_a_matrix_that_is_broadcast_is_handed_on_once(monkeypatch, n, owner, name):
    seen, routine = [], getattr(owner, name)

    def watched(*given, **options):
        seen.append(given[-2].shape)
        return routine(*given, **options)

    monkeypatch.setattr(owner, name, watched)
    a = np.broadcast_to(regular(np.random.default_rng(0), (2, 1), n, "float64"), (2, 5, n, n))
    assert ks.linalg.solve(a, np.ones((4, 1, 5, n, 1))).shape == (4, 2, 5, n, 1)
    assert seen == [(2, n, n)]


def test_todays_functions_take_threads():
    a = regular(np.random.default_rng(0), (5000,), 4, "float32")
    threads = min(2, ks._native.MAX_THREADS)
    np.testing.assert_array_equal(ks.solve(a, a, threads=threads)[0], ks.solve(a, a)[0])
    for function in (ks.factor, ks.invert, ks.log_determinant):
        with pytest.raises(ks.Error, match=r"^threads: it is 0"):
            function(a, threads=0)


def test_one_matrix_gets_the_bits_that_it_has_in_a_stack():
    a = regular(np.random.default_rng(0), (11,), 8, "float32")
    for name in ("inv", "det", "cholesky", "eigh", "svd"):
        function = getattr(ks.linalg, name)
        one, stack = function(a[9]), function(a, threads=min(2, ks._native.MAX_THREADS))
        for own, each in zip(one, stack, strict=True) if isinstance(one, tuple) else [(one, stack)]:
            np.testing.assert_array_equal(own, each[9])
    wide = np.tile(a[0], 300)
    np.testing.assert_array_equal(ks.linalg.solve(a[9], wide), ks.linalg.solve(a, wide)[9])


def test_whatever_numpy_takes():
    a = np.array([[4.0, 1], [2, 3]])
    unaligned = np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(2, 2)
    for given in ([[4, 1], [2, 3]], a.astype(">f8"), unaligned, a[::-1].copy()[::-1]):
        assert ks.linalg.det(given) == pytest.approx(10, rel=1e-14)
        assert ks.linalg.solve(given, [5, 5]).tolist() == [1, 1]
    assert ks.linalg.det(np.eye(2, dtype=bool)) == 1
    assert ks.linalg.det(np.ones((0, 0))) == 1
    assert type(ks.linalg.inv(a.view(np.matrix))) is np.matrix
    assert type(ks.linalg.solve(a, a.view(np.matrix))) is np.matrix
    assert ks.linalg.solve(a[None], a.view(np.matrix)).shape == (1, 2, 2)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ks.linalg.inv(np.ones(3)), np.linalg.LinAlgError, r"a: its shape is \(3,\)"),
        (lambda: ks.linalg.eigh(np.ones((2, 3))), np.linalg.LinAlgError, r"\(\.\.\., n, n\)"),
        (lambda: ks.linalg.det(np.eye(70, dtype="f2")), TypeError, "a: it holds float16"),
        (lambda: ks.linalg.solve(np.eye(2), ["a", "b"]), ValueError, "^b: "),
        (lambda: ks.linalg.solve(np.eye(2), 1), ValueError, r"b: its shape is \(\)"),
        (lambda: ks.linalg.solve(np.ones((4, 2, 2)), np.ones((4, 2))), ValueError, "None"),
        (lambda: ks.linalg.solve(np.ones((4, 2, 2)), np.ones((3, 2, 1))), ValueError, "broadcast"),
        (lambda: ks.linalg.lstsq(np.eye(2), np.ones(2), "x"), ValueError, "^rcond"),
        (lambda: ks.linalg.lstsq(np.full((9, 9), np.inf), np.ones(9)), ValueError, "infinity"),
        (lambda: ks.linalg.eigh(np.eye(2), "X"), ValueError, "^UPLO"),
        (lambda: ks.linalg.svd(np.eye(2), threads=0), ValueError, "^threads"),
        (lambda: ks.linalg.det(np.ma.masked_equal(np.eye(2), 0)), ValueError, "masked"),
    ],
)
def test_bad_arguments_raise_numpys_kind_and_ours(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, ks.Error)
