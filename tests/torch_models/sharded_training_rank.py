"""One training rank of test_sharded.py. It prints a line once all of its checks have passed."""

import copy
import datetime
import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import kernstamp as ks
import kernstamp.torch as kt
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from kernstamp.torch import _sharded_rows, _sharded_tables
from kernstamp.torch._exchange import Exchange
from sharded_models import (
    SHAPES,
    Model,
    bags_of,
    flat,
    joined,
    optimizers_of,
    pool_by_hand,
    specs,
    state_of,
    train,
)
from torch import nn
from torch.distributed.checkpoint import state_dict as torch_state
from torch.nn.parallel import DistributedDataParallel
from training import close, same

(BACKEND,) = sys.argv[1:]
dist.init_process_group(BACKEND, timeout=datetime.timedelta(seconds=60))
RANK, RANKS = dist.get_rank(), dist.get_world_size()
DEVICE = "cuda" if BACKEND == "nccl" else "cpu"
IS_LAST = RANK == RANKS - 1
ALONE = [dist.new_group([rank]) for rank in range(RANKS)][RANK]
KEYS = {"tiny": 0, "small": 1, "large": 2, "none": 3}
Exchange.is_alone = False  # One rank would otherwise make no collective.
_sharded_rows.CHUNK_BYTES = 500  # Small tables then have several chunks and blocks.
_sharded_tables._BLOCK = 100


def whole(sharded):
    """Joins all ranks' rows."""
    dist.all_gather_object(parts := [None] * RANKS, (sharded.first_row, sharded.local.cpu()))
    return torch.cat([rows for _, rows in sorted(parts, key=lambda part: part[0])])


def tables_of(bags):
    state = bags.state_dict()
    return {name: whole(state[f"{key}.weight"]) for name, key in KEYS.items()}


def counts(step):
    """The ranks' batches are equal, uneven, all but one empty, and all empty."""
    return [(5, 3 * rank + 1, 4 * (rank == 0), 0)[step % 4] for rank in range(RANKS)]


def check_seeds():
    split = kt.ShardedEmbeddingBags(None, specs(), trainable=True, seed=7)
    assert sum(shard.table == 2 for shard in split.shards) == RANKS
    assert RANKS == 1 or len(split.get_parameter("2.weight")) < SHAPES["large"][0]
    alone = kt.ShardedEmbeddingBags(None, specs(), trainable=True, seed=7, group=ALONE)
    same(tables_of(split), {n: alone.get_parameter(f"{k}.weight").cpu() for n, k in KEYS.items()})
    served = kt.ShardedEmbeddingBags(None, specs(), seed=7, max_bytes=1 << 20)
    batch = flat(bags_of(specs(), 5, RANK), DEVICE)
    close(served(*batch), split(*batch))
    if RANKS > 1:
        with pytest.raises(ks.Error, match=f"rank {RANKS - 1} was given other tables"):
            kt.ShardedEmbeddingBags(None, specs(), trainable=True, seed=int(IS_LAST))


