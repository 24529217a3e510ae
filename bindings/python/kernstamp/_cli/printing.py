"""Prints what a command has found."""

import argparse
import json
from collections.abc import Iterable, Sequence


def show(arguments: argparse.Namespace, data: object, rows: Iterable[Sequence[str]]) -> int:
    """Prints `data` as JSON if that was asked for, and else `rows` in columns."""
    if arguments.json:
        print(json.dumps(data, indent=2))
        return 0
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
