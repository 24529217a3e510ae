"""ks.EmbeddingBackward on any library's arrays, and torch's backward pass through the functions."""

import functools

import kernstamp as ks
import numpy as np
import pytest
import updates
from bags import MODES, TABLE, random_bags
from kinds import for_kinds

ROWS, DIM = TABLE.shape
IDS, WEIGHTS, MASK = random_bags(1)
LENGTHS = np.array([len(bag) for bag in IDS])
OFFSETS = np.array([0, *LENGTHS.cumsum()])
FLAT, FLAT_MASK = np.array(sum(IDS, [])), np.array(sum(MASK, []))  # noqa: RUF017
FLAT_WEIGHTS = np.array(sum(WEIGHTS, []), np.float32)  # noqa: RUF017
DY = np.random.default_rng(2).standard_normal((len(IDS), DIM), dtype=np.float32)
PADDING = int(np.bincount(FLAT).argmax())

WRITABLE_KINDS = for_kinds("numpy", "torch", "dlpack", "torch_cuda", "cupy", "dlpack_cuda")
EACH_DEVICE = for_kinds("numpy", "torch_cuda")
TORCH = for_kinds("torch", "torch_cuda")
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
same = np.testing.assert_array_equal


def exact(
    mode="sum", weights=None, kept=None, ids=FLAT, offsets=OFFSETS, dy=DY, table=TABLE, unit=False
):
    """Returns the gradients of the table and of the weights, in float64. `unit` is `normalize`.

    The id -1 is a pruned row, which counts in a divisor.
    """
    table = np.vstack([table, np.full(table.shape[1], -np.inf if mode == "max" else 0)])
    of_table, of_weights = np.zeros(table.shape), np.zeros(len(ids))
    for bag, g in enumerate(dy.astype(float)):
        places = [i for i in range(offsets[bag], offsets[bag + 1]) if kept is None or kept[i]]
        if not places:
            continue
        rows = table[ids[places]].astype(float)
        scales = np.ones(len(places)) if weights is None else weights[places].astype(float)
        divisor = {"mean": len(places), "mean_by_weight": scales.sum()}.get(mode, 1)
        y = rows.max(0) if mode == "max" else scales @ rows / divisor
        if unit:
            g = (g - y * (y @ g) / (y @ y)) / np.linalg.norm(y)
        if mode == "max":
            np.add.at(of_table, (ids[places][rows.argmax(0)], np.arange(len(g))), g)
        else:
            np.add.at(of_table, ids[places], np.outer(scales / divisor, g))
            of_weights[places] = (rows - y * (mode == "mean_by_weight")) @ g / divisor
    return of_table[:-1], of_weights


def backward_of(kind, table=None, ids=FLAT, offsets=OFFSETS, **options):
    table = kind.make(TABLE) if table is None else table
    return ks.EmbeddingBackward(table, kind.make(ids), kind.make(offsets), **options)


def state_of(kind, optimizer, shape=TABLE.shape):
    return {name: kind.make(own) for name, own in updates.new_state(optimizer, shape).items()}


@pytest.mark.parametrize("mode", MODES)
def test_rows_and_both_gradients_are_of_the_tables_kind(kind, mode):
    weights = None if mode == "max" else FLAT_WEIGHTS
    backward = backward_of(
        kind,
        ks.Feature(kind.make(TABLE), mode=mode, padding_idx=PADDING - ROWS),
        FLAT.astype(np.int32),
        weights=None if weights is None else kind.make(weights),
        mask=kind.make(FLAT_MASK),
    )
    kept, dy = FLAT_MASK & (FLAT != PADDING), kind.make(DY)
    of_table, of_weights = exact(mode, weights, kept)
    (rows, values), dense = backward.rows(dy), backward.dense(dy)
    assert all(isinstance(each, kind.result_type) for each in (rows, values, dense))
    same(kind.fetch(rows), np.unique(FLAT[kept]))
    same(kind.fetch(values), kind.fetch(dense)[kind.fetch(rows)])
    close(kind.fetch(dense), of_table)
    if weights is not None:
        close(kind.fetch(backward.weights_gradient(dy)), of_weights)


