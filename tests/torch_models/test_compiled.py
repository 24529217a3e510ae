"""Under torch.compile, independent look-ups become one grouped call."""

import random

import kernstamp as ks
import pytest
from torch_models.models import Dlrm, both, kt, nn, round_like, torch

close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def fresh():
    """A cached graph would skip the pass."""
    torch.compiler.reset()
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


@pytest.fixture
def calls(monkeypatch):
    """Lists the number of tables in each call that reaches the extension."""
    from kernstamp import _native

    seen, join, alone = [], _native.join_bags, _native.look_up
    monkeypatch.setattr(_native, "join_bags", lambda *a: [seen.append(len(a[1])), join(*a)][1])
    monkeypatch.setattr(_native, "look_up", lambda *a: [seen.append(1), alone(*a)][1])
    return seen


def test_a_dlrm_makes_one_call_at_any_batch_and_trains_alike(device, calls):
    ours, theirs = both(Dlrm(), device)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for batch in (7, 30):
        inputs = Dlrm.inputs(batch, device)
        found, expected = compiled(*inputs), theirs(*inputs)
        close(found, expected, rtol=1e-4, atol=1e-4)
    assert calls == [4, 4]
    gradients = [
        torch.autograd.grad(result.sum(), [*model.tables.parameters()])
        for result, model in ((found, ours), (expected, theirs))
    ]
    close(*gradients, rtol=1e-4, atol=1e-4)
    inputs[1][2][1] = 700
    with pytest.raises(
        ks.Error, match=r"module 'tables\.2': indices: bag 0, position 1: index 700"
    ):
        compiled(*inputs)


class Tangled(nn.Module):
    """Its look-ups differ in kind and in batch, and one depends on another."""

    def __init__(self):
        super().__init__()
        self.a = nn.EmbeddingBag(9, 4, mode="max")
        self.b = nn.EmbeddingBag(9, 8, padding_idx=-2, include_last_offset=True)
        self.c, self.later = nn.Embedding(9, 12), nn.EmbeddingBag(9, 4)
        self.scaled = nn.EmbeddingBag(9, 4, mode="sum")

    def forward(self, ids, offsets, weights):
        a = self.a(ids[:, ::2])
        later = self.later((a > 0).long())
        b = self.b(ids.flatten().int(), offsets)
        c = self.c((ids[:, 0] + 1) % 9)
        scaled = [self.scaled(ids.T.flip(n).T, None, weights) for n in (0, 1)]
        return torch.cat([c, a, later, b], 1), a.add_(1), b, self.a(ids[:2]), scaled


@torch.no_grad()
def test_only_independent_look_ups_of_one_batch_are_grouped(device, calls):
    ours, theirs = both(Tangled(), device, {"c": "u8_rowwise"})
    round_like(theirs.c, "u8_rowwise")
    ids, weights = torch.randint(9, (5, 3), device=device), torch.rand(5, 3, device=device)
    inputs = (ids, torch.tensor([0, 0, 4, 5, 11, 15], device=device), weights)
    found = torch.compile(ours, fullgraph=True)(*inputs)
    assert sorted(calls) == [1, 1, 2, 3]
    close(found, theirs(*inputs), check_stride=True)


@torch.no_grad()
def test_the_users_own_pass_stays(calls):
    graphs = []
    bags, _ = both(nn.ModuleList(nn.EmbeddingBag(9, 4) for _ in range(2)))
    ids = torch.randint(9, (5, 3))

    def stage(ids):
        return torch.cat([bag(ids) for bag in bags], 1)

    hooks = {"post_grad_custom_pre_pass": graphs.append, "post_grad_custom_post_pass": None}
    with torch._inductor.config.patch(hooks):
        close(torch.compile(stage)(ids), stage(ids))
    assert (len(graphs), calls) == (1, [2])


@torch.no_grad()
@pytest.mark.parametrize("count", [1, 2])
def test_no_two_results_share_memory(device, count):
    def stage(bags, ids):
        found = [bag(ids) for bag in bags]
        return torch.cat(found, 1), torch.stack(found, 1), found[0], found[0].clone()

    ours, theirs = both(nn.ModuleList(nn.EmbeddingBag(9, 4) for _ in range(count)), device)
    ids = torch.randint(9, (1, 3), device=device)  # With one row, a slice of columns is contiguous.
    results = torch.compile(stage)(ours, ids), stage(theirs, ids)
    close(*([each.add_(1) for each in own] for own in results))


def joined(tables, indices, offsets, weights, has_last, wait=True):
    import json

    settings = json.dumps([*([each] * len(tables) for each in ("f32", "sum", None)), has_last])
    return torch.ops.kernstamp.joined_bags.default(
        tables, indices, offsets, weights, settings, torch.float32, wait
    )


@pytest.mark.parametrize("seed", range(12))
def test_joining_gives_each_tables_own_result(device, seed):
    draw = random.Random(seed)
    batch, count, weighted = draw.choice([0, 1, 3, 700]), draw.choice([2, 5, 100]), seed % 2
    tables = [torch.randn(9, draw.choice([1, 4, 20]), device=device) for _ in range(count)]
    lists, expected = [], []
    for table in tables:
        dtype, has_last = draw.choice([torch.int32, torch.int64]), draw.random() < 0.5
        lengths = torch.randint(draw.choice([1, 4]), (batch,), device=device)
        bounds = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        ids = torch.randint(9, (2 * int(bounds[-1]),), device=device, dtype=dtype)[::2]
        offsets = (bounds if has_last else bounds[:-1]).to(draw.choice([torch.int32, torch.int64]))
        if draw.random() < 0.3:
            ids, offsets = torch.randint(9, (3, batch), device=device, dtype=dtype).T, None
            bounds = torch.arange(batch + 1, device=device) * 3
        weights = torch.rand(
            ids.shape, device=device, dtype=draw.choice([torch.float32, torch.bfloat16])
        )
        lists.append((ids, offsets, weights, has_last))
        rows = table[ids.flatten().long()] * (weights.reshape(-1, 1) if weighted else 1)
        bag_of = torch.repeat_interleave(bounds.diff())
        expected.append(table.new_zeros(batch, table.shape[1]).index_add_(0, bag_of, rows))
    indices, offsets, weights, has_last = map(list, zip(*lists, strict=True))
    close(joined(tables, indices, offsets, weights * weighted, has_last), torch.cat(expected, 1))


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 2, 4], "bag 0, position 0: the first offset is 1"),
        ([0, 5, 4], "bag 0, position 1: offset 5 is past the 4 indices"),
        ([0, 2, 3], "bag 1, position 2: the last offset is 3"),
        ([0, -1, 4], "bag 0, position 1: offset -1 is below"),
    ],
)
def test_no_table_takes_anothers_indices(device, wait, offsets, message):
    ids, good, bad = (torch.tensor(each, device=device) for each in ([1] * 4, [0, 2, 4], offsets))
    tables = [torch.ones(2, 4, device=device)] * 3

    def run():
        joined(tables, [ids] * 3, [good, bad, good], [], [True] * 3, wait)
        ks.synchronize()

    with pytest.raises(ks.Error, match=message):
        run()


def test_a_float_embedding_is_left_for_the_compiler_to_fuse(calls):
    ours, theirs = both(nn.Embedding(9, 4))
    ids = torch.randint(9, (5, 3))
    close(torch.compile(ours, fullgraph=True, backend="aot_eager")(ids), theirs(ids))
    assert (type(ours), calls) == (kt.Embedding, [])
