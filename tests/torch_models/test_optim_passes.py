"""A step makes one update, whatever calls and backward passes came before it."""

import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_models.training import (  # noqa: E402
    agree,
    draw,
    loss_of,
    three_tables,
)

nn = torch.nn


def called_twice(model, optimizer, ids):
    (loss_of(model(ids())) * loss_of(model(ids()))).backward()


def accumulated(model, optimizer, ids):
    for _ in range(20):
        loss_of(model(ids())).backward()


def one_graph_twice(model, optimizer, ids):
    loss = loss_of(model(ids()))
    loss.backward(retain_graph=True)
    loss.backward()


def two_steps(model, optimizer, ids):
    for _ in range(2):
        loss_of(model(ids())).backward()
        optimizer.step()


def step_before_backward(model, optimizer, ids):
    first, second = loss_of(model(ids())), loss_of(model(ids()))
    first.backward()
    optimizer.step()
    optimizer.zero_grad()
    second.backward()


def one_table_alone(model, optimizer, ids):
    loss_of(model.bags[1](ids())).backward()
    optimizer.step()
    loss_of(model(ids())).backward()


def one_gradient_dropped(model, optimizer, ids):
    loss_of(model(ids())).backward()
    model.bags[0].weight.grad = None
    model.bags[1].weight.grad.zero_()


def one_table_frozen(model, optimizer, ids):
    table = model.bags[1].weight
    table.requires_grad_(not table.requires_grad)
    loss_of(model(ids())).backward()


def buffers_reused(model, optimizer, ids):
    buffer, gradient = ids(), torch.empty_like(model(ids()))
    for _ in range(2):
        # torch's own sparse gradient would view the buffer.
        own = buffer if isinstance(optimizer, kt.optim.RowOptimizer) else buffer.clone()
        model(own).backward(gradient.copy_(torch.randn(gradient.shape)))
        buffer.copy_(ids())
    gradient.fill_(torch.nan)


def result_changed_in_place(model, optimizer, ids):
    model(ids()).mul_(2).relu_().sum(0).square().sum().backward()


def with_inputs(model, optimizer, ids):
    loss_of(model(ids())).backward()
    loss_of(model(ids())).backward(inputs=[model.bags[0].weight])
    loss_of(model(ids())).backward()


def with_a_closure(model, optimizer, ids):
    def closure():
        (loss := loss_of(model(ids()))).backward()
        return loss

    assert optimizer.step(closure).ndim == 0


def checkpointed(model, optimizer, ids):
    for reentrant in (False, True):
        own = ids()
        scale = torch.ones((), device=own.device, requires_grad=True)
        result = checkpoint(lambda x, i: (model(i) * x).tanh(), scale, own, use_reentrant=reentrant)
        loss_of(result).backward()


@pytest.mark.parametrize(
    "passes",
    [
        called_twice,
        accumulated,
        one_graph_twice,
        two_steps,
        step_before_backward,
        one_table_alone,
        one_gradient_dropped,
        one_table_frozen,
        buffers_reused,
        result_changed_in_place,
        with_inputs,
        with_a_closure,
        checkpointed,
    ],
)
def test_a_step_makes_one_update_from_all_that_came_before(device, passes):
    def loop(model, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            passes(model, optimizer, lambda: draw(device))
            optimizer.step()

    agree(three_tables(), device, loop, "SparseAdam", betas=(0.7, 0.9))
