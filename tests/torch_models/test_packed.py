"""Packed bags: their bytes are never taken for numbers, and their ties stay."""

import copy
import io
import pickle

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402

nn, assert_close = torch.nn, torch.testing.assert_close

IDS = torch.tensor([[1, 2]])


def tied_pair():
    """One storage, but two Parameters."""
    first = nn.EmbeddingBag(5, 8)
    return nn.ModuleList([first, nn.EmbeddingBag.from_pretrained(first.weight.detach())])


def are_tied(bags):
    one, other = (bag.state_dict()["weight"].untyped_storage() for bag in bags)
    return one is other


@pytest.mark.parametrize(
    "use",
    [
        lambda w: w.float(),
        lambda w: w.to(torch.float32),
        lambda w: w[1],
        lambda w: w.data.mean(),
        lambda w: w.detach().cpu().numpy(),
        lambda w: w.clone().tolist(),
        lambda w: w.T,
        lambda w: 2 * w,
        lambda w: torch.cat([w, w]),
        lambda w: nn.functional.embedding(IDS, w),
        lambda w: torch.ones(5, 16).to(w),
        lambda w: torch.empty(5, 16).copy_(w),
        lambda w: w.copy_(torch.ones(5, 16)),
        lambda w: w.copy_(kt.EmbeddingBag(5, 8).quantize("f16").weight),
        lambda w: nn.init.normal_(w),
        lambda w: torch.as_tensor(w, dtype=torch.float32),
        lambda w: setattr(kt.EmbeddingBag(5, 8).quantize("f16"), "weight", w),
        lambda w: w.type(torch.float32),
        lambda w: ks.dequantize(w, "u4_rowwise"),
        lambda w: ks.quantize(w, "u8_rowwise"),
    ],
)
def test_computing_on_a_packed_weight_raises(use):
    with pytest.raises(ks.Error, match="is packed"):
        use(kt.EmbeddingBag(5, 8).quantize("u8_rowwise").weight)


def test_a_packed_weight_is_inspected_moved_saved_and_looked_up(device):
    table = torch.randn(5, 8, device=device)
    bag = kt.EmbeddingBag.from_pretrained(table, mode="sum").quantize("u8_rowwise")
    weight, packed = bag.weight, ks.quantize(table, "u8_rowwise")
    assert (weight.shape, weight.dtype, weight.device.type) == ((5, 16), torch.uint8, device)
    assert (weight.nbytes, weight.requires_grad, "u8_rowwise" in repr(weight)) == (80, False, True)
    assert torch.equal(copy.deepcopy(weight).cpu().to(device), packed)
    assert_close(ks.dequantize(weight), ks.dequantize(packed, "u8_rowwise"))
    assert_close(ks.embedding_bag(weight, [1, 2], [0, 2]), bag(IDS.to(device)))
    ids, settings = torch.tensor([1, 2], device=device), ("sum", None, False, torch.float32, True)
    for operator in (torch.ops.kernstamp.embedding_bag, torch.ops.kernstamp.embedding_bag.default):
        assert_close(
            operator(weight, ids, ids[:1] - 1, None, bag.format, *settings), bag(ids[None])
        )
    group = pickle.loads(pickle.dumps(ks.EmbeddingGroup([weight])))
    assert_close(group([1, 2], [0, 2]), bag(ids[None]))
    bag.weight = weight.clone()
    torch.save([bag.weight, bag.state_dict()], saved := io.BytesIO())
    loaded, state = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    assert_close([loaded, state["weight"]], [packed, packed])
    assert_close(ks.embedding_bag(weight, [1, 2], [0, 2]), bag(IDS.to(device)))


