"""ks.linalg under autograd, torch.func and torch.compile, beside torch.linalg."""

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")
gradcheck, gradgradcheck = torch.autograd.gradcheck, torch.autograd.gradgradcheck


def leaf(*shape, device="cpu", heavy=0):
    seeded = torch.Generator().manual_seed(sum(shape))
    values = torch.randn(shape, generator=seeded, dtype=torch.float64)
    if heavy:
        values += heavy * torch.eye(*shape[-2:])
    return values.to(device).requires_grad_()


def spectral(linalg, a):
    """No vector's sign shows in these."""
    values, vectors = linalg.eigh(a + a.mT)
    u, s, vh = linalg.svd(a)
    return values, vectors * vectors[..., :1, :], s, u @ vh, u * u[..., :1, :]


OF_MATRICES = {
    "inv": lambda linalg, a: linalg.inv(a),
    "det": lambda linalg, a: linalg.det(a),
    "slogdet": lambda linalg, a: linalg.slogdet(a).logabsdet,
    "cholesky": lambda linalg, a: linalg.cholesky(a + a.mT),
    "upper": lambda linalg, a: linalg.cholesky(a + a.mT, upper=True),
    "spectral": spectral,
}


@pytest.mark.parametrize("name", OF_MATRICES)
def test_gradcheck(name, device):
    def function(a):
        return OF_MATRICES[name](ks.linalg, a)

    assert gradcheck(function, leaf(2, 1, 3, 3, device=device, heavy=4))
    assert gradgradcheck(function, leaf(3, 3, device=device, heavy=4), fast_mode=True)


@pytest.mark.parametrize(
    ("name", "of_a", "of_b"),
    [
        ("solve", (3, 3), (3,)),
        ("solve", (2, 1, 3, 3), (4, 3, 2)),
        ("solve", (3, 3), (2, 3, 5)),
        ("lstsq", (2, 5, 3), (5,)),
        ("lstsq", (70, 2), (2, 70, 2)),
        ("lstsq", (2, 3), (2, 1)),
    ],
)
def test_gradcheck_of_systems(name, of_a, of_b, device):
    inputs = leaf(*of_a, device=device, heavy=4), leaf(*of_b, device=device)
    assert gradcheck(getattr(ks.linalg, name), inputs, fast_mode=True, check_batched_grad=True)
    assert gradgradcheck(getattr(ks.linalg, name), inputs, fast_mode=True)


def gradients(loss, *inputs):
    return [torch.autograd.grad(loss(each, *inputs), inputs) for each in (ks.linalg, torch.linalg)]


def test_a_triangle_gets_torchs_symmetric_gradient():
    weights = leaf(3, 3).detach()

    def loss(linalg, a):
        values, vectors = linalg.eigh(a, UPLO="U")
        return ((linalg.cholesky(a) + vectors**2 + values[..., None]) * weights).sum()

    torch.testing.assert_close(*gradients(loss, leaf(2, 3, 3, heavy=5)))


def test_singular_and_repeated_values_have_finite_gradients(device):
    a = torch.tensor([[1.0, 2, 3], [4, 5, 6], [7, 8, 9]], dtype=torch.float64, device=device)
    both = torch.stack([a, a + a.mT.triu()]).requires_grad_()
    assert gradcheck(ks.linalg.det, both)
    assert gradgradcheck(ks.linalg.det, both, fast_mode=True)
    identity = torch.eye(3, device=device).requires_grad_()
    loss = (
        ks.linalg.eigh(identity).eigenvalues.sum() + ks.linalg.svd(identity, compute_uv=False).sum()
    )
    torch.testing.assert_close(torch.autograd.grad(loss, identity)[0], 2 * identity)


def test_lstsq_at_a_low_rank_has_the_gradient_within_that_rank():
    left = torch.tensor([[1.0], [2], [4]], dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda u, v, b: ks.linalg.lstsq(u @ v, b), (left, leaf(1, 2), leaf(3)))


