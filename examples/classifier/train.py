"""Trains a fastText-like classifier to name the package that a line of Python's own source is from.

It trains once with torch alone, and once with kernstamp. Then it packs the table and serves it.
"""

import argparse
import copy
import itertools
import random
import re
import sys
import sysconfig
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import kernstamp.torch as kt
import torch
from torch import Tensor, nn

PACKAGES = (
    "asyncio",
    "email",
    "http",
    "importlib",
    "logging",
    "multiprocessing",
    "unittest",
    "xml",
)
QUERIES = (
    "await the future, then cancel the task",
    "decode the charset of a MIME header",
    "append a child node to the document element",
    "assert that the mock was called once",
)
ROWS, DIM, BATCH, RATE = 1 << 18, 64, 128, 0.2


class Batch(NamedTuple):
    ids: Tensor
    offsets: Tensor
    labels: Tensor


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        table = torch.empty(ROWS, DIM).uniform_(-1 / DIM, 1 / DIM)
        self.bag = nn.EmbeddingBag(ROWS, DIM, mode="mean", sparse=True, _weight=table)
        self.head = nn.Linear(DIM, len(PACKAGES))

    def forward(self, batch: Batch) -> Tensor:
        scores: Tensor = self.head(self.bag(batch.ids, batch.offsets))
        return scores


def words_of(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z]+", text.lower()))


def read_lines() -> list[tuple[tuple[str, ...], int]]:
    """Returns distinct lines with their labels, so that none is both trained on and held out."""
    library, labels = Path(sysconfig.get_path("stdlib")), {}
    for label, package in enumerate(PACKAGES):
        for path in sorted((library / package).rglob("*.py")):
            lines = path.read_text("utf-8").splitlines()
            labels.update({words: label for words in map(words_of, lines) if len(words) >= 5})
    return random.Random(0).sample(list(labels.items()), len(labels))


def batch_of(lines: list[tuple[tuple[str, ...], int]]) -> Batch:
    """Each word and each pair of neighbours is hashed to a row."""
    bags = [[*words, *map(" ".join, itertools.pairwise(words))] for words, _ in lines]
    ids = [zlib.crc32(feature.encode()) % ROWS for bag in bags for feature in bag]
    offsets = [0, *itertools.accumulate(map(len, bags[:-1]))]
    return Batch(*map(torch.tensor, (ids, offsets, [label for _, label in lines])))


def train(
    model: Classifier, of_table: torch.optim.Optimizer, batches: list[Batch]
) -> tuple[Tensor, float]:
    """Returns each step's loss, and the seconds that all took."""
    optimizers, losses = (of_table, torch.optim.SGD(model.head.parameters(), lr=RATE)), []
    began = time.perf_counter()
    for batch in batches:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch), batch.labels)
        loss.backward()  # type: ignore[no-untyped-call]
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), time.perf_counter() - began


@torch.no_grad()
def accuracy(model: Classifier, batch: Batch) -> str:
    return f"{(model(batch).argmax(1) == batch.labels).float().mean():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]

    lines = read_lines()
    held_out, starts = batch_of(lines[:2000]), range(2000, len(lines), BATCH)
    epoch = [batch_of(lines[start : start + BATCH]) for start in starts[:steps]]
    batches = list(itertools.islice(itertools.cycle(epoch), steps))
    print(f"{len(lines)} lines of {len(PACKAGES)} packages, {steps} steps of {BATCH}, one thread")

    theirs = Classifier()
    ours = kt.convert(copy.deepcopy(theirs))
    curves = []
    for name, model, kind in (
        ("torch", theirs, torch.optim.Adagrad),
        ("kernstamp", ours, kt.optim.Adagrad),
    ):
        losses, seconds = train(model, kind(model.bag.parameters(), lr=RATE, eps=1e-4), batches)
        curve = " ".join(f"{part.mean():.4f}" for part in losses.chunk(8))
        print(f"{name:9}  loss {curve}  {seconds:.2f} s  held out {accuracy(model, held_out)}")
        curves.append(losses)
    gap = (curves[0] - curves[1]).abs().max()
    print(f"no step's losses differ by more than {gap:.1e}")
    if not gap < 1e-3:
        sys.exit("the curves differ")

    before = ours.bag.weight.nbytes >> 20
    kt.convert(ours, "u4_rowwise")
    after = ours.bag.weight.nbytes >> 20
    print(f"packed from {before} MiB to {after} MiB  held out {accuracy(ours, held_out)}")
    with torch.no_grad():
        answers = ours(batch_of([(words_of(query), 0) for query in QUERIES])).argmax(1)
    for query, label in zip(QUERIES, answers.tolist(), strict=True):
        print(f"{PACKAGES[label]:>10}: {query}")


if __name__ == "__main__":
    main()
