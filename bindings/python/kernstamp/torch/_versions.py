"""Makes sure that all ranks read one version of the tables, though each may have its own copy.

Samples that differ prove that there are two versions. Equal samples, in files of one size and
modification time, are taken for one version. Files of different times may be plain copies, or may
differ in a few rows that no sample holds, so only then are the tables compared in full.
"""

import functools
import operator
import zlib
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from .._errors import Error
from ._exchange import Exchange
from ._placement import Shard
from ._safetensors import PIECE_BYTES, Stored, TensorFiles

_BLOCK_BYTES = 4096
_SAMPLED_BLOCKS = 1024  # over all tables
_LEAST_BLOCKS = 16  # of each table
# A polynomial has x^0 in bit 31, as in zlib.
_CRC_POLYNOMIAL = 0xEDB88320
_X_TO_THE_8 = 1 << 23


def compare_samples(exchange: Exchange, names: Sequence[str], tables: Sequence[Stored]) -> None:
    """Raises Error on every rank if evenly spread blocks of a table differ between two."""
    blocks = max(_LEAST_BLOCKS, _SAMPLED_BLOCKS // len(tables))
    with exchange.together():
        samples = [_sample(table, blocks) for table in tables]
    _require_equal(names, dict(enumerate(exchange.gather(samples))))


def agreed_checksums(
    exchange: Exchange,
    files: TensorFiles,
    names: Sequence[str],
    tables: Sequence[Stored],
    held: Iterable[tuple[Shard, Tensor]],
) -> list[int]:
    """Returns each table's CRC-32, from the rows that the ranks hold. Raises Error for a mix."""
    own = [0] * len(tables)
    with exchange.together():
        for shard, rows in held:
            own[shard.table] ^= checksum_part(tables[shard.table], shard.first_row, rows)
    checksums = _joined(exchange.gather(own))

    stamps = exchange.gather([number for table in tables for number in table.file.stamp])
    ranks_by_stamp: dict[tuple[int, ...], list[int]] = {}
    for rank, stamp in enumerate(stamps):
        ranks_by_stamp.setdefault(tuple(stamp), []).append(rank)
    if len(ranks_by_stamp) > 1:
        sharing = ranks_by_stamp[tuple(stamps[exchange.rank])]
        with exchange.together():
            own = [
                _read_share(files, table, sharing.index(exchange.rank), len(sharing))
                for table in tables
            ]
        parts = exchange.gather(own)
        copies = {ranks[0]: _joined(parts[r] for r in ranks) for ranks in ranks_by_stamp.values()}
        _require_equal(names, copies)
    return checksums


def checksum_part(table: Stored, first: int, rows: Tensor) -> int:
    """However a table is cut into runs of rows, the exclusive or of their parts is its CRC-32."""
    crc = 0
    for piece in torch.split(rows.view(torch.uint8).view(-1), PIECE_BYTES):
        crc = zlib.crc32(piece.cpu().numpy().data, crc)
    # Each byte that follows multiplies a CRC by x^8.
    following, power = (table.rows - first - len(rows)) * table.row_bytes, _X_TO_THE_8
    while following:
        if following & 1:
            crc = _product(crc, power)
        following, power = following >> 1, _product(power, power)
    return crc


def _product(a: int, b: int) -> int:
    """Multiplies two polynomials modulo the CRC's."""
    product = 0
    for bit in reversed(range(32)):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ _CRC_POLYNOMIAL * (b & 1)
    return product


def _sample(table: Stored, blocks: int) -> int:
    size = table.rows * table.row_bytes
    if size <= blocks * _BLOCK_BYTES:
        return zlib.crc32(table.file.bytes_at(table.start, size))
    crc = 0
    for block in range(blocks):
        start = table.start + (size - _BLOCK_BYTES) * block // (blocks - 1)
        crc = zlib.crc32(table.file.bytes_at(start, _BLOCK_BYTES), crc)
    return crc


def _read_share(files: TensorFiles, table: Stored, share: int, shares: int) -> int:
    """The ranks whose files have one stamp read a share of each table."""
    end, step = table.rows * (share + 1) // shares, max(1, PIECE_BYTES // table.row_bytes)
    part, cpu = 0, torch.device("cpu")
    for first in range(table.rows * share // shares, end, step):
        count = min(step, end - first)
        part ^= checksum_part(table, first, files.read(table, first, count, cpu))
    return part


def _joined(parts: Iterable[Sequence[int]]) -> list[int]:
    return [functools.reduce(operator.xor, column) for column in zip(*parts, strict=True)]


def _require_equal(names: Sequence[str], by_rank: Mapping[int, Sequence[int]]) -> None:
    for rank, numbers in by_rank.items():
        for name, theirs, first in zip(names, numbers, by_rank[0], strict=True):
            if theirs != first:
                raise Error(
                    f"rank {rank} opened another version of the checkpoint than rank 0: "
                    f"table {name!r} differs",
                    numbers=[("rank", rank)],
                )
