"""What a target's record changes in a generated bag kernel. Results alone would not show it."""

from manifests import HEAD, entry

from codegen import families, manifest
from codegen.render import render


def source(target, table, dim):
    text = HEAD + entry(f'target = "{target}"', f'table = "{table}"', f"dim = {dim}")
    pack = manifest.parse(text, families.shipped()).pack
    return render(pack, {})[pack.kernels[0].path]


def test_the_last_load_of_an_odd_row_overlaps_the_one_before():
    for target, last_bytes in {"avx512": 64, "avx2": 32, "neon": 16}.items():
        assert f"Floats::load(row + {21 * 4 - last_bytes})" in source(target, "f32", 21)


def test_a_row_shorter_than_a_vector_is_loaded_in_part():
    assert "Floats::load(row + 0, 5)" in source("avx512", "f32", 5)


def test_small_codes_are_decoded_by_a_permute_on_avx512_alone():
    assert "convert_low<4>" in source("avx512", "u4_rowwise", 32)
    assert "convert_low<2>" in source("avx512", "u2_rowwise", 64)
    assert "convert_low" not in source("avx2", "u4_rowwise", 32)


def test_a_row_of_one_tile_gets_the_short_walk():
    widest = {"avx2": 128, "avx512": 384, "neon": 96}
    for target, dim in widest.items():
        assert "using WholeTile" in source(target, "f32", dim)
        assert "using WholeTile" not in source(target, "f32", dim + 1)
        assert "using WholeTile" not in source(target, "f32", '"any"')
