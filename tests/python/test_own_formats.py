"""A pack carries a manifest's own formats to Python."""

import contextlib
import os
import runpy
import subprocess
import sys
import tomllib

import kernstamp as ks
import numpy as np
import pytest
from kernstamp import _machine, _native
from lib.setup import MAIN_BUILD, ROOT
from manifests import edit
from numpy.testing import assert_allclose, assert_array_equal
from projects import example

from codegen import families, manifest

pytest.importorskip("ml_dtypes")
import format_models

EXAMPLE = (ROOT / "examples/own_format/kernels.toml").read_text()
MORE = (ROOT / "tests/embedding_bag/formats.toml").read_text()
RECORDS = [entry["table"] for text in (EXAMPLE, MORE) for entry in tomllib.loads(text)["kernels"]]
RECORDS.remove("fp8_rowwise")
RECORDS += [
    {"name": "mxfp8", "bits": 8, "code": "e4m3", "scale": "e8m0", "block": 32},
    {"name": "mxint8", "bits": 8, "code": "signed", "scale": "e8m0", "block": 32},
    {"name": "i2", "bits": 2, "code": "signed", "scale": "f16", "bias": "bf16", "block": 128},
    {"name": "centred", "bits": 8, "code": "unsigned", "zero": 128, "scale": "f16"},
    {"name": "fp4", "bits": 4, "code": "e2m1", "scale": "bf16", "place": "before"},
    {"name": "u8_bf16", "bits": 8, "code": "unsigned", "scale": "bf16", "bias": "bf16"},
    {"name": "sunk", "bits": 8, "code": "unsigned", "zero": 255, "scale": "f16", "bias": "bf16"},
]
BIASED = [each for each in RECORDS if each.get("bias") and each["bits"] == 8]
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["name"])


def unbuilt_entry(record):
    """A target of another architecture needs no compiler, and the reference then serves."""
    target = "avx2" if _machine.info()["cpu"]["target"] == "neon" else "neon"
    keys = ", ".join(f"{key} = {value!r}" for key, value in record.items())
    return f'[[kernels]]\nfamily = "embedding_bag"\ntarget = "{target}"\ntable = {{ {keys} }}\n'


