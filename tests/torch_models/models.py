"""Models that users have, written with torch alone."""

import copy

import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402

nn = torch.nn


class Dlrm(nn.Module):
    """Has the structure of Meta's reference: a bag a feature, and their dot products."""

    ROWS = (50, 3, 700, 20)

    def __init__(self, dim=16):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(5, dim), nn.ReLU())
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, dim, mode="sum") for rows in self.ROWS)
        self.top = nn.Linear(dim + (len(self.ROWS) + 1) ** 2, 1)

    def forward(self, dense, indices, offsets):
        first = self.bottom(dense)
        pooled = [table(indices[n], offsets[n]) for n, table in enumerate(self.tables)]
        vectors = torch.stack([first, *pooled], 1)
        return self.top(torch.cat([first, (vectors @ vectors.mT).flatten(1)], 1))

    @classmethod
    def inputs(cls, batch, device="cpu"):
        """Each table's first bag has three entries, and some others are empty."""
        lengths = torch.randint(4, (len(cls.ROWS), batch), device=device)
        lengths[:, 0] = 3
        counts = zip(cls.ROWS, lengths.sum(1).tolist(), strict=True)
        indices = [torch.randint(rows, (count,), device=device) for rows, count in counts]
        return torch.randn(batch, 5, device=device), indices, lengths.cumsum(1) - lengths


def both(model, device="cpu", *format, **options):
    """Returns a converted copy, and the model."""
    model = model.to(device)
    return kt.convert(copy.deepcopy(model), *format, **options), model


def round_like(table, format):
    """Gives torch's module the values that packing leaves."""
    import kernstamp as ks

    with torch.no_grad():
        table.weight.copy_(ks.dequantize(ks.quantize(table.weight, format), format))
