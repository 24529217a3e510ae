"""kernstamp.torch beside torch's own modules."""

import copy
import gc
import io
import itertools
import json
import re
import weakref

import kernstamp as ks
import pytest
from kinds import need_gpu
from lib.setup import ROOT

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402

nn, close = torch.nn, torch.testing.assert_close


def bags(rows, count, device="cpu", dtype=torch.int64):
    """Indices, and offsets with the last one. Some bags are empty."""
    lengths = torch.randint(5, (count,))
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    return torch.randint(rows, (int(offsets[-1]),)).to(device, dtype), offsets.to(device, dtype)


def pair(device, *sizes, **options):
    theirs = nn.EmbeddingBag(*sizes, device=device, **options)
    ours = kt.EmbeddingBag(*sizes, device=device, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.EmbeddingBag(20, 12, padding_idx=-1)
        self.many = kt.EmbeddingBagGroup(
            nn.EmbeddingBag(20, d, mode=m) for d, m in ((8, "sum"), (4, "max"))
        )
        self.top = nn.Linear(24, 1)

    def forward(self, ids):
        offsets = torch.arange(2 * len(ids) + 1, device=ids.device) * ids.shape[1]
        return self.top(torch.cat([self.words(ids), self.many(ids.view(-1).repeat(2), offsets)], 1))

    def by_torch(self, ids):
        pooled = [nn.EmbeddingBag.forward(bag, ids) for bag in (self.words, *self.many)]
        return self.top(torch.cat(pooled, 1))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_bag_gives_torchs_results(device, mode, dtype):
    for last, padding, index in itertools.product(
        (False, True), (None, -2), (torch.int32, torch.int64)
    ):
        options = {"mode": mode, "include_last_offset": last, "padding_idx": padding}
        ours, theirs = pair(device, 7, 20, dtype=dtype, **options)
        theirs.double()
        indices, offsets = bags(7, 9, device, index)
        calls = [
            (indices, offsets if last else offsets[:-1]),
            (indices.repeat(12)[:12].view(3, 4).T, None),
        ]
        for given in calls:
            weights = (
                torch.randn(given[0].shape, device=device).to(dtype) if mode == "sum" else None
            )
            with torch.no_grad():
                exact = theirs(*given, None if weights is None else weights.double())
                close(ours(*given, weights), exact.to(dtype))


def test_the_manuals_examples_run():
    one, many = re.findall(r"```python\n(.*?)```", (ROOT / "docs/torch.md").read_text(), re.DOTALL)
    exec(one + many, names := {})
    assert names["pooled"].shape == (2, 128)


def test_empty_batches_and_bags(device):
    ours, _ = pair(device, 7, 4)
    none = torch.zeros(0, dtype=torch.int64, device=device)
    assert ours(none, none).shape == ours(none.view(0, 3)).shape == (0, 4)
    assert ours(none.view(2, 0)).tolist() == [[0] * 4] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ids: (ids + 7, ids), "bag 0, position 0: index 7 is outside"),
        (lambda ids: (ids,), "1-D with offsets"),
        (lambda ids: (ids[None], ids), "1-D with offsets"),
        (lambda ids: (ids, ids + 1), "offsets"),
        (lambda ids: (ids.float(), ids), "must hold integers"),
        (lambda ids: (ids.bfloat16(), ids), "^indices: .*must hold integers"),
        (lambda ids: (ids, ids.bfloat16()), "^offsets: .*must hold integers"),
        (lambda ids: ([0, 1], ids), "input: it is .*must be a tensor"),
        (lambda ids: (ids, [0]), "offsets: it is .*must be a tensor"),
        (lambda ids: (ids, ids, ids.float()), "need mode 'sum'"),
    ],
)
def test_bad_input_raises(device, call, message):
    with pytest.raises(ks.Error, match=message) as raised:
        pair(device, 7, 4)[0](*call(torch.arange(2, device=device)))
    assert isinstance(raised.value, RuntimeError)


def test_a_group_takes_no_bfloat16_for_an_index(device):
    group = kt.EmbeddingBagGroup([nn.EmbeddingBag(20_000, 2, device=device)])
    ids = torch.arange(2, device=device)
    for given in ((ids[1:].bfloat16(), ids), (ids[1:], ids.bfloat16())):
        with pytest.raises(ks.Error, match="must hold integers"):
            group(*given)


def test_offsets_too_narrow_for_the_number_of_indices(device):
    ours, theirs = pair(device, 7, 4)
    ids, offsets = torch.randint(7, (300,), device=device), torch.tensor([0, 200], device=device)
    found = [bag(ids, own) for bag, own in ((ours, offsets.to(torch.uint8)), (theirs, offsets))]
    sum(found).sum().backward()
    close([found[0], ours.weight.grad], [found[1], theirs.weight.grad])