def test_tools_that_read_every_weight_still_work(tmp_path):
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    class Model(nn.Sequential):
        def forward(self, ids):
            return self[0](ids.to(self[0].weight.device))

    model = kt.convert(Model(nn.EmbeddingBag(5, 8)), "u4_rowwise")
    state, expected = get_model_state_dict(model), model(IDS)
    assert_close(torch.func.functional_call(model, state, (IDS,)), expected)
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(IDS), expected)
    assert_close(torch.export.export(model, (IDS,)).module()(IDS), expected)
    assert {type(each) for each in model.state_dict().values()} == {torch.Tensor}
    model.forward = lambda ids: model[0].weight[ids]
    with pytest.raises(ks.Error, match="is packed"):
        torch.export.export(model, (IDS,))
    with pytest.raises((ks.Error, AssertionError)):  # torch 2.11 fails as it traces the `raise`
        torch.compile(model, backend="eager")(IDS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int64])
def test_a_state_whose_bytes_were_cast_is_refused(dtype):
    bag = kt.EmbeddingBag(5, 8).quantize("u4_rowwise")  # its rows have 8 bytes too
    before = copy.deepcopy(bag.state_dict())
    for target in (bag, kt.EmbeddingBag(5, 8)):
        with pytest.raises(ks.Error, match=f"its bytes were cast to {dtype}"):
            target.load_state_dict({k: v.to(dtype) for k, v in before.items()}, strict=False)
    assert_close(bag.state_dict(), before)


def test_ties_are_found_by_storage_and_stay(device):
    bags = kt.convert(tied_pair(), "u8_rowwise")
    assert are_tied(bags)
    for change in (
        lambda: bags.to(device),
        lambda: [bag.cpu() for bag in bags],
        lambda: bags._apply(torch.clone),
        lambda: bags.type(torch.float16),
        lambda: bags.to("meta"),
        lambda: bags.to_empty(device=device),
    ):
        change()
        assert are_tied(bags)
    assert are_tied(copy.deepcopy(bags))
    bags.append(kt.EmbeddingBag(5, 8).quantize("u8_rowwise"))[2].weight = bags[0].weight
    assert are_tied(copy.deepcopy(bags)[1:])


def test_memory_that_packing_would_part_is_left():
    flat = torch.randn(20, 8)
    rows = {
        "a": flat[:5],
        "b": flat[4:9],
        "own": flat[9:12],
        "head": flat[12:16],
        "kept": flat[16:],
    }
    model = nn.ModuleDict({k: nn.EmbeddingBag.from_pretrained(v) for k, v in rows.items()})
    model["linear"] = nn.Linear(8, 4)
    model["linear"].weight = nn.Parameter(rows["head"])
    model.register_buffer("view", rows["kept"][1])
    with pytest.warns(UserWarning, match="packing would part them") as warned:
        kt.convert(model, "u8_rowwise")
    assert [str(each.message).split("'")[1] for each in warned] == ["a", "b", "head", "kept"]
    assert model["own"].format == "u8_rowwise"


@pytest.mark.parametrize("saved_as", [None, "u8_rowwise"])
def test_tied_bags_load_what_safetensors_saved(saved_as, tmp_path):
    files = pytest.importorskip("safetensors.torch")
    source, model = kt.convert(tied_pair(), saved_as), kt.convert(tied_pair(), "u8_rowwise")
    files.save_model(source, tmp_path / "model")
    files.load_model(model, tmp_path / "model")
    assert_close(model[1](IDS), source[1](IDS), atol=0.02, rtol=0)
    assert are_tied(model)


DISTRIBUTED = """
import gc, torch, torch.distributed as dist, kernstamp.torch as kt
from torch import nn
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = nn.Sequential(nn.EmbeddingBag(5000, 8), nn.BatchNorm1d(8))
wrapped = nn.parallel.DistributedDataParallel(kt.convert(model, "u8_rowwise"))
bare = kt.convert(nn.Sequential(nn.EmbeddingBag(5, 8), nn.Linear(8, 1)), "u8_rowwise")
nn.parallel.DistributedDataParallel(bare)(torch.tensor([[1]])).sum().backward()
sent, send = [], dist._broadcast_coalesced
dist._broadcast_coalesced = lambda *x: (sent.extend(t.nbytes for t in x[1]), send(*x))
for _ in range(3):
    wrapped(torch.tensor([[1], [2]])).sum().backward()
open(f"rank{dist.get_rank()}", "w").write(f"{max(sent)} {model[0](torch.tensor([[7]])).tolist()}")
del wrapped  # It would keep gloo's threads alive into the exit, where they can abort the process.
gc.collect()
dist.destroy_process_group()
"""


