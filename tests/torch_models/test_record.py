"""A table's `.grad` is a record, and every tool sees the dense gradient that it stands for."""

import copy
import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kinds import need_gpu

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from torch_models.training import (  # noqa: E402
    DIM,
    ROWS,
    agree,
    bag,
    close,
    draw,
    loss_of,
    same,
    three_tables,
    train,
    twins,
)

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def is_record(gradient):
    return type(gradient).__name__ == "RecordedGradient"


def between_backward_and_step(device, action, model=None):
    """The twin has dense gradients. `action(model)` must return the same for both."""

    def loop(own, optimizer):
        results = []
        for passes in (1, 2):
            optimizer.zero_grad()
            for _ in range(passes):
                loss_of(own(draw(device))).backward()
            results.append(action(own))
            optimizer.step()
        return results

    return agree(model or three_tables(sparse=False), device, loop)[0]


CLIPS = {
    "norm": lambda own, **how: nn.utils.clip_grad_norm_(own, 0.5, **how),
    "1-norm": lambda own, **how: nn.utils.clip_grad_norm_(own, 2, 1, **how),
    "largest": lambda own, **how: nn.utils.clip_grad_norm_(own, 0.5, "inf", **how),
    "loose": lambda own, **how: nn.utils.clip_grad_norm_(own, 1e6, error_if_nonfinite=True, **how),
    "one table": lambda own, **how: nn.utils.clip_grad_norm_(own[1], 0.5, **how),
    "value": lambda own, **how: nn.utils.clip_grad_value_(own, 0.3, **how),
}


@pytest.mark.parametrize("foreach", [None, True, False])
@pytest.mark.parametrize("clip", CLIPS.values(), ids=CLIPS)
def test_clipping_is_torchs(device, clip, foreach):
    tables = three_tables(sparse=False)
    tables.bags.append(tables.bags[0])
    model = nn.Sequential(tables, nn.Linear(21, 2))
    between_backward_and_step(device, lambda own: clip([*own.parameters()], foreach=foreach), model)


def test_a_record_that_is_not_finite_is_noticed(device):
    model = twins(bag(), device)[0]
    optimizer = kt.optim.SGD(model.parameters())
    (model(draw(device)).sum() * torch.nan).backward()
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1, error_if_nonfinite=True)