def test_a_sorted_batch_outlives_its_inputs_and_later_allocations(kind):
    ids = np.tile(FLAT, 50)
    held = [backward_of(kind, ids=(ids + n) % ROWS, offsets=OFFSETS * 50) for n in range(8)]
    for n, backward in enumerate(held):
        wanted = exact(ids=(ids + n) % ROWS, offsets=OFFSETS * 50)[0]
        close(kind.fetch(backward.dense(kind.make(DY))), wanted, atol=1e-3)


@WRITABLE_KINDS
@pytest.mark.parametrize("optimizer", updates.SETTINGS)
def test_an_update_follows_its_formula_and_leaves_other_rows(kind, optimizer):
    table, state = kind.make(TABLE), state_of(kind, optimizer)
    wanted, wanted_state = TABLE.astype(float), updates.new_state(optimizer, TABLE.shape, float)
    for step in (1, 2, 3):
        ids = FLAT % 7 + 4 * step
        dy = DY * (step != 2)  # A row with a gradient of zero is still updated.
        backward_of(kind, table, ids).update(
            kind.make(dy), optimizer, state, step=step, **updates.SETTINGS[optimizer]
        )
        rows = np.unique(ids)
        updates.update(optimizer, wanted, wanted_state, rows, exact(ids=ids, dy=dy)[0][rows], step)
    close(kind.fetch(table), wanted)
    same(kind.fetch(table)[19:], TABLE[19:])
    for name, own in state.items():
        close(kind.fetch(own), wanted_state[name])


@EACH_DEVICE
def test_features_that_share_a_table_make_one_update_and_a_packed_table_none(kind):
    table, packed = kind.make(TABLE), ks.quantize(kind.make(TABLE), "u8_rowwise")
    frozen = ks.Feature(packed, format="u8_rowwise")
    group = ks.EmbeddingGroup([table, frozen, ks.Feature(table, mode="mean")])
    lengths, weights = kind.make(np.tile(LENGTHS, 3)), kind.make(np.tile(FLAT_WEIGHTS, 3))
    backward = ks.EmbeddingBackward(
        group, kind.make(np.tile(FLAT, 3)), lengths=lengths, weights=weights
    )
    dy, before = kind.make(np.hstack([DY, 2 * DY, 3 * DY])), kind.fetch(packed).copy()
    parts = [
        exact("sum", FLAT_WEIGHTS),
        exact("sum", FLAT_WEIGHTS, dy=2 * DY, table=ks.dequantize(before, "u8_rowwise")),
        exact("mean", FLAT_WEIGHTS, dy=3 * DY),
    ]
    close(kind.fetch(backward.weights_gradient(dy)), np.concatenate([own[1] for own in parts]))
    dense, nothing = backward.dense(dy)
    close(kind.fetch(dense), total := parts[0][0] + parts[2][0])
    assert (nothing, backward.rows(dy)[1], len(backward.tables)) == (None, None, 2)

    state = [state_of(kind, "adagrad"), None]
    backward.update(dy, "adagrad", state, step=1, **updates.SETTINGS["adagrad"])
    wanted = TABLE.astype(float)
    updates.update("adagrad", wanted, updates.new_state("adagrad", TABLE.shape), ..., total, 1)
    close(kind.fetch(table), wanted)
    same(kind.fetch(packed), before)


@EACH_DEVICE
def test_a_hot_row_has_the_same_bits_on_every_run_and_any_threads(kind):
    random = np.random.default_rng(3)
    ids, dy = random.zipf(1.5, (5000, 8)) % ROWS, random.standard_normal((5000, DIM), np.float32)
    first, *others = (
        kind.fetch(
            ks.EmbeddingBackward(kind.make(TABLE), kind.make(ids), threads=n).dense(kind.make(dy))
        )
        for n in (1, 1, 2, 3)
    )
    same(others, [first] * 3)
    wanted = np.zeros(TABLE.shape)
    np.add.at(wanted, ids, dy[:, None])
    close(first, wanted, atol=2e-3)