def pack(path):
    command = [sys.executable, "-m", "kernstamp", "pack", path]
    unwatched = {**os.environ, "LD_PRELOAD": ""}  # ASan would only slow the compiler.
    subprocess.run(command, cwd=MAIN_BUILD / "python", env=unwatched, check=True)
    return path.with_suffix(".so")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = example("own_format", tmp_path_factory.mktemp("formats"))
    targets = ["avx2", "cuda"] if _machine.info()["cuda"]["gpus"] else ["avx2"]
    edit(made / "kernels.toml", 'dim = [64, "any"]', f'dim = 64\nindex = "i64"\ntarget = {targets}')
    with (made / "kernels.toml").open("a") as file:
        file.writelines(map(unbuilt_entry, RECORDS[1:]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(made))
        ks.load_pack(pack(made / "kernels.toml"))
        yield made


def test_the_example_runs_on_its_own_kernel_and_is_traced(folder, capsys, python, tmp_path):
    runpy.run_path(str(folder / "pool.py"))
    assert capsys.readouterr().out == "68 bytes a row, and an error of at most 0.027\n"
    assert python(folder / "pool.py", KERNSTAMP_TRACE="trace.toml").wait() == 0
    traced = manifest.load(tmp_path / "trace.toml", families.shipped()).kernels[0]
    assert dict(traced.formats) == {"i8_rowwise": _native.declaration_of("i8_rowwise")}


def test_signed_bytes_are_what_numpy_makes(folder, kind):
    rows = format_models.hard_rows(np.random.default_rng(0), 20, 64)
    scales = abs(rows).max(1, keepdims=True) / np.float32(127)
    codes = np.rint(rows / np.where(scales == 0, 1, scales)).astype(np.int8)
    packed = ks.quantize(kind.make(rows), "i8_rowwise")
    assert_array_equal(kind.fetch(packed), np.hstack([codes.view(np.uint8), scales.view(np.uint8)]))
    each = ks.embedding_bag(packed, [[row] for row in range(len(rows))], format="i8_rowwise")
    assert_array_equal(kind.fetch(each), codes * scales)


@each_record
@pytest.mark.parametrize("search", [False, True])
def test_each_value_gets_the_nearest_code_of_a_grid_that_fits(folder, record, search):
    rows = format_models.hard_rows(np.random.default_rng(1), 8, 256)
    packed = ks.quantize(rows, record["name"], search)
    values = format_models.decode(record, packed, 256)
    assert_array_equal(ks.dequantize(packed), values.astype(np.float32))
    sizes = abs(rows).max(1, keepdims=True)
    # ggml picks its codes before it rounds the scale and the bias.
    slack = sizes * 2e-3 + 1e-6 if record.get("rounding") else sizes * 1e-6
    assert (abs(values - rows) <= format_models.least_errors(record, packed, rows) + slack).all()
    most = {2: 0.7, 4: 0.25, 8: 0.13 if record["code"] in ("e4m3", "e5m2") else 0.01}
    errors = np.sqrt(((values - rows) ** 2).mean(1, keepdims=True))
    assert (errors <= most[record["bits"]] * sizes + 1e-7).all()


@pytest.mark.parametrize("record", BIASED, ids=lambda record: record["name"])
@pytest.mark.parametrize("start", [100.2, -100.2, 1000.3])
def test_a_narrow_row_far_from_zero_keeps_both_of_its_ends(folder, record, start):
    rows = np.linspace(start, start + 1, 128, dtype=np.float32)[None]
    values = ks.dequantize(ks.quantize(rows, record["name"]))
    step = np.diff(np.unique(values)).max(initial=0)
    assert abs(values - rows).max() <= step


@each_record
def test_a_finite_row_never_unpacks_to_infinity(folder, record):
    most = np.finfo(np.float32).max
    for low, high in ((-most, 0), (0, most), (-most / 2, most / 2), (most, most), (-3e38, 3e38)):
        rows = np.tile(np.float32([low, high]), (1, 64))
        with contextlib.suppress(ks.Error):
            assert np.isfinite(ks.dequantize(ks.quantize(rows, record["name"]))).all()


def test_the_command_line_knows_a_declared_format(folder):
    def printed(*arguments):
        command = [sys.executable, "-m", "kernstamp", *arguments]
        return subprocess.check_output(command, cwd=MAIN_BUILD / "python", text=True)

    built, written = folder / "kernels.so", folder / "kernels.toml"
    assert "mxfp8" in printed("explain", "embedding_bag", "table=mxfp8", "dim=64", "--pack", built)
    listed = printed("list", "table=i8_rowwise", "--manifest", written)
    assert "i8_rowwise" in listed
    assert "mxfp8" not in listed


def test_ggufs_q4_1_can_be_declared(folder):
    gguf = pytest.importorskip("gguf")
    rows = format_models.hard_rows(np.random.default_rng(2), 50, 64) + np.float32(0)
    expected = gguf.quants.quantize(rows, gguf.GGMLQuantizationType.Q4_1)
    assert_array_equal(ks.quantize(rows, "q4_1"), expected)


def test_one_group_has_them_all_beside_floats(folder, kind):
    random = np.random.default_rng(3)
    rows = random.standard_normal((9, 128), np.float32)
    packed = [ks.quantize(rows, name) for name in ("f32", *(each["name"] for each in RECORDS))]
    group = ks.EmbeddingGroup(ks.Feature(kind.make(np.asarray(p)), format=p.format) for p in packed)
    bags = random.integers(9, size=(len(packed), 3))
    weights = random.random(bags.shape, np.float32)
    offsets = np.arange(0, bags.size + 1, 3)
    got = group(*map(kind.make, (bags.ravel(), offsets)), weights=kind.make(weights.ravel()))
    expected = [w @ ks.dequantize(p)[ids] for p, ids, w in zip(packed, bags, weights, strict=True)]
    assert_allclose(kind.fetch(got)[0], np.concatenate(expected), atol=1e-5)


def test_a_model_is_packed_in_one_and_its_weights_get_a_gradient(folder):
    torch = pytest.importorskip("torch")
    import kernstamp.torch as kt

    bag = kt.convert(torch.nn.EmbeddingBag(5, 64, mode="sum"), "i8_rowwise")
    weights = torch.ones(1, 2, requires_grad=True)
    bag(torch.tensor([[4, 1]]), per_sample_weights=weights).sum().backward()
    torch.testing.assert_close(weights.grad[0], ks.dequantize(bag.weight)[[4, 1]].sum(1))


def test_a_name_cannot_get_another_meaning(folder, tmp_path):
    path = tmp_path / "other.toml"
    fresh = {**RECORDS[0], "name": "never_declared"}
    path.write_text(
        "version = 1\n" + unbuilt_entry(fresh) + unbuilt_entry({**RECORDS[0], "bits": 4})
    )
    with pytest.raises(ks.Error, match="an earlier pack declared the format i8_rowwise otherwise"):
        ks.load_pack(pack(path))
    assert "never_declared" not in _native.formats()
    assert ks.quantize(np.ones((1, 8)), "i8_rowwise").shape == (1, 12)


def test_a_table_file_keeps_each_record(folder, tmp_path):
    rows = np.random.default_rng(4).standard_normal((3, 128), np.float32)
    saved = {record["name"]: ks.quantize(rows, record["name"]) for record in RECORDS}
    ks.save_tables(tmp_path / "tables", saved)
    for name, feature in ks.load_tables(tmp_path / "tables").items():
        assert (feature.format, feature.dim) == (name, 128)
        assert_array_equal(ks.dequantize(feature.table), ks.dequantize(saved[name]))
    released = ks.load_tables(ROOT / "tests/released/table_file_1/declared.safetensors")
    assert ks.EmbeddingGroup(released.values())([0, 1], [0, 2]).tolist() == [[127, -3, 8, 11]]
