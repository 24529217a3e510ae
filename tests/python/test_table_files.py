"""Saving and loading tables. tests/table_file has the bad files, for both readers."""

import dataclasses
import math
import os
import pickle
import random
import resource
import signal
import tracemalloc

import kernstamp as ks
import numpy as np
import pytest
from kernstamp._table_file import source
from numpy.testing import assert_array_equal

TABLE = np.random.default_rng(0).standard_normal((37, 32), dtype=np.float32)
NAMES = ["", "用户", "🙂", 'a"b\\', "a\0b", "\n", "é", "e\u0301", "__metadata__", "x"]
NAMES += ["x.scale_bias", "x.pruning_map", "__metadata__.table", "kernstamp.version", "[" * 99]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tables.safetensors"


@pytest.fixture
def again(path, monkeypatch):
    """Saves and loads one table, in chunks of a few rows."""
    monkeypatch.setattr(source, "_CHUNK_BYTES", 500)

    def round_trip(table):
        ks.save_tables(path, {"t": table})
        return ks.load_tables(path)["t"]

    return round_trip


def random_feature(draw):
    format = draw.choice(["f32", "f16", "bf16", "u8", "u8_rowwise", "u4_rowwise", "u2_scale_first"])
    rows, dim = draw.randint(1, 37), draw.choice([4, 12, 32])
    packed = ks.quantize(TABLE[:rows, :dim], format)
    table, pairs = packed if isinstance(packed, tuple) else (packed, None)
    ids = np.array([draw.randrange(-1, rows) for _ in range(rows + 2)], np.int32)
    return ks.Feature(
        table,
        format=format,
        mode=draw.choice(["sum", "mean", "max", "mean_by_weight"]),
        padding_idx=draw.choice([None, 0, -1]),
        bag_size=3,
        dim=dim,
        scale_bias=pairs,
        pruned=draw.choice([False, True]),
        pruning_map=draw.choice([None, ids]),
    )


@pytest.mark.parametrize("seed", range(8))
def test_every_field_name_and_place_survives(path, seed):
    draw = random.Random(seed)
    saved = {name: random_feature(draw) for name in draw.sample(NAMES, len(NAMES))}
    ks.save_tables(path, saved)
    loaded = ks.load_tables(path)
    assert [*loaded] == [*saved]
    for ours, theirs in zip(loaded.values(), saved.values(), strict=True):
        for field in dataclasses.fields(ks.Feature):
            got, given = getattr(ours, field.name), getattr(theirs, field.name)
            if isinstance(given, np.ndarray):
                assert (got.tobytes(), got.flags.writeable) == (given.tobytes(), False)
                assert got.ctypes.data % math.gcd(got.nbytes, 64) == 0
            else:
                assert (got, type(got)) == (given, type(given))
    indices = [0] * (3 * len(NAMES))
    pooled = ks.EmbeddingGroup(loaded.values())(indices)
    assert_array_equal(pooled, ks.EmbeddingGroup(saved.values())(indices))


def test_the_safetensors_package_reads_it_and_may_write_it_again(path):
    library = pytest.importorskip("safetensors.numpy")
    codes, pairs = ks.quantize(TABLE, "u8")
    saved = {
        "用户": ks.quantize(TABLE[:, :3], "u8_rowwise"),
        "half": ks.quantize(TABLE, "f16"),
        "apart": ks.Feature(codes, scale_bias=pairs, pruning_map=[1, -1], mode="mean"),
    }
    ks.save_tables(path, saved)
    expected = {"用户": saved["用户"], "half": TABLE.astype("f2"), "apart": codes}
    expected |= {"apart.scale_bias": pairs, "apart.pruning_map": np.int32([1, -1])}
    tensors = library.load_file(path)
    assert tensors.keys() == expected.keys()
    for key, array in expected.items():
        assert_array_equal(tensors[key], array, strict=True)
    with library.safe_open(path, "np") as file:
        metadata = file.metadata()
    assert (metadata["kernstamp.version"], metadata["kernstamp.2.mode"]) == ("1", "mean")

    library.save_file({**tensors, "other": np.zeros(3)}, path, {**metadata, "by": "a test"})
    assert_array_equal(ks.load_tables(path)["apart"].scale_bias, pairs)