@EACH_DEVICE
def test_the_seed_and_the_step_decide_how_halves_are_rounded(kind):
    def rounded(seed, step):
        table = kind.make(np.ones((ROWS, DIM), np.float16))
        backward_of(kind, table).update(kind.make(DY), "sgd", step=step, seed=seed)
        return kind.fetch(table).tobytes()

    assert rounded(5, 1) == rounded(5, 1)
    assert len({rounded(5, 1), rounded(5, 2), rounded(2**64 - 1, 1)}) == 3


@EACH_DEVICE
def test_a_gradient_of_any_layout_and_a_table_within_a_wider_one(kind):
    wide = kind.make(np.hstack([TABLE, TABLE]))
    backward = backward_of(kind, wide[:, 1 : DIM + 1])
    shifted, spread = kind.make(np.hstack([DY[:, :1], DY])), kind.make(DY.repeat(2, 1))
    for dy in (shifted[:, 1:], spread[:, ::2], kind.make(DY.T.copy()).T):
        close(kind.fetch(backward.dense(dy)), exact()[0])
    backward.update(shifted[:, 1:], "sgd", step=1, lr=1)
    close(kind.fetch(wide), np.hstack([TABLE, TABLE]) - np.pad(exact()[0], [(0, 0), (1, DIM - 1)]))


@EACH_DEVICE
@pytest.mark.parametrize("bags", [0, 3])
def test_no_indices_give_zeros_and_no_update(kind, bags):
    table, dy = kind.make(TABLE), kind.make(DY[:bags])
    backward = backward_of(kind, table, FLAT[:0], np.zeros(bags + 1, np.int64))
    assert [tuple(each.shape) for each in backward.rows(dy)] == [(0,), (0, DIM)]
    same(kind.fetch(backward.dense(dy)), np.zeros(TABLE.shape))
    backward.update(dy, "adamw", state_of(kind, "adamw"), step=1)
    same(kind.fetch(table), TABLE)


@EACH_DEVICE
@pytest.mark.parametrize("wait", [True, False])
def test_a_bad_index_changes_no_row_and_no_state(kind, wait):
    table, state = kind.make(TABLE), state_of(kind, "adagrad")
    with pytest.raises(ks.Error, match=f"index {ROWS} is outside"):
        backward = backward_of(kind, table, np.append(FLAT[:-1], ROWS), wait=wait)
        backward.update(kind.make(DY), "adagrad", state, step=1)
        ks.synchronize()
    same(kind.fetch(table), TABLE)
    assert not kind.fetch(state["sum"]).any()


SUMS = np.zeros(TABLE.shape, np.float32)
REFUSED_UPDATES = [
    ((DY[1:], "sgd"), {}, r"gradient: its shape is \(11, 6\), but that of the output is \(12, 6\)"),
    ((DY, "adagard"), {}, "adagard"),
    ((DY, None), {}, "optimizer: it is None"),
    ((DY, "none"), {}, "none"),
    ((DY, "sgd"), {"momentum": 0.9}, "momentum"),
    ((DY, "sgd"), {"lr": -1}, "lr >= 0"),
    ((DY, "sgd"), {"lr": float("nan")}, "lr"),
    ((DY, "sgd"), {"lr": "1"}, "lr: it is '1', but must be a number"),
    ((DY, "sgd"), {"step": 0}, "step"),
    ((DY, "sgd"), {"seed": -1}, "seed"),
    ((DY, "adagrad"), {}, "state: it lacks 'sum'"),
    ((DY, "adagrad", SUMS), {}, "state: .* must map names to arrays"),
    ((DY, "adagrad", {"sum": SUMS[1:]}), {}, "sum"),
    ((DY, "adagrad", {"sum": SUMS.astype(float)}), {}, "sum: .*float32"),
    ((DY, "adagrad", {"sum": SUMS.T}), {}, "sum: it must be a contiguous"),
    ((DY, "adagrad", {"sum": SUMS.tolist()}), {}, "sum"),
    ((DY, "rowwise_adagrad", {"sum": SUMS}), {}, "sum"),
    ((DY, "adamw", {"exp_avg": SUMS, "exp_avg_sq": SUMS}), {}, "overlaps"),
]


