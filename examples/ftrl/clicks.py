"""Fits a sparse logistic regression with FTRL. First run `kernstamp pack kernels.toml` here."""

import kernstamp as ks
import kernstamp.torch as kt
import torch

FEATURES, USEFUL = 1000, 100

ks.load_pack("kernels.so")
torch.manual_seed(0)
truth = torch.cat([3 * torch.randn(USEFUL).sign(), torch.zeros(FEATURES - USEFUL)])
model = kt.EmbeddingBag(FEATURES, 1, mode="sum", _weight=torch.zeros(FEATURES, 1))
optimizer = kt.optim.RowOptimizer(model.parameters(), "ftrl", lr=0.5, l1=20)

for _ in range(200):
    ids = torch.randint(FEATURES, (128, 10))
    clicks = torch.bernoulli(truth[ids].sum(1, keepdim=True).sigmoid())
    optimizer.zero_grad()
    loss = torch.nn.functional.binary_cross_entropy_with_logits(model(ids), clicks, reduction="sum")
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()

# The L1 penalty holds most of the useless features at exactly zero.
kept = model.weight[:, 0] != 0
print(f"kept {kept[:USEFUL].sum()} of {USEFUL} useful features, and {kept[USEFUL:].sum()} others")
