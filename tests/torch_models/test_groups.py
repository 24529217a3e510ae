"""A group gives what a ModuleList of its bags would, and keeps few plans."""

import gc

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from kernstamp.torch import _plans  # noqa: E402
from torch.nn.utils import parametrize, prune  # noqa: E402

nn, assert_close = torch.nn, torch.testing.assert_close


class Doubled(nn.EmbeddingBag):
    def forward(self, *arguments):
        return 2 * super().forward(*arguments)


def prune_and_train(bag):
    prune.l1_unstructured(bag, "weight", 0.5)
    bag.weight_orig.data.add_(1)


CHANGES = {
    "hook": lambda bag: bag.register_forward_hook(lambda _, __, out: out + 1),
    "pre-hook": lambda bag: bag.register_forward_pre_hook(lambda _, x: (x[0] // 2, *x[1:])),
    "backward hook": lambda bag: bag.register_full_backward_pre_hook(lambda _, g: (3 * g[0],)),
    "global hook": lambda bag: nn.modules.module.register_module_forward_hook(
        lambda module, _, out: -out if module is bag else None
    ),
    "pruned": prune_and_train,
    "parametrized": lambda bag: parametrize.register_parametrization(bag, "weight", nn.Tanh()),
    "own forward": lambda bag: setattr(bag, "forward", lambda *x: -type(bag).forward(bag, *x)),
    "subclass": lambda bag: setattr(bag, "__class__", Doubled),
    "max_norm": lambda bag: setattr(bag, "max_norm", 0.1),
    "sparse": lambda bag: setattr(bag, "sparse", True),
    "float64": lambda bag: bag.double(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_bag_that_does_more_than_pool(device, change, when):
    bags = [nn.EmbeddingBag(6, 4, mode="sum"), kt.EmbeddingBag(6, 2, include_last_offset=True)]
    bags = [bag.to(device) for bag in bags]
    ids, offsets = torch.tensor([1, 5, 3, 2, 4], device=device), torch.tensor([0, 2, 3, 3, 5])
    offsets = offsets.to(device)
    if when == "after":
        group = kt.EmbeddingBagGroup(bags)
        group(ids, offsets)
    hook = change(bags[0])
    try:
        group = kt.EmbeddingBagGroup(bags) if when == "before" else group
        found = []
        for run in (
            lambda: group(ids, offsets),
            lambda: torch.cat(
                [bags[0](ids[:3], offsets[:2]), bags[1](ids[3:], offsets[2:] - 3)], 1
            ),
        ):
            pooled = run()
            gradients = torch.autograd.grad(pooled.sum(), [*group.parameters()])
            found.append([pooled, [g.coalesce() if g.is_sparse else g for g in gradients]])
        assert_close(*found)
        for bad in (offsets[:-1], offsets.flip(0), offsets[[0, 2, 1, 3, 4]]):
            with pytest.raises(ks.Error, match=r"^offsets: "):
                group(ids, bad)
    finally:
        getattr(hook, "remove", lambda: None)()


def test_no_table_touches_the_gradients_of_another(device):
    bags = [nn.EmbeddingBag(3, 2, mode="sum", device=device) for _ in range(2)]
    bags[0].weight.data[0] = torch.inf
    ids, offsets = torch.tensor([1, 2, 0, 1], device=device), torch.tensor([0, 2, 4], device=device)
    weights = torch.tensor([1, 2, 3, torch.inf], device=device, requires_grad=True)
    wanted = [weights, bags[0].weight]
    ours = kt.EmbeddingBagGroup(bags)(ids, offsets, weights)
    theirs = [
        bag(ids.view(2, 1, 2)[i], None, weights.view(2, 1, 2)[i]) for i, bag in enumerate(bags)
    ]
    assert_close(*(torch.autograd.grad(x.sum(), wanted) for x in (ours, torch.cat(theirs, 1))))


def test_no_bag_takes_the_format_of_the_one_before_it(device):
    f32 = [kt.EmbeddingBag(3, 4) for _ in range(4)]
    f16 = [kt.EmbeddingBag(3, 4).half() for _ in range(4)]
    bags = [f32[0], f32[1], f32[2].quantize("f16"), f32[3], f16[0], f16[1].quantize("u8_rowwise")]
    group = kt.EmbeddingBagGroup([*bags, *f16[2:]]).to(device)
    steps = torch.arange(len(group) + 1, device=device)
    ids = torch.ones_like(steps[1:])
    alone = torch.cat([bag(ids[None, :1]).float() for bag in group], 1)
    assert_close(group(ids, steps), alone, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("trains", [False, True])
def test_a_tensor_with_no_values_gives_no_result(device, trains):
    bag, steps = kt.EmbeddingBag(4, 8, mode="sum", device=device), torch.arange(3, device=device)
    half_loaded = kt.EmbeddingBagGroup([bag, kt.EmbeddingBag(4, 8, device="meta")])
    with torch.set_grad_enabled(trains):
        with pytest.raises(ks.Error, match=r"^feature 1: table: its device, meta"):
            half_loaded(steps[:2], steps)
        with pytest.raises(ks.Error, match=r"^indices: .*meta"):
            bag(steps.to("meta"), steps)
        with pytest.raises(ks.Error, match=r"^weights: .*meta"):
            bag(steps, steps, torch.ones(3, device="meta"))


@torch.no_grad()
def test_an_empty_batch_has_torchs_strides(device):
    bag, start = kt.EmbeddingBag(4, 8, device=device), torch.tensor([0], device=device)
    assert bag(start[:0], start[:0]).stride() == (8, 1)
    assert kt.EmbeddingBagGroup([bag, bag])(start[:0], start).stride() == (16, 1)


def test_a_bag_that_was_replaced_by_nothing(device):
    group = kt.EmbeddingBagGroup([kt.EmbeddingBag(4, 8, device=device)])
    group[0] = None
    with pytest.raises(ks.Error, match="bag 0: it is a NoneType"):
        group(*[torch.tensor([0, 1], device=device)] * 2)


def test_a_negated_table_keeps_its_sign(device):
    table, ids = torch.randn(3, 4, device=device), torch.tensor([0, 1], device=device)
    for shown, sign in ((table, 1), (table._neg_view(), -1)):
        bag = kt.EmbeddingBag.from_pretrained(shown)
        assert_close(bag(ids[None, 1:]), sign * table[1:2])
        assert_close(kt.EmbeddingBagGroup([bag])(ids[1:], ids), sign * table[1:2])


def test_a_table_whose_storage_was_cut(device):
    bag, ids = kt.EmbeddingBag(30, 4, device=device), torch.tensor([0, 1], device=device)
    group = kt.EmbeddingBagGroup([bag])
    group(ids[1:], ids)
    for left in (0, 16):
        bag.weight.untyped_storage().resize_(left)
        for call in (lambda: bag(ids[None]), lambda: group(ids[1:], ids)):
            with pytest.raises(ks.Error, match=f"storage has been cut to {left} bytes"):
                call()


def pool(tables):
    count, settings = len(tables), (torch.float32, True)
    lists = (["f32"] * count, ["sum"] * count, [-1] * count)
    ids, offsets = torch.zeros(count, dtype=torch.int64), torch.arange(count + 1)
    return torch.ops.kernstamp.embedding_bags(tables, ids, offsets, None, *lists, *settings)


def test_plans_for_views_of_one_storage_are_bounded():
    rows = torch.arange(600.0)[:, None]
    assert [pool([rows[first:]]).item() for first in range(600)] == list(range(600))
    assert len(_plans._recent) == 256
    del rows
    assert not _plans._recent


def test_replacing_one_table_of_many_leaves_nothing_behind():
    tables, counts = [torch.ones(2, 2) for _ in range(50)], []
    for _ in range(3):
        for _ in range(20):
            tables[7] = torch.ones(2, 2)
            pool(tables)
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[2] - counts[1] < 50


def test_freeing_many_tables_forgets_their_plan_once(monkeypatch):
    calls, forget = [], _plans._forget
    monkeypatch.setattr(_plans, "_forget", lambda *given: calls.append(forget(*given)))
    pool([torch.ones(2, 2) for _ in range(300)])
    assert len(calls) == 1


def test_a_hook_changes_nothing_that_a_group_accepts(device):
    bags = [nn.EmbeddingBag(6, 4, mode=mode, dtype=torch.float16) for mode in ("sum", "mean")]
    group = kt.EmbeddingBagGroup(bags).to(device)
    ids, offsets = (
        torch.tensor([1, 5, 3], dtype=torch.int16),
        torch.tensor([0, 1, 3], dtype=torch.uint8),
    )
    given = [each.to(device) for each in (ids, offsets, torch.tensor([2.0, 3, 4]))]
    expected = group(*given)
    bags[0].register_forward_hook(lambda *_: None)
    assert_close(group(*given), expected)


def test_ids_whose_storage_was_cut(device):
    bag, ids = (
        kt.EmbeddingBag(30, 4, device=device),
        torch.zeros(4, 4, dtype=torch.int64, device=device),
    )
    calls = [(ids[1:].T,), (ids[0].clone(), ids[1])]
    ids.untyped_storage().resize_(0)
    for given in calls:
        with pytest.raises(ks.Error, match="storage has been cut to 0 bytes"):
            bag(*given)
