"""kt.Embedding beside torch's, and what convert does with embeddings."""

import copy
import inspect
import io
import signal
import sys

import kernstamp as ks
import pytest
from kernstamp import _native
from kinds import need_gpu
from torch_models.models import both, kt, nn, round_like, torch

close, checkpoint = (
    torch.testing.assert_close,
    pytest.importorskip("torch.utils.checkpoint").checkpoint,
)
FORMATS = [name for name in _native.formats() if name != "u8"]


def inputs(rows, device):
    ids = torch.randint(rows, (3, 2, 4, 2, 2), device=device)
    shapes = [ids[0, 0, 0, 0, 0], ids[:, 0, 0, 0, 0], ids[0, 0, :0], ids[0, 0], ids[0], ids]
    return [*shapes, ids[0, 0].mT.int(), ids[0, 0, 0, :1].expand(5, 2)]


def test_it_has_torchs_arguments():
    assert inspect.signature(kt.Embedding) == inspect.signature(nn.Embedding)
    assert type(kt.Embedding.from_pretrained(torch.ones(2, 2))) is kt.Embedding


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("dim", [1, 12, 400])
def test_rows_are_torchs_even_for_padding(device, dtype, dim):
    ours, theirs = both(
        nn.Embedding.from_pretrained(torch.randn(9, dim, dtype=dtype), padding_idx=2), device
    )
    assert type(ours) is kt.Embedding
    for ids in inputs(9, device):
        close(ours(ids), theirs(ids), rtol=0, atol=0)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(device, format):
    ours, theirs = both(nn.Sequential(nn.Embedding(9, 32)), device, {"0": format})
    state = copy.deepcopy(theirs.state_dict())
    round_like(theirs[0], format)
    ours[0].weight.zero_()
    ours.load_state_dict(state)
    torch.save(ours, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert (loaded[0].format, loaded[0].weight.dtype) == (format, torch.uint8)
    for ids in inputs(9, device):
        close(loaded(ids), theirs(ids))
    close(loaded(ids.short()), theirs(ids))
    assert loaded.half()(ids).dtype is torch.float16


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding_idx": -1},
        {"sparse": True},
        {"scale_grad_by_freq": True},
        {"max_norm": 0.5},
        {"dtype": torch.float64},
    ],
)
def test_gradients_are_torchs(device, options):
    ours, theirs = (kind(5, 6, device=device, **options) for kind in (kt.Embedding, nn.Embedding))
    ours.load_state_dict(theirs.state_dict())
    ids = torch.randint(5, (4, 7), device=device)
    for module in (ours, theirs):
        module(ids.T).mul_(2).square().sum().backward()
    assert ours.weight.grad.is_sparse == ours.sparse
    close(ours.weight.grad.to_dense(), theirs.weight.grad.to_dense())
    close(ours.weight, theirs.weight)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("index", [5, -1])
@pytest.mark.parametrize("axes", [1, 5])
def test_a_bad_index_is_an_index_error_that_names_the_module(device, grad, index, axes):
    ours, _ = both(nn.Sequential(nn.Sequential(nn.Embedding(5, 6))), device)
    ids = torch.tensor([1, index], device=device).view(-1, *[1] * (axes - 1))
    message = f"module '0.0': .*position 1: index {index} is outside"
    with torch.set_grad_enabled(grad), pytest.raises(IndexError, match=message) as raised:
        ours(ids)
    assert isinstance(raised.value, ks.Error)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(9, 8), nn.Embedding(4, 8)
        self.first, self.second = nn.EmbeddingBag(9, 8), nn.EmbeddingBag(9, 8)
        self.alias = self.second
        self.head = nn.Linear(8, 9)

    def formats(self):
        return [each.format for each in (self.tokens, self.places, self.first, self.second)]


def test_only_a_dict_packs_an_embedding():
    assert kt.convert(Mixed(), "f16").formats() == [None, None, "f16", "f16"]
    chosen = {"tokens": "u4_rowwise", "places": None, "alias": "u8_rowwise"}
    assert kt.convert(Mixed(), chosen).formats() == ["u4_rowwise", None, None, "u8_rowwise"]


@pytest.mark.parametrize("tie", ["parameter", "storage"])
def test_an_embedding_that_is_tied_to_an_output_layer_is_never_packed(tie):
    model = Mixed()
    weight = model.tokens.weight
    model.head.weight = weight if tie == "parameter" else nn.Parameter(weight.data)
    with pytest.warns(UserWarning, match="did not pack 'tokens': another module shares"):
        kt.convert(model, {"tokens": "u8_rowwise", "places": "u8_rowwise"})
    assert model.formats() == [None, "u8_rowwise", None, None]
    assert model.tokens.weight is weight


