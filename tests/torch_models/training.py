"""Small models that train with kernstamp's optimisers, beside twins that use torch alone."""

import copy

import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402

nn = torch.nn
ROWS, DIM, SAMPLES = 40, 5, 6


def close(found, wanted, **tolerances):
    torch.testing.assert_close(found, wanted, **{"rtol": 1e-4, "atol": 1e-5, **tolerances})


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def draw(device, *shape):
    """Some rows repeat, and the last ten never come."""
    return torch.randint(ROWS - 10, shape or (SAMPLES, 3)).to(device)


def batches(device, count=3):
    return [draw(device) for _ in range(count)]


def loss_of(result):
    """Its gradient differs for each element, and depends on the table."""
    result = result.float()
    places = torch.arange(result.numel(), device=result.device).view(result.shape)
    return (result + places).sin().sum()


class Tables(nn.Module):
    """It pools the same ids in each bag, in one call once it is grouped."""

    def __init__(self, *bags):
        super().__init__()
        self.bags = nn.ModuleList(bags)

    def forward(self, ids):
        if not isinstance(self.bags, kt.EmbeddingBagGroup):
            return torch.cat([bag(ids) for bag in self.bags], 1)
        flat = ids.flatten().repeat(len(self.bags))
        return self.bags(flat, torch.arange(0, len(flat) + 1, ids.shape[1], device=ids.device))


def bag(dim=DIM, **options):
    return nn.EmbeddingBag(ROWS, dim, **{"mode": "sum", "sparse": True, **options})


def three_tables(**options):
    return Tables(bag(**options), bag(3, mode="mean", **options), bag(8, padding_idx=2, **options))


def twins(model, device):
    """Returns a converted copy, with its Tables grouped, and the model."""
    ours = copy.deepcopy(model.to(device))
    for each in list(ours.modules()):
        if isinstance(each, Tables):
            each.bags = kt.EmbeddingBagGroup(each.bags)
    return kt.convert(ours), model


def optimizers(ours, theirs, name="Adagrad", **settings):
    """The large eps keeps the size of a gradient in Adagrad's first step."""
    settings = {"lr": 0.1, **({} if name == "SGD" else {"eps": 0.5}), **settings}
    kinds = ((kt.optim, ours), (torch.optim, theirs))
    return [getattr(kind, name)(model.parameters(), **settings) for kind, model in kinds]


def train(model, optimizer, batches):
    for ids in batches:
        optimizer.zero_grad()
        loss_of(model(ids)).backward()
        optimizer.step()


def agree(model, device, loop, name="Adagrad", **settings):
    """Runs `loop(model, optimizer)` on twins, from one seed. Returns ours, and its optimiser."""
    models, results = twins(model, device), []
    before = copy.deepcopy(model.state_dict())
    both = optimizers(*models, name, **settings)
    for each, optimizer in zip(models, both, strict=True):
        torch.manual_seed(1)
        results.append((loop(each, optimizer) or [], each.state_dict()))
    close(*results)
    assert not all(map(torch.equal, before.values(), model.state_dict().values()))
    return models[0], both[0]


def snapshot(model, optimizer):
    return copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))
