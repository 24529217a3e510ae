"""Learns which made-up items get clicks, with the tables spread over the ranks.

    torchrun --nproc-per-node 2 learn.py

Run it again, on any number of ranks, and it goes on from its checkpoint.
"""

import kernstamp as ks
import kernstamp.torch as kt
import torch
import torch.distributed as dist
from torch import Tensor

BATCH = 256


class Clicks(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        tables = [
            kt.ShardedTable("users", rows=1_000_000, dim=16, std=0.01),
            kt.ShardedTable("items", rows=1_000, dim=16, std=0.01, mode="mean", lookups=3),
        ]
        self.bags = kt.ShardedEmbeddingBags(None, tables, trainable=True, seed=0)
        self.top = torch.nn.Linear(32, 1)

    def forward(self, indices: Tensor, offsets: Tensor) -> Tensor:
        scores: Tensor = self.top(self.bags(indices, offsets))
        return scores[:, 0]


def next_batch() -> tuple[Tensor, Tensor, Tensor]:
    """A sample has a user and three items, and is a click if most of those are even."""
    users, items = torch.randint(1_000_000, (BATCH,)), torch.randint(1_000, (BATCH, 3))
    offsets = torch.cat([torch.arange(BATCH), BATCH + 3 * torch.arange(BATCH + 1)])
    return torch.cat([users, items.flatten()]), offsets, ((items % 2).sum(1) < 2).float()


dist.init_process_group("gloo")
clicks = Clicks()
model = torch.nn.parallel.DistributedDataParallel(clicks)
optimizers = [
    kt.optim.RowwiseAdagrad(clicks.bags.parameters(), lr=0.1),
    torch.optim.Adam(clicks.top.parameters(), lr=0.01),
]
try:
    done = kt.load_checkpoint("run", model, optimizers)
except ks.Error as error:
    if error.code != "not_found":
        raise
    done = 0

torch.manual_seed(done + dist.get_rank())  # Each rank brings its own batches.
for _ in range(100):
    indices, offsets, labels = next_batch()
    loss = torch.nn.functional.binary_cross_entropy_with_logits(model(indices, offsets), labels)
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    for optimizer in optimizers:
        optimizer.step()

kt.save_checkpoint("run", model, optimizers, extra=done + 100)
if dist.get_rank() == 0:
    print(f"step {done + 100}: loss {loss.item():.3f}")
    kt.export_tables("run", "tables.safetensors", "u8_rowwise")
dist.destroy_process_group()
