"""Beside FBGEMM's table-batched operator, on its own buffer."""

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("fbgemm_gpu")

from lib import fbgemm_peer  # noqa: E402

QUANTISED = ["u8_scale_first", "u4_scale_first", "u2_scale_first"]
ROWS = 50


def filled(shapes, alignment):
    torch.manual_seed(1)
    tables = fbgemm_peer.Tables([(table, dim, ROWS) for table, dim in shapes], alignment)
    for (table, dim), view in zip(shapes, tables.views, strict=True):
        packed = fbgemm_peer.pack(table, torch.randn(ROWS, dim))
        view.fill_(0xFF)[:, : packed.shape[1]] = packed
    return tables


def draw(bags, lowest=0):
    offsets = torch.cat([torch.zeros(1, dtype=torch.long), torch.randint(20, (bags,)).cumsum(0)])
    return torch.randint(lowest, ROWS, (int(offsets[-1]),)), offsets


@pytest.mark.parametrize("table", QUANTISED)
def test_packing_gives_torchs_codes_after_an_f16_scale_and_bias(table):
    torch.manual_seed(2)
    rows = torch.randn(300, 24) * torch.logspace(-2, 3, 300)[:, None]
    assert torch.equal(ks.quantize(rows, table), fbgemm_peer.pack(table, rows))
    with pytest.raises(ValueError, match="the scale or bias of row 1 is too large"):
        ks.quantize([[0] * 24, [-1e6] * 24], table)


@pytest.mark.parametrize("table", QUANTISED)
def test_fbgemm_reads_tiny_rows_to_within_a_step(table):
    torch.manual_seed(3)
    rows = torch.randn(ROWS, 24) * torch.logspace(-8, -3, ROWS)[:, None]
    tables = fbgemm_peer.Tables([(table, 24, ROWS)])
    tables.views[0][:] = ks.quantize(rows, table)
    read = tables.prepare(torch.arange(ROWS), torch.arange(ROWS + 1))()
    step = (rows.amax(1) - rows.amin(1)) / (2 ** int(table[1]) - 1)
    assert ((read - rows).abs().amax(1) <= step + 2.0**-24).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize(("dim", "alignment"), [(12, 1), (32, 16), (128, 1), (200, 16)])
@pytest.mark.parametrize("table", QUANTISED)
def test_scale_first_rows_with_pruned_indices(table, dim, alignment, mode, weighted):
    tables = filled([(table, dim)], alignment)
    indices, offsets = draw(100, lowest=-1)
    options = {"mode": mode, "weights": torch.randn(len(indices)) if weighted else None}
    expected = tables.prepare(indices, offsets, **options)()
    arrays = (tables.views[0], indices, offsets)
    options |= {"format": table, "dim": dim, "pruned": True}
    got = ks.embedding_bag(*arrays, **options)
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-4)
    if mode == "sum":
        kernel = "embedding_bag.reference.scalar"
        got = ks.embedding_bag(*arrays, kernel=kernel, **options)
        assert torch.equal(got, expected)


@pytest.mark.parametrize("alignment", [1, 16])
def test_a_group_of_mixed_tables(alignment):
    shapes = [(table, dim) for dim in (8, 64, 100) for table in ("f32", "f16", *QUANTISED)]
    tables = filled(shapes, alignment)
    indices, offsets = draw(len(shapes) * 7)
    expected = tables.prepare(indices, offsets)()
    pairs = zip(shapes, tables.views, strict=True)
    group = ks.EmbeddingGroup(
        ks.Feature(view, format=table, dim=dim) for (table, dim), view in pairs
    )
    got = group(indices, offsets)
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-4)
