"""A pass of torch.compile's Inductor, which makes independent look-ups one grouped call.

It sees the graph once that is functional and has been split from its backward pass.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import guard_or_false

from . import _kernels

_aten = torch.ops.aten
_HOOKS = ("post_grad_custom_pre_pass", "post_grad_custom_post_pass")


class _LookUp(NamedTuple):
    """Holds the arguments of torch.ops.kernstamp.embedding_bag."""

    table: Node
    indices: Node
    offsets: Node | None
    weights: Node | None
    format: str
    mode: str
    padding_idx: int | None
    include_last_offset: bool
    dtype: torch.dtype
    wait: bool


class _GroupLookUps(CustomGraphPass):
    def __call__(self, graph: Graph) -> None:
        for nodes in list(_groups_in(graph)):
            _merge(graph, nodes)

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__, _kernels.__file__))


def install() -> None:
    """Takes a hook that is free, and so never displaces the user's own pass."""
    if not any(isinstance(getattr(config, hook), _GroupLookUps) for hook in _HOOKS):
        for hook in _HOOKS:
            if getattr(config, hook) is None:
                return setattr(config, hook, _GroupLookUps())
    return None


def _value(node: Node) -> Any:
    return node.meta["val"]


def _look_up(node: Node) -> _LookUp | None:
    """A table that the graph computes is left out, since each call would plan its group anew."""
    if node.target is not torch.ops.kernstamp.embedding_bag.default:
        return None
    own = _LookUp(*node.args, **node.kwargs)  # type: ignore[arg-type]
    return own if own.table.op in ("placeholder", "get_attr") else None


def _groups_in(graph: Graph) -> Iterator[list[Node]]:
    """Look-ups are independent if as many others lead up to each. None moves past a side effect."""
    depths: dict[Node, int] = {}
    alike: defaultdict[object, list[list[Node]]] = defaultdict(list)
    effects = 0
    for node in graph.nodes:
        effects += node.op == "call_function" and node.is_impure()
        own = _look_up(node)
        depths[node] = max((depths[each] for each in node.all_input_nodes), default=0) + bool(own)
        if own is None:
            continue
        result = _value(node)
        groups = alike[
            effects, depths[node], result.device, own.dtype, own.wait, own.weights is None
        ]
        for group in groups:
            if guard_or_false(_value(group[0]).shape[0] == result.shape[0]):
                group.append(node)
                break
        else:
            groups.append([node])
    return itertools.chain.from_iterable(alike.values())


def _is_side_by_side(node: Node) -> bool:
    return node.target is _aten.cat.default and node.args[1:] in ((1,), (-1,))


def _in_order_of_use(nodes: list[Node]) -> list[Node]:
    """If the results are concatenated, the group can write them that way at once."""
    joins: Iterable[Any] = (u.args[0] for node in nodes for u in node.users if _is_side_by_side(u))
    longest: list[Node] = max(joins, key=len, default=[])
    return list(dict.fromkeys([*(node for node in longest if node in nodes), *nodes]))


def _hoist_inputs(graph: Graph, nodes: list[Node]) -> Node:
    """Moves all that the look-ups need before the first of them, and returns that one."""
    in_order = list(graph.nodes)
    start = min(map(in_order.index, nodes))
    needed = set(nodes)
    for node in reversed(in_order[start:]):
        if node in needed:
            needed.update(node.all_input_nodes)
    for node in in_order[start:]:
        if node in needed and node not in nodes:
            in_order[start].prepend(node)
    return in_order[start]  # type: ignore[no-any-return]


def _merge(graph: Graph, nodes: list[Node]) -> None:
    nodes = _in_order_of_use(nodes)
    look_ups = [_LookUp(*node.args, **node.kwargs) for node in nodes]  # type: ignore[arg-type]
    first = look_ups[0]

    def add(operator: Any, *arguments: Any, **options: Any) -> Node:
        made = graph.call_function(operator, arguments, options)
        with _value(nodes[0]).fake_mode:
            made.meta["val"] = operator(*map_arg(arguments, _value), **options)
        return made

    tables, indices, offsets, weights, *settings = map(list, zip(*look_ups, strict=True))
    with graph.inserting_before(_hoist_inputs(graph, nodes)):
        pooled = add(
            torch.ops.kernstamp.joined_bags.default,
            *(tables, indices, offsets, [] if first.weights is None else weights),
            *(json.dumps(settings[:4]), first.dtype, first.wait),
        )
        ends = list(itertools.accumulate(int(_value(node).shape[1]) for node in nodes))
        spans = dict(zip(nodes, itertools.pairwise([0, *ends]), strict=True))

        def replace(old: Node, start: int, end: int, is_only_reader: bool) -> None:
            """No two results may share memory, and Inductor would drop a clone that parts them."""
            is_alone = (start, end) == (0, ends[-1]) and is_only_reader
            new = pooled if is_alone else add(_aten.mul.Tensor, columns(start, end), 1)
            new.meta["val"] = _value(old)
            old.replace_all_uses_with(new)

        def columns(start: int, end: int) -> Node:
            return add(_aten.slice.Tensor, pooled, 1, start, end)

        users = dict.fromkeys(user for node in nodes for user in node.users)
        for join in filter(_is_side_by_side, users):
            runs = _runs(join.args[0], spans)  # type: ignore[arg-type]
            if len(runs) == 1 and isinstance(runs[0], tuple):
                replace(join, *runs[0], is_only_reader=len(users) == 1)
                graph.erase_node(join)
            else:
                join.update_arg(
                    0, [run if isinstance(run, Node) else columns(*run) for run in runs]
                )
        for node in nodes:
            if node.users:
                replace(node, *spans[node], is_only_reader=list(node.users) == list(users))
    for node in nodes:
        graph.erase_node(node)


def _runs(parts: list[Node], spans: dict[Node, tuple[int, int]]) -> list[Node | tuple[int, int]]:
    """Replaces the look-ups among the parts with their columns, and merges those that adjoin."""
    runs: list[Node | tuple[int, int]] = []
    for part in parts:
        if part in spans and runs and isinstance(runs[-1], tuple) and runs[-1][1] == spans[part][0]:
            runs[-1] = runs[-1][0], spans[part][1]
        else:
            runs.append(spans.get(part, part))
    return runs