def test_a_loaded_table_knows_its_format(again):
    loaded = again(ks.quantize(TABLE[:, :16], "u8_rowwise"))
    assert (type(loaded.table), loaded.format, loaded.dim) == (ks.PackedTable, "u8_rowwise", 16)
    with pytest.raises(ks.Error, match="packed as u8_rowwise"):
        ks.embedding_bag(loaded.table, [0], [0, 1], format="u4_rowwise")
    assert pickle.loads(pickle.dumps(loaded)).table.format == "u8_rowwise"


def test_features_go_on_sharing_their_arrays(path):
    codes, pairs = ks.quantize(TABLE, "u8")
    first = ks.Feature(codes, scale_bias=pairs, pruning_map=[0, 1])
    saved = {"a": TABLE, "b": ks.Feature(TABLE[:], dim=5), "copy": TABLE.copy(), "top": TABLE[:9]}
    ks.save_tables(path, {**saved, "c": first, "d": dataclasses.replace(first, mode="max")})
    a, b, copy, top, c, d = ks.load_tables(path).values()
    assert (a.table is b.table, b.dim, len(top.table)) == (True, 5, 9)
    assert not np.shares_memory(a.table, copy.table)
    assert all(getattr(c, n) is getattr(d, n) for n in ("table", "scale_bias", "pruning_map"))


def test_any_layout_is_saved_whole(again):
    repeated = np.broadcast_to(TABLE[0], (9, 32))
    views = [np.asfortranarray(TABLE), TABLE[:, 3:9], TABLE[::-2, ::3], repeated, TABLE[:0]]
    for table in (*views, TABLE.astype(">f4"), TABLE.astype(">f2"), TABLE.tolist()):
        assert_array_equal(again(table).table, table)
    spaced = ks.allocate_table(37, 32, "u4_rowwise", gaps=True)
    spaced[:] = packed = ks.quantize(TABLE, "u4_rowwise")
    assert not spaced.flags.c_contiguous
    assert_array_equal(again(spaced).table, packed)
    for format in ("u4_rowwise", "f32"):
        padded = np.pad(np.asarray(packed := ks.quantize(TABLE, format)), [(0, 0), (0, 3)])
        assert again(ks.Feature(padded, format=format, dim=32)).table.tobytes() == packed.tobytes()
    assert again(ks.Feature(TABLE, pruning_map=[])).pruning_map.shape == (0,)


def test_each_kind_of_array_is_saved(again, kind):
    codes, pairs = ks.quantize(TABLE, "u8")
    ids = np.arange(-1, 300, dtype=np.int32) % 37
    given = ks.Feature(kind.make(codes), scale_bias=kind.make(pairs), pruning_map=kind.make(ids))
    loaded = again(given)
    assert_array_equal(loaded.table, codes)
    assert_array_equal(loaded.scale_bias, pairs)
    assert_array_equal(loaded.pruning_map, ids)