def test_data_parallel_ranks_agree_on_a_table_and_never_send_it_again(python, tmp_path):
    (tmp_path / "train.py").write_text(DISTRIBUTED)
    child = python("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "train.py")
    errors = child.communicate()[1]
    assert child.returncode == 0, errors
    first, second = ((tmp_path / f"rank{rank}").read_text() for rank in range(2))
    assert (first, first.split()[0]) == (second, "32")  # the bytes of the running mean


class Ranker(nn.Module):
    """Two of its bags share a table."""

    def __init__(self, rows=50):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, 32) for _ in range(3))
        self.tokens, self.head = nn.Embedding(7, 32), nn.Linear(32, 7)
        self.bags[1].weight = self.bags[0].weight

    def forward(self, ids):
        return self.head(sum(bag(ids) for bag in self.bags) + self.tokens(ids).sum(1))


@pytest.mark.parametrize("way", ["assign", "to_empty", "floats"])
@pytest.mark.parametrize("format", ["u4_rowwise", "q8_0"])
def test_a_checkpoint_loads_into_a_model_built_on_meta(way, format, device):
    model = Ranker()
    floats = copy.deepcopy(model.state_dict())
    state = floats if way == "floats" else kt.convert(copy.deepcopy(model), format).state_dict()
    with torch.device("meta"):
        empty = kt.convert(Ranker(), format)
    assert are_tied(empty.bags[:2])
    assert not are_tied(empty.bags[1:])
    if way == "to_empty":
        empty.to_empty(device="cpu")
        assert bytes(empty.state_dict()["bags.0.packed_as"]).decode() == format
    empty.load_state_dict(state, assign=way != "to_empty")
    if way == "assign":
        assert empty.bags[2].weight.data_ptr() == state["bags.2.weight"].data_ptr()
    assert_close(empty.to(device)(IDS.to(device)).cpu(), kt.convert(model, format)(IDS))
    assert_close(empty.cpu().state_dict(), model.state_dict())


def test_assigned_floats_give_their_dtype_as_they_do_in_torch():
    state = Ranker().bfloat16().state_dict()
    with torch.device("meta"):
        empty = kt.convert(Ranker(), "q8_0")
    empty.load_state_dict(empty.state_dict())
    empty.load_state_dict(state, assign=True)
    assert empty(IDS).dtype is torch.bfloat16


def test_packing_on_meta_makes_no_table():
    with torch.device("meta"):
        model = kt.convert(Ranker(rows=1 << 40), "q4_0")
    assert model.bags[0].weight.shape == (1 << 40, 18)


def test_a_tie_to_a_layer_stays_on_meta():
    with torch.device("meta"):
        model = Ranker()
    model.head.weight = model.tokens.weight
    with pytest.warns(UserWarning, match="did not pack 'tokens'"):
        kt.convert(model, {"tokens": "q8_0"})
    assert model.head.weight is model.tokens.weight


def test_convert_and_quantize_can_search():
    bag = kt.EmbeddingBag(9, 64)
    expected = ks.quantize(bag.weight.detach(), "u2_rowwise", search=True)
    assert not torch.equal(expected, ks.quantize(bag.weight.detach(), "u2_rowwise"))
    converted = kt.convert(copy.deepcopy(bag), "u2_rowwise", search=True)
    for packed in (converted, bag.quantize("u2_rowwise", search=True)):
        assert torch.equal(packed.state_dict()["weight"], expected)
