"""Runs collectives of torch.distributed, and raises errors on every rank together."""

import contextlib
import copy
import json
from collections.abc import Iterator, Sequence
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import Error
from ._pages import scratch

_MAX_MESSAGE = 2000
MAX_TAG = 1 << 24  # A tag travels as float32.


class Exchange:
    """Every rank of the group must make the same calls, in the same order."""

    _tags = 0

    def __init__(self, group: "dist.ProcessGroup | None", device: torch.device | None) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise Error("call torch.distributed.init_process_group first, under torchrun")
        self._group = group
        self.rank, self.ranks = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise Error("group: this process is not in it")
        if device is None:
            device = torch.device("cpu" if "cpu:" in dist.get_backend_config(group) else "cuda")
        self.device = torch.empty(0, device=device).device  # with its number
        self.bytes_sent = 0

    @property
    def group(self) -> "dist.ProcessGroup | None":
        return self._group

    @property
    def is_alone(self) -> bool:
        """Then it hands itself what it would send, with no collective and no copy."""
        return self.ranks == 1

    def members(self) -> list[int]:
        """Lists its ranks, as the default group counts them."""
        return sorted(dist.get_process_group_ranks(self._group or dist.group.WORLD))

    def __deepcopy__(self, memo: object) -> "Exchange":
        """A process group cannot be copied."""
        return copy.copy(self)

    def next_tag(self) -> int:
        """Counts the calls that have a backward pass, so that those of two are never mixed."""
        self._tags += 1
        return self._tags

    def current(self) -> "Exchange":
        """Returns this one, unless it was made for another rank or size, as in a pickle."""
        group, made_for = self._group, (self.rank, self.ranks)
        if dist.is_initialized() and (dist.get_rank(group), dist.get_world_size(group)) == made_for:
            return self
        return Exchange(group, torch.device(self.device.type))  # its GPU is another rank's

    def swap(self, data: Tensor, sent: Sequence[int], received: Sequence[int]) -> Sequence[Tensor]:
        """Rank r gets the r-th run of `data`, of sent[r] elements. Returns each one's for us."""
        if self.is_alone:
            return [data]
        out = scratch(sum(received), data.dtype, data.device)
        with collective():
            dist.all_to_all_single(out, data, list(received), list(sent), self._group)
        self.bytes_sent += (sum(sent) - sent[self.rank]) * data.element_size()
        return out.split(list(received))  # type: ignore[no-any-return, no-untyped-call]

    def swap_numbers(self, rows: Sequence[Sequence[int]]) -> list[list[int]]:
        """Rank r gets rows[r]. All have one length."""
        if self.is_alone:
            return [list(rows[0])]
        each = [len(rows[0])] * self.ranks
        data = torch.tensor(rows, dtype=torch.int64, device=self.device).view(-1)
        return torch.stack(list(self.swap(data, each, each))).tolist()

    def swap_matrices(
        self,
        tag: int,
        blocks: list[list[Tensor]],
        sent: Sequence[tuple[int, int]],
        received: Sequence[tuple[int, int]],
    ) -> tuple[list[int], list[Tensor]]:
        """Rank r gets the `tag`, and blocks[r] side by side as float32 of the shape sent[r].

        Returns each rank's tag and matrix. A rank that failed gives no blocks, and sends zeros.
        The list is emptied, so that the blocks' memory is free before the answers come.
        """
        if self.is_alone and blocks and blocks[0]:
            return [tag], [side_by_side(blocks[0])]
        sizes, theirs = ([1 + a * b for a, b in shapes] for shapes in (sent, received))
        data = scratch(sum(sizes), torch.float32, self.device)
        for rank, part in enumerate(torch.split(data, sizes)):
            part[0] = tag
            if blocks and blocks[rank]:
                torch.cat(blocks[rank], 1, out=part[1:].view(sent[rank]))
            elif not blocks:
                part[1:] = 0
        blocks.clear()
        parts = self.swap(data, sizes, theirs)
        tags = torch.stack([part[0] for part in parts]).tolist()
        return [*map(int, tags)], [p[1:].view(own) for p, own in zip(parts, received, strict=True)]

    def gather_scalar(self, value: Tensor) -> Tensor:
        """Returns a vector of every rank's, and does not wait."""
        ones = [1] * self.ranks
        return torch.cat(list(self.swap(value.reshape(1).repeat(self.ranks), ones, ones)))

    def gather(self, numbers: Sequence[int]) -> list[list[int]]:
        """Returns every rank's numbers. All must give as many."""
        return self.swap_numbers([numbers] * self.ranks)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any rank, it fails on all. It must hold no collective."""
        failure = None
        try:
            yield
        except Exception as error:  # whatever it is, the others must not wait for this rank
            failure = error
        if any(failed for (failed,) in self.gather([failure is not None])):
            self.raise_together(failure)

    def raise_together(self, own: Exception | None) -> NoReturn:
        """Once all know that some rank has failed, each raises the lowest such rank's error."""
        text = b""
        if own is not None:
            known = own if isinstance(own, Error) else Error(f"{type(own).__name__}: {own}")
            text = json.dumps([str(known)[:_MAX_MESSAGE], known.code, known.numbers]).encode()
        sizes = [size for (size,) in self.gather([len(text)])]
        data = torch.tensor(list(text) * self.ranks, dtype=torch.uint8, device=self.device)
        rank = next(rank for rank, size in enumerate(sizes) if size)
        theirs = self.swap(data, [len(text)] * self.ranks, sizes)[rank]
        message, code, numbers = json.loads(bytes(theirs.tolist()))
        raise Error(f"rank {rank}: {message}", code, {"rank": rank, **numbers}.items()) from own


@contextlib.contextmanager
def collective() -> Iterator[None]:
    """Gives the failure of a collective in this block its likely cause, and a code."""
    try:
        yield
    except RuntimeError as error:
        message = f"a collective failed, as when a rank has died or is too late: {error}"
        raise Error(message, "unavailable") from error


def differing_rank(heard: Sequence[object]) -> int | None:
    """Finds the first rank that said something else than rank 0."""
    return next((rank for rank, theirs in enumerate(heard) if theirs != heard[0]), None)


def side_by_side(blocks: Sequence[Tensor]) -> Tensor:
    """One block is not copied, unless it is a part of something larger."""
    if len(blocks) == 1 and blocks[0].is_contiguous() and blocks[0].storage_offset() == 0:
        return blocks[0]
    return concatenated(blocks, 1)


def concatenated(blocks: Sequence[Tensor], axis: int) -> Tensor:
    """Copies matrices into one, whose memory goes back to the system when it is freed."""
    shape = [*blocks[0].shape]
    shape[axis] = sum(block.shape[axis] for block in blocks)
    out = scratch(shape[0] * shape[1], blocks[0].dtype, blocks[0].device)
    return torch.cat(list(blocks), axis, out=out.view(shape))
