"""kt.optim trains models that are compiled or exported."""

import copy

import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from torch_models.training import (  # noqa: E402
    agree,
    bag,
    batches,
    close,
    loss_of,
    optimizers,
    three_tables,
    train,
    twins,
)

nn = torch.nn


def test_a_compiled_model_records_outside_its_graph(device):
    def loop(model, optimizer):
        if isinstance(optimizer, kt.optim.RowOptimizer):
            torch._dynamo.reset()
            model = torch.compile(model, backend="aot_eager")
            optimizer.step = torch.compile(optimizer.step, backend="eager")
        train(model, optimizer, batches(device))

    ours, _ = agree(nn.Sequential(three_tables(), nn.Tanh()), device, loop)
    assert {type(each.grad).__name__ for each in ours.parameters()} == {"RecordedGradient"}


@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
@pytest.mark.parametrize("part", ["all", "backward", "update"])
def test_any_part_of_a_step_may_be_compiled(device, part):
    def loop(model, optimizer):
        torch._dynamo.reset()

        def compiled(name):
            is_chosen = name == part and isinstance(optimizer, kt.optim.RowOptimizer)
            return torch.compile(backend="aot_eager", disable=not is_chosen)

        @compiled("backward")
        def backward(loss):
            loss.backward()

        @compiled("update")
        def update():
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()

        @compiled("all")
        def step(ids):
            optimizer.zero_grad()
            backward(loss_of(model(ids)))
            update()

        for ids in batches(device):
            step(ids)

    agree(three_tables(sparse=False), device, loop)


def test_a_model_that_was_compiled_before_its_optimiser_was_made(device):
    (ours, theirs), ids = twins(bag(sparse=False), device), batches(device)
    torch._dynamo.reset()
    strangers = [kt.optim.SGD([nn.Parameter(torch.ones(1))]) for _ in range(2)]
    graphs = []

    def backend(graph, _):
        strangers.pop()  # Other tables' optimisers come and go, and must change nothing.
        graphs.append(graph)
        return graph

    compiled = torch.compile(ours, backend=backend)
    for _ in range(2):
        loss_of(compiled(ids[0])).backward()
        strangers.append(kt.optim.SGD([nn.Parameter(torch.ones(1))]))
    assert len(graphs) == 1
    for model, optimizer in zip((compiled, theirs), optimizers(ours, theirs), strict=True):
        train(model, optimizer, ids)
    close(ours.weight, theirs.weight)
    assert type(ours.weight.grad).__name__ == "RecordedGradient"


class Interrupted(nn.Module):
    """After a break, torch compiles the rest of the loop, and reaches tables by its iterator."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(bag(sparse=False) for _ in range(3))

    def forward(self, ids):
        torch._dynamo.graph_break()
        return self.pool(iter(tuple(self.tables)), ids)

    def pool(self, tables, ids):
        torch._dynamo.graph_break()
        return torch.cat([table(ids) for table in tables], 1)


@pytest.mark.parametrize("recorded", [(), (1,), (0, 1, 2)])
def test_a_compiled_loop_records_for_just_the_optimisers_tables(device, recorded):
    (ours, theirs), ids = twins(Interrupted(), device), batches(device)[0]
    twin = copy.deepcopy(ours)
    tables = [ours.tables[number].weight for number in recorded]
    optimizer = kt.optim.SGD([nn.Parameter(torch.ones(1, device=device)), *tables])
    torch._dynamo.reset()
    loss_of(theirs(ids)).backward()
    for model, expected in ((twin, ()), (ours, recorded)):  # The second could use the first's code.
        loss_of(torch.compile(model, backend="aot_eager")(ids)).backward()
        for number, (own, other) in enumerate(zip(model.tables, theirs.tables, strict=True)):
            assert (type(own.weight.grad).__name__ == "RecordedGradient") == (number in expected)
            close(own.weight.grad.to_dense(), other.weight.grad)
    del optimizer


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_is_exported_while_it_trains(device, strict):
    def loop(model, optimizer):
        train(model, optimizer, ids := batches(device))
        return [torch.export.export(model, (ids[0],), strict=strict).module()(ids[1])]

    agree(bag(sparse=False), device, loop)
