"""One of two replicas, which test_optim.py starts. They meet through a file in their folder."""

import copy
import datetime
import itertools
import sys

import kernstamp.torch as kt
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

RANK = int(sys.argv[1])


class Model(nn.Module):
    def __init__(self, sparse, checkpointed=False):
        super().__init__()
        self.words = nn.Embedding(30, 4, sparse=sparse)
        self.bags = nn.ModuleList(nn.EmbeddingBag(30, 4, sparse=sparse) for _ in range(2))
        self.head = nn.Linear(12, 1)
        self.checkpointed = checkpointed

    def pool(self, words, ids):
        if isinstance(self.bags, kt.EmbeddingBagGroup):
            pooled = [self.bags(ids.flatten().repeat(2), torch.arange(0, 2 * ids.numel() + 1, 3))]
        else:
            pooled = [bag(ids) for bag in self.bags]
        return torch.cat([words, *pooled], 1)

    def forward(self, ids):
        words = self.words(ids[:, 0])
        if self.checkpointed:  # The bags then run again, outside the wrapper's forward.
            pooled = checkpoint(self.pool, words, ids, use_reentrant=True)
        else:
            pooled = self.pool(words, ids)
        return self.head(pooled).float().sin().sum()


def wrapped(model, optimizer, steps, **options):
    replica = nn.parallel.DistributedDataParallel(model, **options)
    for first, second in steps:
        optimizer.zero_grad()
        with replica.no_sync():
            replica(first).backward()
        replica(second).backward()
        optimizer.step()


def with_views(*arguments):
    wrapped(*arguments, gradient_as_bucket_view=True, find_unused_parameters=True)


def by_hand(model, optimizer, steps):
    for number, parts in enumerate(steps):
        optimizer.zero_grad()
        sum(map(model, parts)).backward()
        for each in model.parameters():
            dist.all_reduce(each.grad.data if number % 2 else each.grad, async_op=True).wait()
            each.grad /= 2
        optimizer.step()


def check(loop, sparse, dtype, checkpointed=False):
    torch.manual_seed(0)
    alone, ids = Model(sparse, checkpointed), torch.randint(30, (2, 3, 2, 4, 3))
    model = copy.deepcopy(alone).to(dtype)
    model.bags = kt.EmbeddingBagGroup(model.bags)
    loop(kt.convert(model), kt.optim.Adagrad(model.parameters(), lr=0.1, eps=0.5), ids[RANK])

    optimizer = torch.optim.Adagrad(alone.parameters(), lr=0.1, eps=0.5)
    for step in ids.transpose(0, 1):
        optimizer.zero_grad()
        (alone(step.reshape(-1, 3)) / 2).backward()
        optimizer.step()
    own, wanted = (nn.utils.parameters_to_vector(m.parameters()).detach() for m in (model, alone))
    dist.all_gather(replicas := [torch.empty_like(own), torch.empty_like(own)], own)
    assert torch.equal(*replicas), (loop, sparse, dtype)
    slack = 1e-5 if dtype is torch.float32 else 0.04
    torch.testing.assert_close(own.float(), wanted, rtol=slack, atol=slack)


patience = datetime.timedelta(seconds=120)
store = dist.FileStore("meeting", 2)
dist.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=patience)
for case in itertools.product(
    (wrapped, with_views, by_hand), (False, True), (torch.float32, torch.bfloat16)
):
    check(*case)
check(wrapped, False, torch.float32, checkpointed=True)
dist.destroy_process_group()
print("rank passed")