def test_tied_embeddings_are_packed_only_together():
    model = nn.Sequential(nn.Embedding(4, 8), nn.Embedding(4, 8))
    model[1].weight = model[0].weight
    for formats in ({"0": "f16"}, {"0": "f16", "1": "bf16"}):
        with pytest.warns(UserWarning, match="did not pack"):
            assert [each.format for each in kt.convert(model, formats)] == [None, None]
    kt.convert(model, {"0": "f16", "1": "f16"})
    assert (model[0].format, model[0].weight.data_ptr()) == ("f16", model[1].weight.data_ptr())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": {"token": "f16"}}, "'token' is none of the model's .*'tokens'"),
        ({"format": {"head": "f16"}}, "'head' is none of"),
        ({"format": {"places": "u3"}}, r"format\['places'\]: it is 'u3'"),
        ({"format": {"second": "f16", "alias": "bf16"}}, "gives 'alias' another format"),
        ({"wait": "no"}, "wait: it is 'no'"),
    ],
)
def test_a_bad_setting_changes_nothing(options, message):
    model = Mixed()
    with pytest.raises(ks.Error, match=message):
        kt.convert(model, **options)
    assert (type(model.tokens), type(model.first)) == (nn.Embedding, nn.EmbeddingBag)


def test_no_embedding_is_skipped_in_silence():
    class Scaled(nn.Embedding):
        pass

    with pytest.warns(UserWarning, match="left '0' as it is: it is a Scaled"):
        assert type(kt.convert(nn.Sequential(Scaled(2, 2)))[0]) is Scaled


def _by_hook(module, calls, patch):
    module.register_forward_pre_hook(lambda *_: calls.append(1))


def _by_global_hook(module, calls, patch):
    patch.setitem(nn.modules.module._global_forward_hooks, -1, lambda *_: calls.append(1))


def _by_replacing(owner, name):
    def intercept(module, calls, patch):
        target = owner(module)
        usual = getattr(target, name) or module._call_impl
        patch.setattr(target, name, lambda *a, **k: [calls.append(1), usual(*a, **k)][1])

    return intercept


@pytest.mark.parametrize("kind", [kt.Embedding, kt.EmbeddingBag])
@pytest.mark.parametrize(
    "intercept",
    [
        _by_hook,
        _by_global_hook,
        _by_replacing(lambda module: module, "forward"),
        _by_replacing(lambda module: module, "_compiled_call_impl"),
        _by_replacing(type, "forward"),
        _by_replacing(lambda _: nn.Module, "__call__"),
        _by_replacing(lambda _: nn.Module, "_call_impl"),
    ],
)
def test_the_quickest_way_passes_by_nothing_that_torch_would_call(kind, intercept):
    module, ids, calls = kind(5, 4), torch.tensor([[1, 2]]), []
    expected = [module(ids), module(ids)]
    with pytest.MonkeyPatch.context() as patch:
        intercept(module, calls, patch)
        close([module(ids), module(ids)], expected)
    assert calls == [1, 1]


@torch.no_grad()
def test_an_ordinary_call_runs_no_python():
    bag, embedding = kt.EmbeddingBag(5, 4, mode="sum"), kt.Embedding(5, 4)
    ids, offsets, weights, frames = torch.tensor([1, 2]), torch.tensor([0]), torch.rand(2), []
    expected = bag(ids, offsets, weights), embedding(ids)
    sys.setprofile(
        lambda frame, event, _: frames.extend([frame.f_code.co_name] * (event == "call"))
    )
    try:
        found = bag(ids, per_sample_weights=weights, offsets=offsets), embedding(ids)
    finally:
        sys.setprofile(None)
    close(found, expected)
    assert frames == []
    for wrong in ({"weights": weights}, {"offsets": offsets}):
        with pytest.raises(TypeError):
            bag(ids, offsets, **wrong)


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_checkpointing_may_stop_in_a_look_up(device, kind):
    modules, ids = both(kind(5, 4), device), torch.tensor([[1, 2]], device=device)
    for module in (*modules, *modules):
        checkpoint(module, ids, use_reentrant=False).square().sum().backward()
    close(*(module.weight.grad for module in modules))


def test_a_signal_handlers_exception_is_raised():
    def expire(*_):
        raise TimeoutError

    def loop():
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        for _ in range(2_000):
            bag(ids)

    bag, ids = kt.EmbeddingBag(5, 64), torch.ones(100, 5_000, dtype=torch.int64)
    usual = signal.signal(signal.SIGALRM, expire)
    try:
        with pytest.raises(TimeoutError):
            loop()
    finally:
        signal.signal(signal.SIGALRM, usual)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_torchscript_takes_an_embedding_of_floats():
    ours, theirs = both(nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 2)))
    ids = torch.tensor([[1, 2]])
    close(torch.jit.script(ours)(ids), theirs(ids))
    with pytest.raises(Exception, match="packed"):
        torch.jit.script(kt.convert(ours, {"0": "f16"}))(ids)


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_transposed_table_is_never_copied_whole(kind):
    rows = torch.arange(4.0).as_strided((2**40, 2), (0, 2))  # No memory could hold a copy.
    module = kt.convert(kind.from_pretrained(rows))
    assert module(torch.tensor([[2**39]])).flatten().tolist() == [0, 2]


def test_a_format_that_packs_nothing_is_a_warning():
    with pytest.warns(UserWarning, match="packed nothing: only a dict"):
        kt.convert(nn.Embedding(2, 2), "f16")


@torch.no_grad()
def test_floats_are_captured_on_a_stream_that_had_no_call():
    need_gpu()
    ours, theirs = both(nn.Sequential(nn.Embedding(5, 4)), "cuda")
    ids, graph = torch.tensor([1, 2], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream(priority=-1)):
        rows = ours(ids)
    ids.add_(1)
    graph.replay()
    close(rows, theirs(ids))
