"""What the generator derives for keyswitches, and what it refuses."""

from pathlib import Path

import pytest

from codegen import families, manifest
from codegen.errors import GeneratorError
from codegen.families.lwe import cpu, cuda
from codegen.families.lwe.decomposition import Decomposition
from codegen.model import Pack
from codegen.render import render


def load(folder: Path, entry: str) -> Pack:
    path = folder / "kernels.toml"
    path.write_text(f'version = 1\n[[kernels]]\nfamily = "lwe"\n{entry}\n')
    return manifest.load(path, families.shipped())


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('words = "u32"\nbase_log = 2\nlevels = 16', "at least 32, but u32 words allow 31"),
        ('words = "u32"\nbase_log = 15\nlevels = 3', "at least 45"),
        ('words = "u64_u32"\nbase_log = 33', "at least 33, but u64_u32 words allow 32"),
        ("base_log = 0", "both be 0"),
        ('words = "u64_u32"\nbase_log = 0\nlevels = 0', "with no keyswitch"),
    ],
)
def test_illegal_sets_are_refused(tmp_path: Path, entry: str, message: str) -> None:
    with pytest.raises(GeneratorError, match=f"entry 1.*{message}"):
        load(tmp_path, entry)


def test_sets_of_one_schedule_share_a_file(tmp_path: Path) -> None:
    files = render(load(tmp_path, 'target = "cuda"\nbase_log = [3, 24]\nlevels = [1, 2]'))
    (source,) = (text for path, text in files.items() if path.endswith(".cu"))
    assert source.count("extern constexpr KernelCode") == 4
    assert source.count("using Many = Many3;") == 2


@pytest.mark.parametrize(("planes", "steps"), [(1, 2056), (2, 687), (3, 412)])
def test_a_slice_is_the_longest_whose_sums_fit(planes: int, steps: int) -> None:
    assert cuda.Block("", planes, 2, 4, 1).max_steps == steps
    worst_step = 32 * sum(255 * piece for piece in [*[255] * (planes - 1), 128])
    assert steps * worst_step < 2**31 <= (steps + 1) * worst_step


def test_limbs_take_only_digits_whose_sums_fit() -> None:
    # 128 rows of -2^15 times -2^9 would make 2^31.
    assert cpu.max_limb_base_log(64) == 9
    assert cpu.max_limb_base_log(128) == 8


def test_only_the_avx512_kernels_need_vnni(tmp_path: Path) -> None:
    needs = {kernel.target: kernel.features for kernel in load(tmp_path, "").kernels}
    assert needs == {"avx2": (), "avx512": ("avx512vnni",), "cuda": ()}


def test_a_digits_bytes_are_fused_up_to_three() -> None:
    widths = [None, 1, 8, 9, 16, 17, 24, 63]
    fused = [cuda.fused_planes(Decomposition(64, 64, bits, 1)) for bits in widths]
    assert fused == [1, 1, 1, 2, 2, 3, 3, 3]
