"""Sharded tables that train, beside a twin that one process trains on the joined batch."""

import kernstamp.torch as kt
import torch
from kernstamp.torch import ShardedTable
from torch import nn

# "large" is split over all ranks, and is read by two features.
SHAPES = {"large": (300, 6), "tiny": (3, 5), "none": (0, 4), "small": (11, 2)}


def specs(mode="sum", format="f32", **options):
    def new(name, **own):
        rows, dim = SHAPES[name]
        return ShardedTable(name, rows=rows, dim=dim, format=format, **own, **options)

    return [
        new("tiny", mode=mode, padding_idx=0),
        new("small", mode=mode),
        new("large", mode=mode, padding_idx=-1),
        new("none"),
        ShardedTable("large", mode="mean"),
    ]


class Model(nn.Module):
    def __init__(self, tables=None, path=None, **options):
        super().__init__()
        self.bags = kt.ShardedEmbeddingBags(path, tables or specs(), trainable=True, **options)
        torch.manual_seed(0)
        self.top = nn.Linear(sum(self.bags.dims), 3, device=self.bags._exchange.device)

    def forward(self, *batch):
        return self.top(self.bags(*batch)).sin().sum()


def optimizers_of(model, kind=kt.optim.AdamW):
    return [kind(model.bags.parameters(), lr=0.1), torch.optim.Adam(model.top.parameters(), lr=0.1)]


def bags_of(tables, samples, seed):
    """Gives a list of bags for each feature. Few rows recur, among them the first and the last."""
    generator = torch.Generator().manual_seed(seed)

    def bag(rows):
        length = int(torch.randint(6 if rows else 1, (), generator=generator))
        return torch.randint(12, (length,), generator=generator) * (rows - 1) // 11

    return [[bag(SHAPES[table.name][0]) for _ in range(samples)] for table in tables]


def flat(bags, device="cpu"):
    listed = [torch.zeros(0, dtype=torch.int64), *(bag for own in bags for bag in own)]
    offsets = torch.tensor([len(bag) for bag in listed]).cumsum(0)
    return torch.cat(listed).to(device), offsets.to(device)


def joined(batches):
    return [[bag for own in features for bag in own] for features in zip(*batches, strict=True)]


def pool_by_hand(tables, rows, bags, weights):
    """The rows are a dict of torch's own parameters, which get sparse gradients."""
    columns, taken = [], 0
    for table, own in zip(tables, bags, strict=True):
        matrix = rows[table.name]
        pooled = [matrix.new_zeros(0, matrix.shape[1])]
        for bag in own:
            scales = torch.ones(len(bag)) if weights is None else weights[taken:][: len(bag)]
            taken += len(bag)
            kept = bag != (-1 if table.padding_idx is None else table.padding_idx % len(matrix))
            values = nn.functional.embedding(bag[kept], matrix, sparse=True) * scales[kept, None]
            if not len(values):
                pooled.append(values.sum(0, keepdim=True))
            elif table.mode == "max":  # argmax gives the first of a tie.
                pooled.append(values.gather(0, values.argmax(0, keepdim=True)))
            else:
                pooled.append(values.sum(0, True) / (len(values) if table.mode == "mean" else 1))
        columns.append(torch.cat(pooled))
    return torch.cat(columns, 1)


def train(model, optimizers, steps, samples=4, rank=0):
    device = next(model.parameters()).device
    for step in steps:
        for optimizer in optimizers:
            optimizer.zero_grad()
        model(*flat(bags_of(specs(), samples, 100 * step + rank), device)).backward()
        for optimizer in optimizers:
            optimizer.step()


def state_of(model, optimizers):
    """Copies every tensor that this rank holds."""
    states = [[dict(own.state[p]) for p in own.param_groups[0]["params"]] for own in optimizers]
    tensors = torch.utils._pytree.tree_leaves([[*model.parameters()], states])
    return [torch.as_tensor(each).detach().cpu().clone() for each in tensors]
