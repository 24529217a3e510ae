"""Runs one call of sharded bags on all ranks, and its backward pass.

    forward:   sizes -> requests -> (the owner pools) -> answers
    backward:  the answers' gradient -> (the owner sorts and records) -> the weights' gradient

Each arrow that leaves a rank is one all-to-all. The last is made only if some rank's weights train.
"""

import enum
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import Error
from .._layouts import Bags, Layout
from ._batches import SortedBatch, how_for
from ._claims import claims
from ._exchange import MAX_TAG, Exchange, concatenated, differing_rank
from ._models import never_compile
from ._node import record_or_return
from ._owner import Owner, Request, by_rank
from ._record import as_record
from ._routing import Routed, Router
from ._sharded_rows import span_of

FAILED = -1  # It stands in place of a module's identity or a tag, which are never negative.

_at_the_end = torch.autograd.Variable._execution_engine.queue_callback  # of this backward pass


class _Has(enum.IntEnum):
    """These are the bits of what a rank says of its call."""

    WEIGHTS = 1
    GRAPH = 2
    TRAINED_WEIGHTS = 4


class Shards(NamedTuple):
    """This is a module's part in a call."""

    exchange: Exchange
    router: Router
    owner: Owner
    identity: int  # It is a digest of all that the ranks must agree on.
    rows: Sequence[Tensor]  # for each shard of this rank
    parameters: Sequence[Tensor]  # for each distinct table, if they train
    numbers: Sequence[int]  # It has each shard's parameter.


class _Answered(NamedTuple):
    """This is what the backward pass must know, beside the saved tensors."""

    routed: Routed
    samples: list[int]  # of each rank
    has: list[int]  # for each rank
    counts: list[list[int]]
    layout: Layout | None  # It is None unless every rank has a graph.