@pytest.mark.parametrize(("given", "named", "message"), REFUSED_UPDATES)
def test_an_update_that_does_not_fit_changes_nothing(given, named, message):
    table = TABLE.copy()
    with pytest.raises(ks.Error, match=message):
        ks.EmbeddingBackward(table, IDS).update(*given, **{"step": 1, **named})
    same(table, TABLE)
    assert not SUMS.any()


def test_a_table_that_cannot_change_in_place_is_refused():
    locked = TABLE.copy()
    locked.flags.writeable = False
    for table in (locked, np.asfortranarray(TABLE), TABLE.tolist()):
        backward = ks.EmbeddingBackward(table, IDS)
        close(backward.dense(DY), exact()[0])
        with pytest.raises(ks.Error, match=r"^table: "):
            backward.update(DY, "sgd", step=1)
    with pytest.raises(ks.Error, match="only a table of floats can be trained"):
        packed = ks.Feature(ks.quantize(TABLE, "u8_rowwise"), format="u8_rowwise")
        ks.EmbeddingBackward(packed, IDS).update(DY, "sgd", step=1)


def test_a_group_refuses_what_does_not_fit_it():
    group = ks.EmbeddingGroup([TABLE.copy(), TABLE.copy()])
    with pytest.raises(ks.Error, match="offsets"):
        ks.EmbeddingBackward(group, [0, 1, 2], [0, 1, 2, 3])
    with pytest.raises(ks.Error, match="a group takes no mask"):
        ks.EmbeddingBackward(group, [0, 1], [0, 1, 2], mask=[1, 1])
    with pytest.raises(ks.Error, match="an item for each of the 2 tables"):
        ks.EmbeddingBackward(group, [0, 1], [0, 1, 2]).update(
            DY[:2].reshape(1, -1), "sgd", [{}], step=1
        )


