"""A group that is called again and again takes short cuts, which must change nothing."""

import contextlib
import functools
import inspect
import pickle

import kernstamp as ks
import numpy as np
import pytest
from kinds import for_kinds
from numpy.testing import assert_array_equal

TABLE = np.arange(64, dtype=np.float32).reshape(8, 8)
INDICES, OFFSETS = np.array([1, 3, 2]), np.array([0, 1, 2, 3])
TENSORS = for_kinds("torch", "torch_cuda")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def warmed(kind, tables):
    """Returns a call of a group that has settled on its quickest check of the tables."""
    call = functools.partial(ks.EmbeddingGroup(tables), kind.make(INDICES), kind.make(OFFSETS))
    for _ in range(5):
        call()
    return call


def given(view):
    return lambda table, _: setattr(table, "data", view(table.data))


CHANGES = {
    "other memory": given(lambda data: data * 2),
    "later rows": given(lambda data: data[1:]),
    "fewer columns": given(lambda data: data[:, :4]),
    "other strides": given(lambda data: data.as_strided((8, 8), (4, 1))),
    "one column": given(lambda data: data[:, :1].expand(8, 8)),
    "sign": given(lambda data: data._neg_view()),
    "dtype": lambda table, torch: setattr(
        table, "data", table.data.view(torch.bfloat16).as_strided((8, 8), (8, 1))
    ),
    "transposed": lambda table, _: table.t_(),
    "resized": lambda table, _: table.resize_(16, 4),
    "moved": lambda table, _: (table.untyped_storage().resize_(1 << 20), table.add_(1)),
    "swapped": lambda table, torch: torch.utils.swap_tensors(table, table + 1),
}


@TENSORS
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_a_change_to_a_table_is_noticed(kind, torch, change, mode):
    shared, table = kind.make(TABLE.copy()), kind.make(TABLE.copy())
    with getattr(torch, mode)():
        call = warmed(kind, [shared, shared, table])
        before = call()
        CHANGES[change](table, torch)
        rows = [shared[1], shared[3], table[2].float()]
        for _ in range(5):
            assert call().equal(torch.cat(rows)[None])
    assert not call().equal(before)


@TENSORS
def test_a_table_that_shrinks_is_noticed(kind):
    tables = [kind.make(TABLE.copy()) for _ in range(3)]
    call = warmed(kind, tables)
    tables[1].data = tables[1].data[:3]
    with pytest.raises(ks.Error, match="index 3"):
        call()

    tables[1].data = kind.make(TABLE.copy())
    call = warmed(kind, tables)
    for size in (0, 252):  # The allocator may well give the old address again.
        tables[2].untyped_storage().resize_(size)
    with pytest.raises(ks.Error, match="cut to 252 bytes"):
        call()


@TENSORS
def test_a_table_that_comes_to_need_a_gradient_is_followed(kind, torch):
    tables = [kind.make(TABLE.copy()) for _ in range(3)]
    call = warmed(kind, tables)
    for needed in (True, False, True):
        tables[1].requires_grad_(needed)
        for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode, torch.enable_grad):
            with mode():
                joins = needed and mode is torch.enable_grad
                assert [call().requires_grad for _ in range(4)] == [joins] * 4
    call().sum().backward()
    assert [table.grad is not None and bool(table.grad.any()) for table in tables] == [0, 1, 0]


@for_kinds("torch")
@pytest.mark.parametrize("first", [np.asarray, None], ids=["numpy", "torch"])
def test_a_table_that_gains_a_tangent_is_refused(kind, torch, first):
    forward_ad, table = torch.autograd.forward_ad, kind.make(TABLE.copy())
    call = warmed(kind, [(first or kind.make)(TABLE), table, table])
    with forward_ad.dual_level():
        table.add_(forward_ad.make_dual(table * 0, table * 0 + 1))
        with pytest.raises(ks.Error, match="no forward-mode gradient"):
            call()


