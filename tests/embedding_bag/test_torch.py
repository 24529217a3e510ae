"""Beside torch itself: its bytes, and its results."""

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")

from lib import torch_peer  # noqa: E402

TABLES = [*torch_peer.FLOATS, *torch_peer.QUANTISED]


def awkward_rows(dim):
    torch.manual_seed(dim)
    normal = torch.randn(300, dim)
    return torch.cat(
        [
            normal,
            normal * torch.logspace(-12, 3.5, 300)[:, None],
            normal[:, :1].expand(-1, dim),  # constant
            normal + 1000,
            torch.randint(1, 512, (300, dim)) / 2,  # ties
            normal * 1e-40,  # subnormal
            normal.half().float(),
        ]
    )


@pytest.mark.parametrize("dim", [4, 12, 64, 100, 1028])
@pytest.mark.parametrize("table", TABLES)
def test_packing_and_unpacking_give_torchs_bytes(table, dim):
    rows = awkward_rows(dim)
    expected = torch_peer.pack(table, rows)
    assert torch.equal(ks.quantize(rows, table), expected.view(torch.uint8))
    assert torch.equal(ks.dequantize(expected, table), torch_peer.unpack(table, expected))


def batch(table, dim):
    torch.manual_seed(1)
    offsets = torch.cat([torch.zeros(1, dtype=torch.long), torch.randint(30, (200,)).cumsum(0)])
    indices = torch.randint(50, (int(offsets[-1]),))
    return torch_peer.pack(table, torch.randn(50, dim)), indices, offsets


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("table", ["f32", *torch_peer.QUANTISED])
def test_the_references_sums_have_torchs_bits(table, weighted):
    packed, indices, offsets = batch(table, 64)
    weights = torch.randn(len(indices)) if weighted else None
    kernel = "embedding_bag.reference.scalar"
    out = ks.embedding_bag(packed, indices, offsets, format=table, weights=weights, kernel=kernel)
    assert torch.equal(out, torch_peer.pool(table, packed, indices, offsets, weights=weights))


@pytest.mark.parametrize("dim", [32, 100])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("table", TABLES)
def test_the_planned_kernel_agrees_with_torch_in_float64(table, mode, dim):
    packed, indices, offsets = batch(table, dim)
    out = ks.embedding_bag(packed, indices, offsets, format=table, mode=mode, padding_idx=7)
    exact = torch_peer.unpack(table, packed).double()
    expected = torch_peer.pool("f32", exact, indices, offsets, mode=mode, padding=7)
    torch.testing.assert_close(out.double(), expected, rtol=0, atol=0 if mode == "max" else 1e-4)


@pytest.mark.parametrize("output", ["f16", "bf16"])
def test_16_bit_output_is_torchs_rounding_of_the_f32_one(output):
    packed, indices, offsets = batch("bf16", 100)  # sums of these often tie
    wide, narrow = (ks.embedding_bag(packed, indices, offsets, output=o) for o in ("f32", output))
    assert torch.equal(narrow, wide.to(torch_peer.FLOATS[output]))


@pytest.mark.parametrize("table", TABLES)
def test_unpooled_rows_are_torchs_unpacked_ones(table):
    packed, indices, _ = batch(table, 64)
    out = ks.embedding_bag(packed, indices, format=table, mode="unpooled")
    assert torch.equal(out, torch_peer.unpack(table, packed)[indices])


def test_a_pruning_map_means_what_it_does_to_torch():
    packed, indices, offsets = batch("u8_rowwise", 64)
    mapping = torch.randint(-50, 50, (80,), dtype=torch.int32).clamp(min=-1)
    indices.random_(80)
    out = ks.embedding_bag(packed, indices, offsets, format="u8_rowwise", pruning_map=mapping)
    expected = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
        packed,
        indices,
        offsets,
        pruned_weights=True,
        compressed_indices_mapping=mapping,
        include_last_offset=True,
    )
    torch.testing.assert_close(out, expected, rtol=0, atol=1e-4)