def check_steps(mode, name, kind=kt.optim, wrap=DistributedDataParallel, clip=False, **options):
    """The twin is torch's alone. Whole numbers in the file make a max tie in most bags."""
    tables, path = specs(mode), f"start{RANK}.safetensors"
    torch.manual_seed(1)
    rows = {key: nn.Parameter(torch.randn(shape).round()) for key, shape in SHAPES.items()}
    ks.save_tables(path, rows)
    model = Model(tables, path, **options)
    top, wrapped = copy.deepcopy(model.top).cpu(), wrap(model)
    settings = {"lr": 0.1, **({} if name == "SGD" else {"eps": 0.5})}
    ours = getattr(kind, name)(model.bags.parameters(), **settings)
    theirs = getattr(torch.optim, name)([*rows.values()], **settings)
    dense = torch.optim.SGD([*model.top.parameters(), *top.parameters()], lr=0.01)
    for step in range(5):
        for optimizer in (ours, theirs, dense):
            optimizer.zero_grad()
        for call in range(1 + (step == 4)):
            for rank, samples in enumerate(counts(step)):
                bags = bags_of(tables, samples, 100 * step + 10 * call + rank)
                indices, offsets = flat(bags, DEVICE)
                weights = own = None
                if mode != "max" and (step + rank) % 3:  # Some ranks bring none.
                    weights = torch.linspace(-1, 2, len(indices)).requires_grad_(step != 2)
                    own = weights.detach().to(DEVICE).requires_grad_(weights.requires_grad)
                wanted = top(pool_by_hand(tables, rows, bags, weights)).sin().sum()
                (wanted / RANKS).backward()
                if rank == RANK:
                    mine = (indices.int() if rank % 2 else indices, offsets, own), weights, wanted
            batch, weights, wanted = mine
            (found := wrapped(*batch)).backward()
            close(found.cpu(), wanted)
            if weights is not None and weights.requires_grad and len(weights):
                close(batch[2].grad.cpu(), weights.grad * RANKS)
        for each in rows.values():  # torch counts a step only for a table that has a gradient.
            each.grad = torch.zeros_like(each).to_sparse(1) if each.grad is None else each.grad
        if clip:
            gradients = [each.grad for each in (*rows.values(), *top.parameters())]
            norm = torch.cat([each.to_dense().flatten() for each in gradients]).norm()
            close(nn.utils.clip_grad_norm_(model.parameters(), 0.5).cpu(), norm)
            for each in gradients:
                each.mul_(min(1, 0.5 / (norm + 1e-6)))
        for optimizer in (ours, theirs, dense):
            optimizer.step()
        close(tables_of(model.bags), rows)
    close(model.top.weight.cpu(), top.weight)


def wrap_the_dense_part(model):
    top = DistributedDataParallel(model.top)
    return lambda *batch: top(model.bags(*batch)).sin().sum()


def wrap_with_hooks(model):
    for each in model.bags.parameters():
        each.register_hook(lambda gradient: None)
    return DistributedDataParallel(model)


def check_a_dense_gradient():
    """A penalty makes one, also on the ranks that have no rows of a table."""
    model = Model()
    optimizer, before = kt.optim.SparseAdam(model.bags.parameters()), tables_of(model.bags)
    out = model.bags(*flat(bags_of(specs(), 0, 0), DEVICE))
    (out.sum() + sum(each.square().sum() for each in model.bags.parameters())).backward()
    wanted = 2 * torch.cat([each.flatten() for each in before.values()]).norm()
    close(nn.utils.clip_grad_norm_(model.bags.parameters(), 1e9).cpu(), wanted)
    optimizer.step()
    close(tables_of(model.bags), {n: own - 1e-3 * own.sign() for n, own in before.items()})
    assert [state["step"] for state in optimizer.state.values()] == [1] * 4


def check_beside_a_group(kind, format, mode):
    """The rounding's noise follows the whole table's rows, so even 16-bit tables get equal bits."""
    tables = specs(mode, format)[:3]
    bags = kt.ShardedEmbeddingBags(None, tables, trainable=True)
    start = [whole(bags.state_dict()[f"{n}.weight"]).to(DEVICE) for n in range(3)]
    group = kt.EmbeddingBagGroup(
        kt.EmbeddingBag.from_pretrained(rows, False, mode=mode, padding_idx=table.padding_idx)
        for rows, table in zip(start, tables, strict=True)
    )
    both = [kind(each.parameters(), lr=0.01, seed=3) for each in (bags, group)]
    for step in range(4):
        batches = [bags_of(tables, n, 10 * step + rank) for rank, n in enumerate(counts(step))]
        for module, own, optimizer in zip(
            (bags, group), (batches[RANK], joined(batches)), both, strict=True
        ):
            optimizer.zero_grad()
            out = module(*flat(own, DEVICE))
            scale = 1 if module is bags else 1 / RANKS
            out.backward((torch.arange(13, device=DEVICE) * scale).to(out.dtype).expand_as(out))
            optimizer.step()
    found = [whole(bags.state_dict()[f"{n}.weight"]).to(DEVICE) for n in range(3)]
    same(found, [bag.weight for bag in group])