SQUARE = {"ids": FLAT[:36], "offsets": np.arange(0, 37, 3)}
UNPOOLED = {"ids": FLAT[:12], "offsets": np.arange(13)}
MAP = np.where(np.arange(2 * ROWS) % 3 == 0, -1, np.arange(2 * ROWS) // 2).astype(np.int32)
BY_PLACE = np.linspace(1, 2, 9, dtype=np.float32)
PLACES = np.arange(len(FLAT)) - OFFSETS[:-1].repeat(LENGTHS)

# Each has the arguments of embedding_bag, and then those of `exact`.
RAGGED = {"indices": FLAT, "offsets": OFFSETS}
FORMS = {
    "offsets": (RAGGED, {}),
    "lengths": ({"indices": FLAT.astype(np.int32), "lengths": LENGTHS}, {}),
    "lists": ({"indices": IDS, "mask": MASK}, {"kept": FLAT_MASK}),
    "bag_size": ({"indices": FLAT[:36], "bag_size": 3}, SQUARE),
    "2-D": (
        {
            "indices": np.where(FLAT_MASK, FLAT, 99)[:36].reshape(12, 3),
            "mask": FLAT_MASK[:36].reshape(12, 3),
        },
        {**SQUARE, "kept": FLAT_MASK},
    ),
    "padding": ({**RAGGED, "padding_idx": PADDING}, {"kept": FLAT != PADDING}),
    "normalize": (
        {**RAGGED, "normalize": True, "mask": FLAT_MASK},
        {"unit": True, "kept": FLAT_MASK},
    ),
    "pruned": (
        {**RAGGED, "indices": np.where(FLAT_MASK, FLAT, -1), "pruned": True},
        {"ids": np.where(FLAT_MASK, FLAT, -1)},
    ),
    "pruning_map": (
        {**RAGGED, "indices": 2 * FLAT + 1, "pruning_map": MAP},
        {"ids": MAP[2 * FLAT + 1]},
    ),
    "skipped": (
        {**RAGGED, "indices": np.where(FLAT_MASK, FLAT, ROWS), "bad_index": "skip"},
        {"kept": FLAT_MASK},
    ),
}


def trained(kind, array=TABLE):
    return kind.make(array).requires_grad_()


def gradient_of(tensor):
    return tensor.grad.to_dense().float().cpu().numpy()


def on(kind, arguments):
    return {k: kind.make(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}


@TORCH
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", FORMS)
def test_torch_gets_the_gradient_in_every_form_of_bags(kind, mode, form):
    arguments, known = FORMS[form]
    arguments, shape = on(kind, arguments), getattr(arguments["indices"], "shape", None)
    for sparse in (False, True):
        table, weights, values = trained(kind), None, None
        if shape and (mode == "mean_by_weight" or (sparse and mode != "max")):
            values = FLAT_WEIGHTS[: np.prod(shape)]
            weights = trained(kind, values.reshape(shape))
        elif mode == "mean_by_weight":
            arguments["weights"], values = WEIGHTS, FLAT_WEIGHTS
        given = {"weights": weights, **arguments}
        ks.embedding_bag(table, **given, mode=mode, sparse=sparse).backward(kind.make(DY))
        of_table, of_weights = exact(mode, values, **known)
        assert table.grad.is_sparse == sparse
        close(gradient_of(table), of_table)
        if weights is not None:
            close(gradient_of(weights).ravel(), of_weights, atol=1e-4)


@TORCH
@pytest.mark.parametrize("shape", [(12,), (4, 3)])
def test_rows_that_are_not_pooled(kind, shape):
    table, ids = trained(kind), kind.make(FLAT[:12].reshape(shape))
    dy = kind.make(DY.reshape(*shape, DIM))
    ks.embedding_bag(table, ids, mode="unpooled", padding_idx=int(FLAT[0])).backward(dy)
    close(gradient_of(table), exact(kept=FLAT[0] != FLAT, **UNPOOLED)[0])
    backward = ks.EmbeddingBackward(ks.Feature(table.detach(), mode="unpooled"), ids)
    close(kind.fetch(backward.dense(dy)), exact(**UNPOOLED)[0])


@TORCH
def test_jagged_and_arrow_bags(kind):
    torch, arrow = pytest.importorskip("torch"), pytest.importorskip("pyarrow")
    jagged = torch.nested.nested_tensor_from_jagged(kind.make(FLAT), kind.make(OFFSETS))
    for ids in (jagged, arrow.array([[1], *IDS])[1:]):
        table = trained(kind)
        ks.embedding_bag(table, ids, mode="mean").backward(kind.make(DY))
        close(gradient_of(table), exact("mean")[0])


@TORCH
def test_positional_weights_scale_the_gradient_but_get_none(kind):
    table, bags = trained(kind), on(kind, RAGGED)
    ks.embedding_bag(table, **bags, positional_weights=kind.make(BY_PLACE)).backward(kind.make(DY))
    close(gradient_of(table), exact(weights=BY_PLACE[PLACES])[0])
    with pytest.raises(ks.Error, match="no gradient"):
        ks.embedding_bag(table, **bags, positional_weights=trained(kind, BY_PLACE)).sum().backward()


@TORCH
@pytest.mark.parametrize("sparse", [False, True])
def test_the_padding_of_rows_gets_zeros(kind, sparse):
    table = trained(kind, np.pad(TABLE, [(0, 0), (0, 2)]))
    ks.embedding_bag(table, **on(kind, RAGGED), dim=DIM, sparse=sparse).backward(kind.make(DY))
    close(gradient_of(table), np.pad(exact()[0], [(0, 0), (0, 2)]))


@TORCH
@pytest.mark.parametrize(
    ("dtype", "output"), [("half", "bf16"), ("bfloat16", "f32"), ("float", "f16")]
)
def test_sixteen_bits_are_rounded_once(kind, dtype, output):
    table = getattr(kind.make(TABLE), dtype)().requires_grad_()
    weights, dy = trained(kind, FLAT_WEIGHTS), kind.make(DY).bfloat16().float()
    result = ks.embedding_bag(table, **on(kind, RAGGED), weights=weights, output=output)
    result.backward(dy.to(result.dtype))
    known = {"dy": kind.fetch(dy), "table": kind.fetch(table.detach().float())}
    of_table, of_weights = exact(weights=FLAT_WEIGHTS, **known)
    assert table.grad.dtype == table.dtype
    close(gradient_of(table), of_table, rtol=2**-8)
    close(gradient_of(weights), of_weights)


@TORCH
@pytest.mark.parametrize("format", ["u8", "u8_rowwise", "u4_rowwise", "u8_scale_first"])
def test_weights_get_their_gradient_through_a_packed_table(kind, format):
    packed, weights = ks.quantize(kind.make(TABLE), format), trained(kind, FLAT_WEIGHTS)
    table, pairs = packed if format == "u8" else (packed, None)
    stored = {"format": format, "scale_bias": pairs}
    ks.embedding_bag(table, **on(kind, RAGGED), weights=weights, **stored).backward(kind.make(DY))
    values = kind.fetch(ks.dequantize(table, **stored))
    close(gradient_of(weights), exact(weights=FLAT_WEIGHTS, table=values)[1])


@TORCH
def test_a_group_adds_up_a_shared_table_and_follows_requires_grad(kind):
    shared, other = trained(kind), kind.make(TABLE[:, :2])
    group = ks.EmbeddingGroup(
        [ks.Feature(shared, mode="max"), other, ks.Feature(shared, padding_idx=PADDING)]
    )
    bags = {"indices": kind.make(np.tile(FLAT, 3)), "lengths": kind.make(np.tile(LENGTHS, 3))}
    dy = kind.make(np.hstack([DY, DY[:, :2], DY]))
    group(**bags).backward(dy)
    assert other.grad is None
    other.requires_grad_()
    group(**bags).backward(dy)
    close(gradient_of(shared), 2 * (exact("max")[0] + exact(kept=FLAT != PADDING)[0]))
    close(gradient_of(other), exact()[0][:, :2])


@TORCH
def test_a_tie_in_a_max_goes_to_the_first_and_a_later_change_does_not_count(kind):
    table = trained(kind, np.array([[1, 5], [1, 7], [0, 7]], np.float32))
    result = ks.embedding_bag(table, [[2, 1, 0]], mode="max")
    table.detach().neg_()
    result.sum().backward()
    assert table.grad.tolist() == [[0, 0], [1, 0], [0, 1]]


@TORCH
def test_inputs_that_change_before_the_backward_pass_are_kept_or_raise(kind):
    for ids in [FLAT.tolist(), *[FLAT.copy()] * (kind.name == "torch")]:
        table = trained(kind)
        result = ks.embedding_bag(table, ids, OFFSETS.tolist())
        ids[:] = [0] * len(ids)
        result.backward(kind.make(DY))
        close(gradient_of(table), exact()[0])
    for changed in ("indices", "offsets", "weights", "table"):
        given = on(kind, {**RAGGED, "table": TABLE}) | {"weights": trained(kind, FLAT_WEIGHTS)}
        result = ks.embedding_bag(**given)
        given[changed].detach().mul_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


@TORCH
def test_a_second_derivative_raises(kind):
    torch, table = pytest.importorskip("torch"), trained(kind)
    with pytest.raises(ks.Error, match="no second derivative"):
        torch.autograd.grad(ks.embedding_bag(table, IDS).square().sum(), table, create_graph=True)