@pytest.mark.parametrize(
    ("mode", "compiled"), [("sum", False), ("mean", False), ("max", False), ("mean", True)]
)
def test_a_step_between_forward_and_backward(device, mode, compiled):
    indices, offsets = bags(5, 9, device)
    modules = pair(device, 5, 6, mode=mode, padding_idx=1)
    runs = (torch.compile(modules[0], backend="aot_eager") if compiled else modules[0], modules[1])
    for module, run in zip(modules, runs, strict=True):
        loss = run(indices, offsets[:-1]).square().sum()
        with torch.no_grad():
            module.weight.neg_()
        loss.backward()
    close(*(module.weight.grad for module in modules))


def test_tracing_records_the_operator():
    from torch.fx.experimental.proxy_tensor import make_fx

    ours, theirs = pair("cpu", 5, 6)
    first, second = (torch.tensor([ids], dtype=torch.int16) for ids in ([1, 2], [3, 4]))
    for traced in (make_fx(ours)(first), make_fx(ours, pre_dispatch=True)(first)):
        close(traced(second), theirs(second.long()))


@pytest.mark.parametrize(
    "options",
    [
        {"max_norm": 0.5},
        {"dtype": torch.float64},
        {"sparse": True},
        {"mode": "max"},
        {"padding_idx": 1},
        {"mode": "sum"},
    ],
)
def test_gradients_are_torchs(device, options):
    indices, offsets = bags(5, 9, device)
    found = []
    for module in pair(device, 5, 6, **options):
        weights = torch.linspace(-1, 1, len(indices), device=device, requires_grad=True)
        module(
            indices, offsets[:-1], weights if module.mode == "sum" else None
        ).square().sum().backward()
        gradient = module.weight.grad
        found.append([gradient.to_dense(), gradient.is_sparse, weights.grad, module.weight])
    assert found[0][0].abs().sum() > 0
    close(*found)


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("padding", [None, -2])
def test_a_tables_gradient_in_every_form_of_bags(device, mode, padding):
    indices, offsets = bags(5, 9, device, torch.int32)
    matrix = torch.randint(5, (3, 4), device=device).T
    for last, given in (
        (False, (indices, offsets[:-1])),
        (True, (indices, offsets)),
        (True, (matrix, None)),
    ):
        weights = torch.rand(given[0].shape, device=device) if mode == "sum" else None
        modules = pair(device, 5, 6, mode=mode, padding_idx=padding, include_last_offset=last)
        for module in modules:
            module(*given, weights).mul_(2).square().sum().backward()
        close(*(module.weight.grad for module in modules))


def test_a_gradient_that_is_not_offered_is_an_error():
    ours, _ = pair("cpu", 5, 6, mode="sum")
    ids, weights = torch.tensor([[1, 2]]), torch.ones(1, 2, requires_grad=True)
    with pytest.raises(ks.Error, match="no second derivative"):
        torch.autograd.grad(ours(ids).sum(), ours.weight, create_graph=True)
    ours.quantize("u8_rowwise")
    ours(ids, None, weights).sum().backward()
    close(weights.grad[0], ks.dequantize(ours.weight)[1:3].sum(1))
    with pytest.raises(ks.Error, match="no forward-mode"):
        torch.func.jvp(lambda own: ours(ids, None, own), (weights.detach(),), (weights.detach(),))
    exported = torch.export.export(ours, (ids, None, weights.detach())).module()
    with pytest.raises(ks.Error, match="no forward-mode"):
        torch.func.jvp(
            lambda own: exported(ids, None, own), (weights.detach(),), (weights.detach(),)
        )
    with pytest.raises(ks.Error, match="func takes neither"):
        torch.vmap(ours)(ids[None])


def test_what_works_with_torchs_bag_goes_on_working():
    ours, theirs = pair("cpu", 5, 6, dtype=torch.float16)
    ids = torch.tensor([[1, 2]])
    with torch.autocast("cpu"):
        ours(ids).sum().backward()
    assert ours.weight.grad.sum() == 6
    close(torch.fx.symbolic_trace(nn.Sequential(ours))(ids), theirs(ids))
    with torch.no_grad():
        close(torch.vmap(ours)(ids[None])[0], theirs(ids))
        kt.EmbeddingBagGroup([ours])(ids[0], torch.tensor([0, 2]))
    assert (ids.untyped_storage().resizable(), ours.weight.untyped_storage().resizable()) == (
        True,
        True,
    )


def test_packed_bytes_are_never_read_as_something_else():
    half, brain, plain = (kt.EmbeddingBag(5, 4) for _ in range(3))
    state, ids = half.quantize("f16").state_dict(), torch.tensor([[1, 2]])
    for other in (brain.quantize("bf16"), plain):
        with pytest.raises(ks.Error, match="packed as f16"):
            other.load_state_dict(state)
    close(copy.deepcopy(half).type(torch.float32)(ids), half(ids))