@pytest.mark.parametrize("n", [3, 65])
def test_each_copy_of_an_expanded_matrix_has_its_own_gradient(n):
    a = leaf(n, n, heavy=20).detach().expand(4, n, n).requires_grad_()

    def loss(linalg, a, b):
        return linalg.solve(a, b).square().sum()

    torch.testing.assert_close(*gradients(loss, a, leaf(4, n, 1)))


def test_a_gradient_that_overflows_raises_nothing():
    a = (1e-10 * torch.eye(3)).requires_grad_()
    ks.linalg.solve(a, torch.ones(3)).backward(torch.full((3,), 1e35))
    assert not a.grad.isfinite().all()


def test_autocast_changes_no_lstsq(device):
    for a in (torch.ones(2, 5, 3, device=device), torch.eye(2, 3, device=device)):
        expected = ks.linalg.lstsq(a, a[..., :1])
        with torch.autocast(device):
            torch.testing.assert_close(ks.linalg.lstsq(a, a[..., :1]), expected)


def test_a_result_may_be_changed_in_place():
    a = leaf(2, 2, 3, 3, heavy=4)
    assert ks.linalg.inv(a).mul_(2).requires_grad


def test_transforms_and_tangents():
    a = leaf(4, 3, 3, heavy=4).detach()
    for transform in (torch.func.jacfwd, torch.func.jacrev, torch.func.vmap):
        torch.testing.assert_close(transform(ks.linalg.inv)(a), transform(torch.linalg.inv)(a))
    assert ks.linalg.svd(a.to("meta")).S.shape == (4, 3)


def test_the_operator_is_what_it_declares(device):
    a, b = leaf(2, 3, 3, device=device, heavy=5), leaf(1, 3, 4, device=device)
    ks.linalg.det(a)
    checks = ("test_schema", "test_faketensor", "test_autograd_registration")
    for name in ("solve", "lstsq", "inv", "cholesky", "det", "slogdet", "eigh", "svd"):
        for given in (a, a[0].mT, a[:1].expand(2, 3, 3)):
            other = (b if given.ndim == 3 else b[0]) if name in ("solve", "lstsq") else None
            torch.library.opcheck(
                torch.ops.kernstamp.linalg, (name, given, other, 0), test_utils=checks
            )


def everything(a, b):
    results = [each(ks.linalg, a) for name, each in OF_MATRICES.items() if name != "spectral"]
    results += [*spectral(ks.linalg, a), ks.linalg.solve(a, b), ks.linalg.lstsq(a[..., :2], b)]
    return sum(each.square().sum() for each in results)


def test_one_graph_has_them_all(device):
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend="aot_eager")
    a, b = leaf(5, 3, 3, device=device, heavy=5), leaf(3, device=device)
    got, expected = compiled(a, b), everything(a, b)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, (a, b)) for each in (got, expected)))
    with pytest.raises(torch.linalg.LinAlgError, match=r"at index 0$") as caught:
        compiled((a * 0).detach().requires_grad_(), b)
    assert isinstance(caught.value, ks.linalg.LinAlgError)


FIRST_CALL = """
import torch, kernstamp as ks
def solve(a, large):
    return ks.linalg.solve(a.mT, a[0, 0]), ks.linalg.lstsq(large, ks.linalg.solve(large, large[0]))
a = torch.rand(4, 3, 3) + 3 * torch.eye(3)
x, y = torch.compile(solve, fullgraph=True, backend="aot_eager")(a, torch.eye(65))
torch.testing.assert_close(x, torch.linalg.solve(a.mT, a[0, 0]))
assert y.sum() == 1
import kernstamp.torch
"""


def test_the_first_call_may_be_a_compiled_one(python):
    child = python("-c", FIRST_CALL)
    _, errors = child.communicate()
    assert child.returncode == 0, errors