def look_up(shards: Shards, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
    """Every rank gets its own result, or all raise the same Error."""
    exchange = shards.exchange.current()
    exchange.bytes_sent = 0
    failure, has, samples, sent = None, 0, 0, [0] * exchange.ranks
    trains = bytes([each.requires_grad for each in shards.parameters])
    stays = exchange.is_alone and shards.router.is_one_piece
    try:
        _check_rank(shards.exchange, exchange)
        _check_parameters(shards.parameters)
        if stays:
            routed, bags = shards.router.keep(indices, offsets, weights)
        else:
            routed, requests, sent = shards.router.route(indices, offsets, weights)
        has, samples = _what_it_has(trains, weights), routed.samples
    except Exception as error:
        failure = error
    head = [zlib.crc32(trains, shards.identity) if failure is None else FAILED, samples, has]
    identities, all_samples, all_have, sizes = map(
        list, zip(*exchange.swap_numbers([[*head, size] for size in sent]), strict=True)
    )
    if FAILED in identities:
        exchange.raise_together(failure)
    if odd := differing_rank(identities):
        raise Error(
            f"rank {odd} called a module with other tables than rank 0 did, or froze others"
        )

    asked = () if stays else exchange.swap(requests, sent, sizes)
    learns = all(each & _Has.GRAPH for each in all_have)
    blocks: list[list[Tensor]] = []
    counts: list[list[int]] = []
    try:
        if asked:
            weighted = [bool(each & _Has.WEIGHTS) for each in all_have]
            bags, counts = shards.owner.join([*map(Request, asked, all_samples, weighted)], learns)
        layout = shards.owner.layout(shards.parameters, shards.numbers, trains) if learns else None
        blocks, winners = _answer(shards, bags, layout, all_samples)
    except Exception as error:
        failure = error
    widths = shards.router.widths_with_winners if learns else shards.router.widths
    tags, answers = exchange.swap_matrices(
        0 if failure is None else FAILED,
        blocks,
        [(theirs, widths[exchange.rank]) for theirs in all_samples],
        [(samples, width) for width in widths],
    )
    if FAILED in tags:
        with exchange.together():  # An owner knows only the joined batch, so the sender looks.
            shards.router.check_indices(indices, offsets)
        exchange.raise_together(failure)

    result = shards.router.combine(routed, answers, learns)
    if not has & _Has.GRAPH:
        return result
    answered = _Answered(routed, all_samples, all_have, counts, layout)
    given = (result, shards, answered, (winners, *bags[:3]))
    return _apply(given, weights, *shards.parameters)


def _answer(
    shards: Shards, bags: Bags, layout: Layout | None, samples: list[int]
) -> tuple[list[list[Tensor]], Tensor | None]:
    """Returns the blocks of each rank's answer, and the winners of any max that trains."""
    if not shards.rows:
        return [[] for _ in samples], None
    columns, winners = [shards.owner.pool(shards.rows, bags)], None
    if layout is not None:
        winners, of_split = shards.owner.find_winners(layout, shards.parameters, bags, columns[0])
        columns += of_split
    if len(samples) == 1:
        return [columns], winners
    by_column = (torch.split(each, samples) for each in columns)
    return [*map(list, zip(*by_column, strict=True))], winners


def _check_rank(made: Exchange, now: Exchange) -> None:
    if now is not made:
        raise Error(
            f"this module holds the rows of rank {made.rank} of {made.ranks}, but was called "
            f"on rank {now.rank} of {now.ranks}; make it on every rank, from the checkpoint"
        )


def _check_parameters(parameters: Sequence[Tensor]) -> None:
    if not all(map(span_of, parameters)):
        raise Error(
            "a table's parameter was replaced, as fully_shard does. They are sharded already, so "
            "give them to it as `ignored_params`"
        )


def _what_it_has(trains: bytes, weights: Tensor | None) -> int:
    has = 0 if weights is None else int(_Has.WEIGHTS)
    if not torch.is_grad_enabled():
        return has
    if weights is not None and weights.requires_grad:
        if not trains:
            raise Error("weights: they require grad, but there is no gradient without `trainable`")
        return has | _Has.GRAPH | _Has.TRAINED_WEIGHTS
    return has | _Has.GRAPH if any(trains) else has


class _ShardedLookUp(torch.autograd.Function):
    """Every rank has this node, whatever it holds or brings, so that none misses an exchange."""

    @staticmethod
    def forward(ctx: Any, given: tuple[Any, ...], _: object, *parameters: Tensor) -> Tensor:
        result, ctx.shards, ctx.answered, arrays = given
        shards: Shards = ctx.shards
        ctx.claims = [*map(claims.get, map(id, parameters))]
        ctx.tag = None if ctx.answered.layout is None else shards.exchange.next_tag()
        ctx.trains_weights = any(each & _Has.TRAINED_WEIGHTS for each in ctx.answered.has)
        ctx.save_for_backward(*arrays, *(parameters if ctx.trains_weights else ()))
        return result.detach()  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> Any:
        shards: Shards = ctx.shards
        answered: _Answered = ctx.answered
        exchange, layout = shards.exchange, answered.layout
        if torch.is_grad_enabled():
            raise Error("sharded bags have no second derivative")
        if layout is None:
            rank = next(rank for rank, has in enumerate(answered.has) if not has & _Has.GRAPH)
            raise Error(f"rank {rank} made this call with no gradient, so it has no backward pass")
        winners, indices, offsets, weights, *tables = ctx.saved_tensors
        bags, widths = Bags(indices, offsets, weights), shards.router.widths

        tag = (shards.identity + ctx.tag) % MAX_TAG
        tags, parts = exchange.swap_matrices(
            tag,
            shards.router.divide(answered.routed, given),
            [(answered.routed.samples, width) for width in widths],
            [(theirs, widths[exchange.rank]) for theirs in answered.samples],
        )
        if odd := differing_rank(tags):
            raise Error(f"rank {odd} is in the backward pass of another call than rank 0")
        # The record keeps this, so it is a copy even on one rank.
        gradient = concatenated(parts, 0) if shards.rows else given.new_empty(0, layout.width)
        del parts
        of_weights = None
        if ctx.trains_weights:
            of_weights = _weights_gradient(shards, answered, bags, tables, gradient)
        found: Sequence[Tensor | None] = [None] * len(layout.shapes)
        if layout.trained:
            if exchange.ranks > 1:
                gradient /= exchange.ranks
            batch = SortedBatch(layout, bags, gradient, winners, how_for(gradient))
            found = record_or_return(batch, ctx.claims, [True] * len(layout.shapes))
        if any(each is not None for each in found):
            _at_the_end(lambda: _keep_as_records(shards.parameters))
        return None, of_weights if ctx.needs_input_grad[1] else None, *found


def _keep_as_records(parameters: Sequence[Tensor]) -> None:
    """A hook sees an ordinary gradient. Clipping and GradScaler then need a record all the same."""
    for each in parameters:
        if type(each.grad) is Tensor:
            each.grad = as_record(each, each.grad)


def _weights_gradient(
    shards: Shards, answered: _Answered, bags: Bags, tables: Sequence[Tensor], gradient: Tensor
) -> Tensor:
    """It is that of this rank's own loss, as for any activation. So it is no mean over ranks."""
    exchange, layout, routed = shards.exchange, answered.layout, answered.routed
    assert layout is not None
    failure, blocks = None, []
    try:
        arguments = (bags.for_extension(), layout.stored(tables), gradient)
        values = layout.native.weights_gradient(how_for(gradient), *arguments)
        blocks = by_rank(values, answered.counts)
    except Exception as error:
        failure = error
    sent = [sum(own) for own in answered.counts] or routed.entries
    tags, answers = exchange.swap_matrices(
        0 if failure is None else FAILED,
        blocks,
        [(1, entries) for entries in sent],
        [(1, entries) for entries in routed.entries],
    )
    if FAILED in tags:
        exchange.raise_together(failure)
    return shards.router.weights_gradient(routed, answers)


never_compile(_ShardedLookUp.backward)
# Function.apply is a wrapper for torch.func, whose tensors no kernel takes.
_apply: Callable[..., Tensor] = super(torch.autograd.Function, _ShardedLookUp).apply