def peak_bytes(device, work):
    """This is the most that torch's allocator holds, beyond what it held before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


def test_no_usual_tool_makes_a_tensor_of_the_tables_size(device):
    model = kt.EmbeddingBag(1 << 18, 8, device=device)
    optimizer, scaler = kt.optim.Adagrad(model.parameters()), torch.amp.GradScaler(device)
    train(model, optimizer, [draw(device)])

    def work():
        for foreach in (None, True, False):
            optimizer.zero_grad(set_to_none=bool(foreach))
            model.zero_grad(set_to_none=False)
            for _ in range(10):
                scaler.scale(loss_of(model(draw(device)))).backward()
            scaler.unscale_(optimizer)
            for name in ("norm", "largest", "value"):
                CLIPS[name]([model.weight], foreach=foreach)
            model.weight.grad /= 2
            model.weight.grad.data.mul_(2).norm().item()
            repr(model.to(device).weight.grad)
            scaler.step(optimizer)
            scaler.update()

    assert peak_bytes(device, work) < model.weight.nbytes / 32
    assert peak_bytes(device, model.weight.grad.to_dense) >= model.weight.nbytes


def test_a_long_accumulation_holds_each_row_once(device):
    model = kt.EmbeddingBag(ROWS, 64, device=device)
    optimizer, ids = kt.optim.SGD(model.parameters()), draw(device, 256, 2)

    def passes(count):
        optimizer.zero_grad()
        return peak_bytes(device, lambda: [model(ids).sum().backward() for _ in range(count)])

    assert passes(60) < 1.5 * passes(12)


def saved_and_loaded(gradient):
    torch.save(gradient, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


READS = {
    "arithmetic": lambda g: (g + 1, 2 * g, -g, g @ g.T, g.abs().max(), g.sum(0), g.mean()),
    "norms": lambda g: [g.norm(), g.norm(dim=1), *(g.norm(p) for p in (0, 0.5, -1, -torch.inf))],
    "kept axes": lambda g: torch.linalg.vector_norm(g, keepdim=True, dtype=torch.float64),
    "tests": lambda g: (g.isfinite().all(), torch.equal(g, g), g.count_nonzero(), bool(g.any())),
    "indexing": lambda g: (g[3].clone(), g[[1, 2]], g[5, 1].item(), g.T.contiguous()),
    "copies": lambda g: (g.clone(), g.double(), copy.deepcopy(g), torch.empty_like(g).copy_(g)),
    "joined": lambda g: (torch.cat([g, g]), nn.utils.parameters_to_vector([g, g])),
    "sparse": lambda g: (g.to_sparse(1).to_dense(), g.to_sparse().to_dense(), g.to_dense().clone()),
    "files": lambda g: (pickle.loads(pickle.dumps(g)), saved_and_loaded(g)),
    "lists": lambda g: g.tolist(),
    "numpy": lambda g: (g.cpu().numpy().copy(), np.asarray(g.detach().cpu()).copy()),
    "dlpack": lambda g: torch.from_dlpack(g).clone(),
    "foreach": lambda g: (torch._foreach_norm([g, g], 1), torch._foreach_mul([g], 2)),
}
WRITES = {
    "scaled": lambda g: g.mul_(3).div_(g.new_tensor(2)).detach().mul_(-1),
    "data": lambda g: g.data.div_(4),
    "by column": lambda g: g.mul_(torch.arange(g.shape[1], device=g.device)),
    "by itself": lambda g: g.mul_(g).add_(g, alpha=2),
    "floor": lambda g: g.div_(0.37, rounding_mode="floor"),
    "shifted": lambda g: g.add_(1).sub_(torch.ones_like(g), alpha=0.5),
    "sparse": lambda g: g.add_(torch.ones_like(g).triu().to_sparse(1), alpha=2),
    "clamped": lambda g: g.clamp_(max=0.2).nan_to_num_().mul_(2).clamp_(min=-0.5),
    "clamped from zero": lambda g: g.clamp_(0.1, 0.2),
    "rows": lambda g: (g[:10].zero_(), g.__setitem__(ROWS - 1, 1), g.view(-1)[60:70].neg_()),
    "masked": lambda g: g.masked_fill_(g > 0, 0),
    "copied": lambda g: g.copy_(torch.ones_like(g)),
    "out": lambda g: torch.mul(g, 3, out=g),
    "new data": lambda g: setattr(g, "data", g.data * 2),
    "zeroed": lambda g: g.zero_().add_(1),
    "foreach": lambda g: (torch._foreach_div_([g], [2]), torch._foreach_add_([g], 1)),
    "dlpack": lambda g: torch.from_dlpack(g).mul_(2),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_what_reads_it_sees_the_dense_gradient(device, read):
    ours = between_backward_and_step(device, lambda model: read(model.bags[1].weight.grad))
    assert is_record(ours.bags[1].weight.grad)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_what_writes_it_changes_the_update_of_that_table_alone(device, write):
    def action(model):
        write(model.bags[1].weight.grad)
        seen = [each.grad.clone() for each in model.parameters()]
        loss_of(model(draw(device))).backward()
        return seen

    between_backward_and_step(device, action)


def test_it_may_be_replaced_or_given_to_another_table(device):
    def action(model):
        first, second, third = model.parameters()
        second.grad = first.grad
        third.grad = third.grad / 2

    model = three_tables(sparse=False)
    model.bags[1] = bag(sparse=False)
    between_backward_and_step(device, action, model)


@pytest.mark.parametrize("hold", [lambda g: g, torch.Tensor.detach, lambda g: g.view(-1)])
def test_one_that_is_held_keeps_its_values_in_later_steps(device, hold):
    model = twins(bag(), device)[0]
    optimizer = kt.optim.SGD(model.parameters())
    train(model, optimizer, [draw(device)])
    held = hold(model.weight.grad)
    values = held.clone()
    train(model, optimizer, [draw(device), draw(device)])
    same(held.clone(), values)


def test_a_view_of_it_follows_it_through_zero_grad(device):
    def loop(model, optimizer):
        loss_of(model(draw(device))).backward()
        flat = model.weight.grad.view(-1)
        optimizer.zero_grad(set_to_none=False)
        loss_of(model(draw(device))).backward()
        flat.mul_(3)
        optimizer.step()

    agree(bag(sparse=False), device, loop)


def test_its_rows_are_those_of_a_sparse_bag(device):
    (ours, theirs), ids = twins(bag(padding_idx=3), device), draw(device)
    optimizer = kt.optim.SGD(ours.parameters())
    for model in (ours, theirs):
        loss_of(model(ids)).backward()
    close(ours.weight.grad.coalesce(), theirs.weight.grad.coalesce())
    assert repr(ours.weight.grad).startswith("RecordedGradient(tensor(indices=")
    optimizer.zero_grad(set_to_none=False)
    assert (ours.weight.grad.to_sparse()._nnz(), ours.weight.grad.norm()) == (0, 0)


@pytest.mark.parametrize("sparse", [False, True])
def test_hooks_get_ordinary_gradients_and_may_change_them(device, sparse):
    def loop(model, optimizer):
        first, second, _ = model.parameters()
        seen = []
        handles = [
            first.register_hook(
                lambda g: seen.append((g.is_sparse, g.to_dense().clone())) or 2 * g
            ),
            second.register_post_accumulate_grad_hook(lambda own: seen.append(is_record(own.grad))),
        ]
        train(model, optimizer, [draw(device)])
        for handle in handles:
            handle.remove()
        train(model, optimizer, [draw(device)])
        return sorted(seen, key=lambda each: isinstance(each, bool))

    ours, _ = agree(three_tables(sparse=sparse), device, loop)
    assert all(is_record(each.grad) for each in ours.parameters())


def test_an_optimiser_may_step_in_a_hook(device):
    def loop(model, optimizer):
        model.weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
        for _ in range(2):
            loss_of(model(draw(device))).backward()
            optimizer.zero_grad()

    agree(bag(), device, loop)


@pytest.mark.parametrize("sparse", [False, True])
def test_autograd_grad_gets_ordinary_gradients_and_records_nothing(device, sparse):
    (ours, theirs), ids = twins(three_tables(sparse=sparse), device), draw(device)
    optimizer = kt.optim.SGD(ours.parameters())
    found, wanted = (
        torch.autograd.grad(loss_of(model(ids)), [*model.parameters()][:2])
        for model in (ours, theirs)
    )
    assert [(type(each), each.is_sparse) for each in found] == [(torch.Tensor, sparse)] * 2
    close([each.to_dense() for each in found], [each.to_dense() for each in wanted])
    assert [each.grad for each in optimizer.param_groups[0]["params"]] == [None] * 3


def test_a_penalty_on_an_embeddings_gradient(device):
    def loop(model, optimizer):
        loss = loss_of(model(draw(device)))
        (gradient,) = torch.autograd.grad(loss, model.weight, create_graph=True)
        (loss + gradient.square().sum()).backward()
        optimizer.step()

    agree(nn.Embedding(ROWS, DIM), device, loop)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("SGD", {"momentum": 0.9}), ("Adam", {"foreach": True}), ("AdamW", {"fused": True})],
)
def test_torchs_own_optimisers_read_it(device, name, settings):
    def loop(model, _):
        own = getattr(torch.optim, name)(model.parameters(), lr=0.1, **settings)
        train(model, own, [draw(device), draw(device)])

    assert is_record(agree(bag(sparse=False), device, loop)[0].weight.grad)


def test_a_table_gets_ordinary_gradients_once_its_optimisers_are_gone(device):
    model = twins(bag(), device)[0]
    held = [kt.optim.SGD(model.parameters()), kt.optim.Adagrad(model.parameters())]
    found = []
    for _ in range(3):
        model.zero_grad()
        model(draw(device)).sum().backward()
        found.append(is_record(model.weight.grad))
        del held[:1]
    assert (found, model.weight.grad.is_sparse) == ([True, True, False], True)


MOVES = {
    "nowhere": lambda model, device: model.to(device),
    "double and back": lambda model, device: model.double().float(),
    "host and back": lambda model, device: model.cpu().to(device),
    "shared": lambda model, device: model.share_memory(),
    "copied": lambda model, device: (copy.deepcopy(model), pickle.dumps(model)),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_model_may_move_while_it_has_a_record(device, move):
    between_backward_and_step(device, lambda model: move(model, device) and None)


def test_a_table_may_get_another_dtype_or_size_between_steps(device):
    model = twins(three_tables(), device)[0]
    optimizer, table = kt.optim.SGD(model.parameters(), lr=1), model.bags[0].weight
    for rows, dtype in ((ROWS, torch.float32), (ROWS, torch.bfloat16), (ROWS + 1, torch.bfloat16)):
        optimizer.zero_grad()
        table.data = torch.zeros(rows, DIM, dtype=dtype, device=device)
        model(torch.tensor([[0, 0, 1]], device=device)).sum().backward()
        optimizer.step()
        assert (table.grad.shape, table.grad.dtype) == (table.shape, dtype)
        assert table[:3, 0].tolist() == [-2, -1, 0]


@pytest.mark.parametrize("side", ["neither", "forward", "backward"])
@pytest.mark.parametrize("reentrant", [None, True, False])
def test_a_group_records_on_any_stream_beside_another_call_of_its_table(side, reentrant):
    need_gpu()
    bags = [torch.nn.EmbeddingBag(9, 4, mode="sum", device="cuda") for _ in range(3)]
    group = kt.convert(kt.EmbeddingBagGroup(bags))
    before = [bag.weight.detach().clone() for bag in bags]
    optimizer = kt.optim.SGD(group.parameters(), lr=1)
    ids, offsets = torch.tensor([1, 2, 3], device="cuda"), torch.arange(4, device="cuda")
    weights = torch.full((3,), 2.0, device="cuda", requires_grad=True)
    streams = {name: torch.cuda.default_stream() for name in ("forward", "backward")}
    streams[side] = torch.cuda.Stream()
    torch.cuda.synchronize()

    def loss_of(given):
        pooled = group(ids, offsets, given) * 3
        if pooled.requires_grad:  # A stream that did not wait for this would read too soon.
            pooled.register_hook(lambda _: torch.cuda._sleep(5_000_000))
        return pooled.sum() + bags[0](ids[:1, None]).sum()

    with torch.cuda.stream(streams["forward"]):
        if reentrant is None:
            loss = loss_of(weights)
        else:
            loss = torch.utils.checkpoint.checkpoint(loss_of, weights, use_reentrant=reentrant)
    torch.cuda.synchronize()
    with torch.cuda.stream(streams["backward"]):
        loss.backward()
        optimizer.step()
    torch.cuda.synchronize()
    rows = [table[number + 1] for number, table in enumerate(before)]
    torch.testing.assert_close(weights.grad, 3 * torch.stack(rows).sum(1))
    for row, step in zip(rows, (7, 6, 6), strict=True):
        row -= step
    torch.testing.assert_close([bag.weight.detach() for bag in bags], before)


def test_an_embedding_has_batched_gradients(device):
    embedding = kt.Embedding(5, 2, device=device)
    rows = embedding(torch.tensor([3], device=device))
    each = torch.eye(2, device=device)[:, None]
    (found,) = torch.autograd.grad(rows, embedding.weight, each, is_grads_batched=True)
    assert (found[:, 3].tolist(), found.sum().item()) == ([[1, 0], [0, 1]], 2)


def test_a_sparse_bag_has_a_second_derivative(device):
    found = []
    for model in twins(bag(), device):
        torch.manual_seed(1)
        weights = torch.rand(6, 3, device=device, requires_grad=True)
        loss = loss_of(model(draw(device), per_sample_weights=weights))
        (gradient,) = torch.autograd.grad(loss, model.weight, create_graph=True)
        assert gradient.requires_grad
        found.append(gradient.to_dense())
    close(*found)


def test_threads_may_run_backward_passes_of_one_table(device):
    model = kt.EmbeddingBag(ROWS, DIM, mode="sum", device=device)
    optimizer, ids = kt.optim.SGD(model.parameters()), draw(device, 64, 8)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model(ids).sum().backward(), range(400)))
    (table,) = optimizer.param_groups[0]["params"]
    close(table.grad[:, 0], 400.0 * torch.bincount(ids.flatten(), minlength=ROWS))


def test_it_shares_no_memory_with_the_gradient_of_a_parameter_that_is_added(device):
    """Autograd hands one tensor to both sides of a sum, and a clip scales each in place."""
    model = kt.EmbeddingBag(ROWS, 256, mode="sum", device=device)
    added = nn.Parameter(torch.zeros(1024, 256, device=device))
    optimizer = kt.optim.SGD(model.parameters())
    ids = torch.zeros(1024, 1, dtype=torch.int64, device=device)
    ((model(ids) + added) * 2).sum().backward()
    added.grad.mul_(3)
    (table,) = optimizer.param_groups[0]["params"]
    assert table.grad[0].tolist() == [2048] * 256


def test_a_hook_that_holds_the_optimiser_leaks_nothing():
    model = kt.EmbeddingBag(ROWS, DIM)
    optimizer = kt.optim.SGD(model.parameters())
    model.weight.register_hook(lambda _, held=optimizer: None)
    model(draw("cpu")).sum().backward()
    table = weakref.ref(model.weight)
    del model, optimizer
    gc.collect()
    assert table() is None


def test_a_captured_backward_pass_feeds_each_step():
    need_gpu()
    ours, theirs = twins(bag(sparse=False), "cuda")
    optimizer, ids = kt.optim.SGD(ours.parameters(), lr=0.1), draw("cuda")
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        loss_of(ours(ids)).backward()
    torch.cuda.synchronize()
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss_of(ours(ids)).backward()
    batches = [draw("cuda") for _ in range(3)]
    for batch in batches:
        ids.copy_(batch)
        graph.replay()
        optimizer.step()
    train(theirs, torch.optim.SGD(theirs.parameters(), lr=0.1), batches)
    close(ours.weight, theirs.weight)