@TENSORS
def test_unchanged_tables_are_not_asked_about(kind, torch):
    """A mode sees each question about a single tensor."""
    tables, asked = [kind.make(TABLE.copy()) for _ in range(3)], []

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            asked.extend(function for table in tables if arguments and arguments[0] is table)
            return function(*arguments, **(keywords or {}))

    call = warmed(kind, tables)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            call(), call()
            with Listener():
                call()
    assert asked == []


@TENSORS
@pytest.mark.parametrize("samples", [0, 1, 3])
def test_the_result_is_an_ordinary_tensor(kind, torch, samples):
    group = ks.EmbeddingGroup([table := kind.make(TABLE)])
    bags = kind.make(INDICES[:samples]), kind.make(OFFSETS[: samples + 1])
    for mode in (contextlib.nullcontext, torch.inference_mode):
        with mode():
            got, like = group(*bags, output="f16"), table.new_empty(samples, 8).half()
        assert (got.stride(), got.is_inference()) == (like.stride(), like.is_inference())
        assert (got.dtype, got.device, got.shape) == (like.dtype, like.device, like.shape)


def test_a_torch_whose_records_hide_a_change_is_asked_each_time(python, torch):
    child = python(
        "-c",
        """
import torch, kernstamp as ks
from kernstamp._arrays import snapshots
snapshots._CHANGES += (lambda tensor: None,)
assert snapshots.place_of_gradient() is None
table, bags = torch.ones(1, 1), (torch.tensor([0]), torch.tensor([0, 1]))
group = ks.EmbeddingGroup([table])
print(sum(group(*bags).item() for _ in range(5)))
table.data = table._neg_view()
print(group(*bags).item())
""",
    )
    assert child.communicate() == ("5.0\n-1.0\n", "")


def test_arguments_are_bound_as_the_signature_says():
    group, ids = ks.EmbeddingGroup([TABLE]), INDICES
    assert list(inspect.signature(group).parameters)[:3] == ["indices", "offsets", "lengths"]
    assert "feature-major" in group.__call__.__doc__
    made_at_run_time = "".join(["off", "sets"])
    for got in (
        group(offsets=OFFSETS, indices=ids),
        group(ids, None, lengths=np.diff(OFFSETS)),
        group(ids, **{made_at_run_time: OFFSETS}),
        group.__call__(ids, OFFSETS),
    ):
        assert_array_equal(got, TABLE[ids])
    for wrong, why in (
        (lambda: group(offsets=OFFSETS), "missing 1 required positional argument: 'indices'"),
        (lambda: group(ids, OFFSETS, None), "from 2 to 3 positional arguments"),
        (lambda: group(ids, OFFSETS, offsets=OFFSETS), "multiple values for argument 'offsets'"),
        (lambda: group(ids, OFFSETS, self=group), "multiple values for argument 'self'"),
        (lambda: group(ids, OFFSETS, mode="max"), "unexpected keyword argument 'mode'"),
    ):
        with pytest.raises(TypeError, match=why):
            wrong()


class Inheriting(ks.EmbeddingGroup):
    pass


class Doubling(ks.EmbeddingGroup):
    def __call__(self, *arguments, **options):
        return 2 * super().__call__(*arguments, **options)


@pytest.mark.parametrize(("subclass", "factor"), [(Inheriting, 1), (Doubling, 2)])
def test_a_subclass_is_called_and_pickled(subclass, factor):
    group = pickle.loads(pickle.dumps(subclass([TABLE])))
    assert_array_equal(group(INDICES, offsets=OFFSETS), factor * TABLE[INDICES])


def test_the_method_can_be_patched(python):
    child = python(
        "-c",
        """
import kernstamp as ks
from unittest import mock
group = ks.EmbeddingGroup([[[3.0]]])
with mock.patch.object(ks.EmbeddingGroup, "__call__", return_value="patched"):
    print(group([0], [0, 1]))
print(group([0], [0, 1]))
""",
    )
    assert child.communicate() == ("patched\n[[3.]]\n", "")