def check_a_nan_wins():
    table = torch.zeros(SHAPES["large"]).index_fill(0, torch.tensor([1, 298]), torch.nan)
    ks.save_tables(path := f"nan{RANK}.safetensors", {"t": ks.Feature(table, mode="max")})
    bags = kt.ShardedEmbeddingBags(path, ["t"], trainable=True)
    out = bags(*flat([[torch.tensor([150, 298, 1]), torch.tensor([1, 298, 298])]], DEVICE))
    assert out.isnan().all()
    out.backward(torch.tensor([[1.0], [10.0]], device=DEVICE).expand_as(out))
    weight = bags.get_parameter("0.weight")
    gradient = _sharded_rows.ShardedRows(weight.grad.to_dense(), *weight._kernstamp_span[:2])
    assert whole(gradient)[[150, 298, 1], 0].tolist() == [0, 1, 10]


def check_an_overflow_skips_the_step_everywhere():
    model = Model()
    optimizer, scaler = kt.optim.SGD(model.bags.parameters()), torch.amp.GradScaler(DEVICE, 4)
    before = tables_of(model.bags)
    out = model.bags(*flat([[torch.tensor(bag).long()] for bag in ([1], [], [], [], [])], DEVICE))
    scaler.scale(out.sum() * (torch.inf if IS_LAST else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2
    same(tables_of(model.bags), before)


def check_traffic():
    """The formula of docs/sharding.md. With one table, some ranks hold nothing."""
    for count in (1, 9):
        tables = [kt.ShardedTable(str(n), rows=11, dim=6) for n in range(count)]
        bags = kt.ShardedEmbeddingBags(None, tables, trainable=True, max_bytes=1 << 20)
        optimizer = kt.optim.SparseAdam(bags.parameters())
        batch = flat([[torch.tensor([1, 2, 3])] * 8] * count, DEVICE)
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as spy:
            bags(*batch).sum().backward()
            optimizer.step()
        calls = [call.args for call in spy.mock_calls]
        sent = sum((sum(own[3]) - own[3][RANK]) * own[1].element_size() for own in calls)
        own = sum(shard.rank == RANK for shard in bags.shards)
        expected = 8 * 4 * ((count - own) * (1 + 3 + 6) + (RANKS - 1) * own * 6) + 40 * (RANKS - 1)
        assert (len(calls), sent, bags.bytes_sent) == (4, expected, expected)
        assert [state["step"] for state in optimizer.state.values()] == [1] * count


def check_errors():
    model = kt.convert(Model())
    optimizers = optimizers_of(model)
    train(model, optimizers, [0], rank=RANK)
    before, bags = state_of(model, optimizers), bags_of(specs(), 3, RANK)
    for feature, value in ((0, 3), (2, 300), (2, -1), (3, 0), (4, 2**32)):
        bad = copy.deepcopy(bags)
        bad[feature][1] = torch.tensor([value] * IS_LAST).long()
        for optimizer in optimizers:
            optimizer.zero_grad()
        with pytest.raises(ks.Error, match=f"^rank {RANKS - 1}: .*table {feature},") as caught:
            model(*flat(bad, DEVICE))
        assert (caught.value.code, caught.value.numbers["value"]) == ("index_out_of_range", value)
        optimizers[0].step()
    same(state_of(model, optimizers), before)
    if RANKS == 1:
        return
    with torch.set_grad_enabled(not IS_LAST):
        loss = model(*flat(bags))
    if not IS_LAST:
        with pytest.raises(ks.Error, match=f"rank {RANKS - 1} made this call with no gradient"):
            loss.backward()
    losses = [model(*flat(bags)) for _ in range(2)]
    with pytest.raises(ks.Error, match=f"rank {RANKS - 1} is in the backward pass of another"):
        losses[IS_LAST].backward()
    with pytest.raises(ks.Error, match="Nothing would keep the copies of the table equal"):
        DistributedDataParallel(Model(group=ALONE))
    mixed = nn.ModuleList([model, Model(group=ALONE)])
    with pytest.raises(ks.Error, match="its tables train over different groups"):
        kt.save_checkpoint("mixed", mixed)
    dcp.save(model.state_dict(), checkpoint_id=f"own{RANK}", no_dist=True)
    with pytest.raises(ks.Error, match=r"lacks rows of bags\..\.weight"):
        kt.export_tables(f"own{RANK}", "never")
    model.bags.get_parameter("0.weight").requires_grad_(not IS_LAST)
    with pytest.raises(ks.Error, match=f"rank {RANKS - 1} called .* or froze others"):
        model(*flat(bags))
    dist.broadcast_object_list(first := [pickle.dumps(model.state_dict())], src=RANKS - 1)
    if RANK == 0:
        with pytest.raises(ks.Error, match="it lacks this rank's rows"):
            model.load_state_dict(pickle.loads(first[0]))


def check_a_run_resumes(kind):
    """A wrapper's first step adds up in another order, so both runs go on in new ones."""
    folder, model = f"resumed/{kind.__module__}", Model()
    wrapped, optimizers = DistributedDataParallel(model), optimizers_of(model, kind)
    train(wrapped, optimizers, range(2), rank=RANK)
    kt.save_checkpoint(folder, wrapped, optimizers, {"step": 2, "rank": RANK})
    del wrapped
    train(DistributedDataParallel(model), optimizers, range(2, 4), rank=RANK)

    again = DistributedDataParallel(Model(seed=5))
    fresh = optimizers_of(again.module, kind)
    assert kt.load_checkpoint(folder, again, fresh) == {"step": 2, "rank": 0}
    train(again, fresh, range(2, 4), rank=RANK)
    same(state_of(again, fresh), state_of(model, optimizers))


def check_other_numbers_of_ranks():
    """The state goes from all ranks to fewer, and back."""
    model = Model()
    optimizers = optimizers_of(model, kt.optim.RowwiseAdagrad)
    options = {"find_unused_parameters": True, "process_group": dist.new_group()}
    train(DistributedDataParallel(model, **options), optimizers, range(2), rank=RANK)
    kt.save_checkpoint("all", model, optimizers)
    served_first = [kt.ShardedEmbeddingBags(None, specs(), group=ALONE), model]
    kt.save_checkpoint("beside", nn.ModuleList(served_first))
    tables, sums = tables_of(model.bags), whole(optimizers[0].state_dict()["state"][2]["sum"])
    fewer = dist.new_group(list(range(max(1, RANKS - 1))))
    if RANK == 0 or not IS_LAST:
        small = Model(seed=1, group=fewer)
        own = optimizers_of(small, kt.optim.RowwiseAdagrad)
        kt.load_checkpoint("all", small, own)
        state = own[0].state_dict()["state"][2]
        first, rows = state["sum"].first_row, len(state["sum"].local)
        same((state["step"], state["sum"].local.cpu()), (2, sums[first:][:rows]))
        same(small.bags.get_parameter("2.weight").cpu(), tables["large"][first:][:rows])
        kt.save_checkpoint("fewer", small, own)
    dist.barrier()
    again = Model(seed=2)
    fresh = optimizers_of(again, kt.optim.RowwiseAdagrad)
    kt.load_checkpoint("fewer", again, fresh)
    same(state_of(again, fresh), state_of(model, optimizers))

    if RANK == 0:
        kt.export_tables("beside", "served.safetensors")
    dist.barrier()
    served = kt.ShardedEmbeddingBags("served.safetensors", [*KEYS])
    bags = bags_of(specs(), 5, RANK)
    close(served(*flat(bags[:4], DEVICE)), model.bags(*flat(bags, DEVICE))[:, :-6])


def check_torchs_own_calls():
    """They must not take the shards for replicas."""
    model = Model()
    optimizers = optimizers_of(model)
    train(DistributedDataParallel(model), optimizers, range(2), rank=RANK)
    saved = dict(zip("mo", torch_state.get_state_dict(model, optimizers), strict=True))
    wanted = state_of(model, optimizers)
    dcp.save(saved, checkpoint_id="plain")
    folders = ["plain"]
    if BACKEND == "gloo":  # An asynchronous save needs it.
        pending = dcp.async_save(saved, checkpoint_id="later", process_group=dist.new_group())
        train(model, optimizers, [2], rank=RANK)
        pending.result()
        folders.append("later")
    for folder in folders:
        again = Model(seed=1)
        fresh = optimizers_of(again)
        state = dict(zip("mo", torch_state.get_state_dict(again, fresh), strict=True))
        dcp.load(state, checkpoint_id=folder)
        torch_state.set_state_dict(
            again, fresh, model_state_dict=state["m"], optim_state_dict=state["o"]
        )
        same(state_of(again, fresh), wanted)


def check_failed_saves():
    model = Model()
    kt.save_checkpoint("kept", model)
    full = mock.patch.object(torch, "save", side_effect=OSError(28, "No space left on device"))
    with (
        full if IS_LAST else mock.MagicMock(),
        pytest.raises(ks.Error, match=f"^rank {RANKS - 1}: cannot save kept: .*No space"),
    ):
        kt.save_checkpoint("kept", Model(seed=1))
    dist.barrier()
    assert [path.name for path in Path("kept").iterdir()] == ["kernstamp-1"]
    if RANKS > 1:
        with pytest.raises(ks.Error, match=f"^rank {RANKS - 1}: it does not see"):
            kt.save_checkpoint("elsewhere" if IS_LAST else "kept", model)
    tables = tables_of(model.bags)
    if RANK == 0:
        torch.save(tables, "kept.pt")


def die(*_):
    print("rank passed", flush=True)
    os._exit(0)  # With another status, torchrun would end the rest itself.


def check_a_death():
    """Of two ranks, the first dies while it saves. Of four, one dies before its backward pass."""
    model = Model(seed=1)
    loss, real, calls = model(*flat(bags_of(specs(), 3, RANK))), torch.save, iter(range(5))

    def save_a_few(*given):
        (die if next(calls, None) is None else real)(*given)

    dist.barrier()
    if RANKS == 2:
        with (
            mock.patch.object(torch, "save", save_a_few if RANK == 0 else real),
            pytest.raises(ks.Error, match="a rank has died") as caught,
        ):
            kt.save_checkpoint("kept", model)
        assert len(list(Path("kept").glob("*.partial/*.distcp"))) == 2
    else:
        with pytest.raises(ks.Error, match="a rank has died") as caught:
            (die if RANK == 1 else loss.backward)()
    assert caught.value.code == "unavailable"


if RANKS == 1:
    with mock.patch.object(Exchange, "is_alone", True):
        check_steps("mean", "Adagrad", clip=True)
        check_beside_a_group(kt.optim.AdamW, "bf16", "max")
check_seeds()
check_steps("sum", "SGD", clip=True)
check_steps("mean", "Adagrad", wrap=wrap_the_dense_part)
check_steps("max", "SparseAdam")
check_steps("max", "SGD", max_bytes=1 << 20)
check_steps("mean", "Adagrad", torch.optim, clip=True, max_bytes=1 << 20)
check_steps("sum", "SparseAdam", wrap=wrap_with_hooks, clip=True)
check_beside_a_group(kt.optim.AdamW, "bf16", "sum")
check_beside_a_group(kt.optim.RowwiseAdagrad, "f16", "max")
check_a_dense_gradient()
check_a_nan_wins()
check_an_overflow_skips_the_step_everywhere()
check_traffic()
check_errors()
check_a_run_resumes(kt.optim.AdamW)
check_a_run_resumes(torch.optim.AdamW)
check_other_numbers_of_ranks()
check_torchs_own_calls()
check_failed_saves()
if RANKS > 1:
    check_a_death()
die()  # The group is broken, and cannot be closed in order.
