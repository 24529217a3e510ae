"""Two ranks saved checkpoint_1/ from this model, after two steps. Both had the same batch."""

import kernstamp.torch as kt
import torch


def make():
    tables = [
        kt.ShardedTable("users", rows=40, dim=4, mode="mean", padding_idx=0),
        kt.ShardedTable("items", rows=5, dim=2, mode="max", format="bf16"),
        kt.ShardedTable("users"),
    ]
    torch.manual_seed(0)
    bags, top = (
        kt.ShardedEmbeddingBags(None, tables, trainable=True, seed=9),
        torch.nn.Linear(10, 1),
    )
    users, items = bags.parameters()
    return torch.nn.ModuleDict({"bags": bags, "top": top}), [
        kt.optim.AdamW([users], lr=0.1),
        kt.optim.RowwiseAdagrad([items], lr=0.1),
        torch.optim.Adam(top.parameters(), lr=0.1),
    ]


def step(model, optimizers):
    for optimizer in optimizers:
        optimizer.zero_grad()
    pooled = model["bags"](torch.tensor([0, 3, 39, 1, 4, 3, 25]), torch.tensor([0, 3, 5, 7]))
    model["top"](pooled).sin().sum().backward()
    for optimizer in optimizers:
        optimizer.step()