def test_a_group_follows_its_tables_and_keeps_none_alive(device):
    model, ids = Model().to(device), torch.randint(20, (5, 3), device=device)
    assert list(model.many.state_dict()) == ["0.weight", "1.weight"]
    with torch.no_grad():
        for change in (
            lambda w: w.mul_(2),
            lambda w: w.set_(w * 3),
            lambda w: w.set_(w.T.contiguous().T),
            lambda w: w.neg_(),
        ):
            close(model(ids), model.by_torch(ids))
            change(model.many[1].weight)
        close(model(ids), model.by_torch(ids))
        model.many[1].weight.set_(model.many[1].weight.contiguous())
        model(ids)
    memory = weakref.ref(model.many[0].weight.untyped_storage())
    del model
    gc.collect()
    assert memory() is None


def test_a_group_refuses_what_it_cannot_do():
    with pytest.raises(ks.Error, match="bag 1: it is a Linear"):
        kt.EmbeddingBagGroup([nn.EmbeddingBag(2, 2), nn.Linear(2, 2)])
    group = kt.EmbeddingBagGroup([nn.EmbeddingBag(2, 2)] * 2)
    with pytest.raises(ks.Error, match=r"offsets: it is .*must be a tensor"):
        group(torch.tensor([0]), [0, 1, 1])
    with torch.no_grad(), pytest.raises(ks.Error, match="offsets"):
        group(torch.tensor([0]), torch.tensor([0, 1]))
    with pytest.raises(ks.Error, match="bag 2: it is a Linear"):
        group.append(nn.Linear(2, 2))(torch.tensor([0]), torch.tensor([0, 1, 1, 1]))


def test_a_group_of_several_dtypes_loses_no_range():
    wide = nn.EmbeddingBag.from_pretrained(torch.full((2, 1), 1e5), mode="sum")
    group = kt.EmbeddingBagGroup([nn.EmbeddingBag(2, 1, dtype=torch.float16), wide])
    wide.padding_idx = -1
    assert group(torch.tensor([0, 1]), torch.tensor([0, 0, 2])).tolist() == [[0, 1e5]]


@pytest.mark.parametrize("grad", [False, True])
def test_the_operators_pass_opcheck(device, grad):
    table = torch.randn(9, 8, device=device, requires_grad=grad)
    packed = ks.quantize(table.detach(), "u4_rowwise")
    indices, offsets = bags(9, 6, device)
    weights = torch.randn(len(indices), device=device, requires_grad=grad)
    one = (table, indices, offsets, weights, "f32", "sum", -1, False, torch.float32, True)
    torch.library.opcheck(torch.ops.kernstamp.embedding_bag.default, one)
    settings = (["f32", "u4_rowwise"], ["max", "mean"], [-1, 2], torch.float16, True)
    many = ([table, packed], indices, offsets, None, *settings)
    torch.library.opcheck(torch.ops.kernstamp.embedding_bags.default, many)


def test_the_operators_of_the_backward_pass_pass_opcheck(device):
    operators, check = torch.ops.kernstamp, torch.library.opcheck
    table = torch.randn(9, 8, device=device)
    tables = [table.half(), ks.quantize(table, "u4_rowwise")]
    indices, offsets = bags(9, 6, device)
    gradient, weights = torch.randn(3, 16, device=device), torch.randn(len(indices), device=device)
    maxes, sums = (
        json.dumps([["f16", "u4_rowwise"], [mode, "mean"], [-1, 2], [True, False]])
        for mode in ("max", "sum")
    )
    check(operators.max_winners.default, (tables, indices, offsets, maxes))
    check(operators.weights_gradient.default, (tables, gradient, indices, offsets, weights, sums))
    winners = operators.max_winners(tables, indices, offsets, maxes)
    given = (gradient, indices, offsets, None, winners, [9, 9], [8, 8], maxes)
    check(operators.tables_gradient.default, given)


def test_a_model_compiles_whole_and_trains_alike(device):
    model = kt.convert(Model().to(device))
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch in (5, 11):
        ids = torch.randint(20, (batch, 3), device=device)
        with torch.no_grad():
            close(compiled(ids), model.by_torch(ids))
    traced = torch.compile(model, fullgraph=True, backend="aot_eager")
    runs = (model.by_torch, model, traced)
    expected, *ours = (
        torch.autograd.grad(run(ids).square().sum(), [*model.parameters()]) for run in runs
    )
    close(ours, [expected] * 2)
    kt.convert(model, "u8_rowwise")
    with torch.no_grad():
        close(traced(ids), model(ids))
        close(torch.export.export(model, (ids,)).module()(ids), model(ids))