@pytest.mark.parametrize("kind", ["torch", "torch_cuda"], indirect=True)
def test_torchs_own_tables_are_saved(again, path, kind):
    import kernstamp.torch as kt
    import torch

    table = kind.make(TABLE)
    assert_array_equal(again(torch.nn.Parameter(table.T)).table, TABLE.T)
    assert_array_equal(again(table._neg_view()).table, -TABLE)
    ids = again(ks.Feature(table, pruning_map=kind.make(np.int64([5, -1])))).pruning_map
    assert_array_equal(ids, np.int32([5, -1]), strict=True)
    bag = kt.EmbeddingBag.from_pretrained(table).quantize("u4_rowwise")
    assert_array_equal(
        ks.dequantize(again(bag.weight).table), kind.fetch(ks.dequantize(bag.weight))
    )
    halves = table.bfloat16()[:, 1:]
    assert_array_equal(ks.dequantize(again(halves).table), kind.fetch(halves.float()))
    with pytest.raises(ks.Error, match="'t': format: it is 'f16', but the table holds bfloat16"):
        again(ks.Feature(halves, format="f16"))
    stored = pytest.importorskip("safetensors.torch").load_file(path)["t"]
    torch.testing.assert_close(stored, halves.cpu(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.astype("f8"), "table: it holds float64"),
        (TABLE[0], "table: its shape is"),
        ("weights.bin", "table: "),
        (np.zeros((2, 12), "u1"), "format: a table of uint8 needs one of"),
        (ks.quantize(TABLE, "u8"), "it is a pair"),
        (ks.quantize(TABLE, "u8")[0], "scale_bias: the format u8 needs it"),
        (ks.quantize(TABLE, "u8_rowwise")[:, :20], "table: it has only some of the columns"),
        (ks.Feature(ks.quantize(TABLE, "u8_rowwise"), format="u4_rowwise"), "format: it is 'u4_"),
        (ks.Feature(TABLE, dim=33), "dim: 33 columns"),
        (ks.Feature(TABLE, mode="unpooled"), "mode: it is 'unpooled'"),
        (ks.Feature(TABLE, mode=None), "mode: it is None"),
        (ks.Feature(TABLE, padding_idx=37), "padding_idx: it is '37'"),
        (ks.Feature(TABLE, bag_size=0), "bag_size: it is 0"),
        (ks.Feature(TABLE, scale_bias=TABLE[:, :2]), "scale_bias: the format f32 takes none"),
        (ks.Feature(TABLE, pruning_map=[0.5]), "pruning_map: it holds float64"),
        (ks.Feature(TABLE, pruning_map=[2**31]), "pruning_map: 2147483648 is past the range"),
    ],
)
def test_a_bad_table_is_named_and_the_old_file_stays(path, table, message):
    path.write_bytes(b"old")
    with pytest.raises(ks.Error, match=f"^table '名': {message}"):
        ks.save_tables(path, {"fine": TABLE, "名": table})
    assert ([*path.parent.iterdir()], path.read_bytes()) == ([path], b"old")


def test_bad_arguments_are_refused(path):
    for arguments, message in (
        ((path, [TABLE]), "tables: it is"),
        ((path, {1: TABLE}), "the name 1 is not Unicode text"),
        ((path, {"\ud800": TABLE}), "is not Unicode text"),
        ((path, {"x" * (6 << 20): TABLE}), "tables: its header would have .* at most 16777216"),
        (({"t": TABLE}, path), "path: it is"),
        ((path.parent, {"t": TABLE}), "it is not a regular file"),
    ):
        with pytest.raises(ks.Error, match=message):
            ks.save_tables(*arguments)
    assert not path.exists()


def test_a_full_disk_is_named_and_the_old_file_stays(path):
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write {path}"):
            ks.save_tables(path, {"t": TABLE})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert ([*path.parent.iterdir()], path.read_bytes()) == ([path], b"old")


def test_a_loaded_file_may_be_saved_over_through_a_link(path):
    ks.save_tables(path, {"old": TABLE})
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    loaded = ks.load_tables(link)
    ks.save_tables(link, {"new": -TABLE, **loaded})
    assert_array_equal(loaded["old"].table, TABLE)
    assert_array_equal([own.table for own in ks.load_tables(path).values()], [-TABLE, TABLE])
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


def test_neither_saving_nor_loading_copies_a_table(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # It would only take time.
    table = np.broadcast_to(TABLE[0], (1 << 19, 32))
    tracemalloc.start()
    try:
        ks.save_tables(path, {"t": table})
        loaded = ks.load_tables(path)["t"].table
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 4
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(7).tobytes())
    assert loaded[-1, -2:].tolist() == [TABLE[0, -2], 7]
