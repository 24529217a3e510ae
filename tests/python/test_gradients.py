"""A call on torch's tensors never drops out of the graph in silence."""

import weakref

import kernstamp as ks
import numpy as np
import pytest
from kinds import for_kinds

torch = pytest.importorskip("torch")

pytestmark = for_kinds("torch", "torch_cuda")
MATRICES = np.array([[[4, 1], [1, 3]]], np.float32)


def ids(like, *values):
    return torch.tensor(values, device=like.device)


CALLS = {
    "solve": lambda a: ks.solve(a, torch.ones_like(a))[0],
    "solve for b": lambda b: ks.solve(torch.eye(2, device=b.device)[None], b)[0],
    "factor": lambda a: ks.factor(a, method="cholesky")[0],
    "invert": lambda a: ks.invert(a)[0],
    "log_determinant": lambda a: ks.log_determinant(a)[1],
    "table": lambda a: ks.embedding_bag(a[0], ids(a, 1), ids(a, 0, 1)),
    "weights": lambda a: ks.embedding_bag(a.new_ones(2, 2), [1, 0], [0, 2], weights=a[0, 0]),
    "group": lambda a: ks.EmbeddingGroup([a[0]])(ids(a, 1), ids(a, 0, 1)),
    "out": lambda a: ks.embedding_bag(a[0], [1], [0, 1], out=a.new_zeros(1, 2)),
    "columns of out": lambda a: ks.embedding_bag(a[0], [1], [0, 1], out=a.new_zeros(1, 4)[:, ::2]),
    "dequantize": lambda a: ks.dequantize(a[0]),
    "scale_bias": lambda a: ks.quantize(a[0], "u8")[1],
    "fill": lambda a: ks.fill(a.new_zeros(3), a[0, 0, 0]),
}
GRADIENTS = {"table": [[0, 0], [2, 2]], "weights": [[4, 4], [0, 0]], "group": [[0, 0], [2, 2]]}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in GRADIENTS])
def test_asking_for_the_gradient_raises(kind, name):
    call = CALLS[name]
    a = kind.make(MATRICES).requires_grad_()
    with torch.no_grad():
        expected = call(a)
    result = call(a)
    assert (expected.requires_grad, torch.equal(result, expected)) == (False, True)
    with pytest.raises(ks.Error, match="kernstamp has no gradient for this call"):
        (result.mul_(2).sum() + a.sum()).backward()


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_look_up_has_a_gradient(kind, name):
    a = kind.make(MATRICES).requires_grad_()
    CALLS[name](a).mul_(2).sum().backward()
    assert a.grad[0].tolist() == GRADIENTS[name]


@each_call
def test_forward_mode_and_tracing_raise(kind, call):
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    a = kind.make(MATRICES)
    with forward_ad.dual_level():
        call(a)
        with pytest.raises(ks.Error, match="no forward-mode gradient"):
            call(forward_ad.make_dual(a, a))
    for pre_dispatch in (False, True):
        with pytest.raises(ks.Error, match="cannot be traced"):
            make_fx(call, pre_dispatch=pre_dispatch)(a)
    with pytest.raises(ks.Error, match="cannot be traced"):
        torch.jit.trace(call, a)
    with pytest.raises(ks.Error, match="cannot transform"):
        torch.func.jvp(call, (a,), (a,))


def test_a_compiled_function_keeps_its_values_and_its_error(kind):
    compiled = torch.compile(lambda a: CALLS["table"](a) + CALLS["invert"](a)[0], backend="eager")
    for scale in (1, 2):
        a = kind.make(MATRICES * scale).requires_grad_()
        result = compiled(a)
        torch.testing.assert_close(result, a[0, 1] + a[0].inverse())
    with pytest.raises(ks.Error, match="no gradient"):
        result.sum().backward()


def test_a_loop_may_write_one_out_again_and_its_graph_stays_small(kind):
    tables = [kind.make(MATRICES[0] * scale).requires_grad_() for scale in (1, 2)]
    out, nodes = kind.make(np.zeros((1, 4), np.float32)), []
    for _ in range(3):
        for table, columns in zip(tables, (slice(2), slice(2, 4)), strict=True):
            ks.embedding_bag(table, [0], [0, 1], out=out[:, columns])
        nodes.append(out.grad_fn)
    assert (out.tolist(), nodes[0] is nodes[2]) == ([[4, 1, 8, 2]], True)
    with pytest.raises(ks.Error, match=r"^table: kernstamp has no gradient"):
        out.sum().backward()
    with pytest.raises(ks.Error, match="out: it requires grad"):
        ks.embedding_bag(tables[0], [0], [0, 1], out=tables[1][:1] * 2)


WRITES = {
    "embedding_bag": lambda t, out: ks.embedding_bag(t, ids(t, 1), ids(t, 0, 1), out=out),
    "with lists": lambda t, out: ks.embedding_bag(t, [1], [0, 1], out=out),
    "group": lambda t, out: ks.EmbeddingGroup([t])(ids(t, 1), ids(t, 0, 1), out=out),
    "fill": lambda t, out: ks.fill(out, 3),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_learns_that_a_saved_tensor_was_written(kind, write):
    table = kind.make(MATRICES[0])
    out = table.new_ones(1, 2)
    loss = (table.new_ones(2, requires_grad=True) * out).sum()
    write(table, out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_out_keeps_no_earlier_input_alive(kind):
    table = kind.make(MATRICES[0])
    weights = [table.new_ones(1, requires_grad=True) for _ in range(2)]
    out, first = table.new_zeros(1, 2), weakref.ref(weights[0])
    ks.embedding_bag(table, [0], [0, 1], weights=weights[0], out=out)
    ks.embedding_bag(table, [0], [0, 1], weights=weights.pop(), out=out)
    wide = table.new_zeros(2, 2)
    ks.embedding_bag(out, [0], [0, 1], out=wide[:1])
    ks.embedding_bag(wide[:1], [0], [0, 1], out=wide[1:])
    second = weakref.ref(wide)
    del weights, wide
    assert (first(), second()) == (None, None)


def test_a_result_of_another_library_cannot_carry_a_gradient(kind):
    a = torch.tensor(MATRICES, requires_grad=True)
    with pytest.raises(ks.Error, match=r"^b: it needs a gradient, but the result is no tensor"):
        ks.solve(MATRICES, a)
    with pytest.raises(ks.Error, match=r"^table: it needs a gradient"):
        ks.embedding_bag(a[0], [0], [0, 1], out=np.zeros((1, 2), np.float32))
    with pytest.raises(ks.Error, match=r"^feature 1: table: it needs a gradient"):
        ks.EmbeddingGroup([MATRICES[0], a[0]])(np.arange(2), np.arange(3))