def test_a_cuda_graph_replays_on_new_indices():
    need_gpu()
    model, stream, graph = kt.convert(Model().cuda()), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    ids = torch.randint(20, (5, 3), device="cuda")
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            model(ids)
        with torch.cuda.graph(graph, stream=stream):
            out = model(ids)
        ids.random_(20)
        graph.replay()
        close(out, model.by_torch(ids))
    ids[1, 1] = 20
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(ks.Error, match="index 20 is outside"):
        ks.synchronize()


@pytest.mark.parametrize("format", [None, "f16", "u8_rowwise", "u4_scale_first"])
def test_convert_keeps_modes_padding_ties_and_hooks(device, format):
    model, ids, calls = Model().to(device), torch.randint(20, (50, 3), device=device), []
    model.twin = nn.EmbeddingBag.from_pretrained(model.words.weight)
    model.twin.weight = model.words.weight
    plain, state = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    hook = model.words.register_forward_hook(lambda *_: calls.append(1))
    assert kt.convert(model, format) is model
    assert (type(model.words), model.twin.weight.data_ptr()) == (
        kt.EmbeddingBag,
        model.words.weight.data_ptr(),
    )
    assert [key for key in model.state_dict() if "packed_as" not in key] == list(state)
    with torch.no_grad():
        for bag in (plain.words, *plain.many) if format else ():
            bag.weight.copy_(ks.dequantize(ks.quantize(bag.weight, format), format))
        close(model(ids), plain.by_torch(ids))
        assert calls == [1]
        hook.remove()
        model.words.weight.zero_()
        model.load_state_dict(state)
        torch.save(model.words, saved := io.BytesIO())
        loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
        close(loaded(ids), plain.words(ids))
        assert loaded.half()(ids).dtype == torch.float16


def test_convert_leaves_what_it_cannot_do_alike_and_names_it():
    class Own(nn.EmbeddingBag):
        pass

    left = {
        "norm": nn.EmbeddingBag(2, 2, max_norm=1),
        "wide": nn.EmbeddingBag(2, 2, dtype=torch.float64),
        "own": Own(2, 2),
        "tied": nn.EmbeddingBag(2, 2),
        "odd": nn.EmbeddingBag(2, 3),
        "nan": nn.EmbeddingBag.from_pretrained(torch.full((2, 2), torch.nan)),
    }
    model = nn.Sequential(nn.ModuleDict({**left, "fine": nn.EmbeddingBag(2, 2)}), nn.Linear(2, 2))
    model[1].weight = left["tied"].weight
    with pytest.warns(UserWarning, match="kernstamp left") as warned:
        kt.convert(model, "u4_rowwise")
    assert [str(each.message).split("'")[1] for each in warned] == [f"0.{name}" for name in left]
    assert [name for name, bag in model[0].items() if isinstance(bag, kt.EmbeddingBag)] == ["fine"]
    with pytest.raises(ks.Error, match="format: it is 'u3'"):
        kt.convert(model, "u3")


def test_a_build_without_cuda_leaves_a_gpus_bags_to_torch(monkeypatch):
    need_gpu()
    from kernstamp import _native
    from kernstamp.torch import _modules

    def refuse(*_):
        raise ks.Error("kernstamp was built without CUDA", "unavailable")

    monkeypatch.setattr(_modules, "HAS_CUDA", False)
    monkeypatch.setattr(_native, "pool_bags", lambda *_: None)
    for name in ("explain_embedding_bag", "embedding_bag", "look_up", "Group"):
        monkeypatch.setattr(_native, name, refuse)
    ids = torch.randint(20, (5, 3), device="cuda")
    with pytest.warns(UserWarning, match="'words', 'many.0', 'many.1' to torch: .*CUDA") as warned:
        model = kt.convert(Model().cuda(), "u8_rowwise")
    assert len(warned) == 1
    for each in (model, kt.convert(Model()).cuda()):
        close(each(ids), each.by_torch(ids))


FORKED = """
import os, signal, torch, kernstamp.torch as kt
torch.set_num_threads(2)
def private_megabytes():
    lines = open("/proc/self/smaps_rollup").read().split("Private_Dirty:")
    return int(lines[1].split()[0]) >> 10
bag = torch.nn.EmbeddingBag.from_pretrained(torch.ones(2**20, 32))
if os.fork() == 0:
    before = private_megabytes()
    kt.convert(bag)
    grown = private_megabytes() - before
    signal.alarm(60)  # a hang must end
    kt.convert(bag, "u8_rowwise")
    print(grown, flush=True)
    os._exit(0)
os.wait()
"""


def test_convert_in_a_forked_worker_copies_no_table(python):
    out, errors = python("-c", FORKED).communicate()
    assert int(out) < 32, errors  # the table has 128
