"""Python and C give one verdict on each file. C's reader is that of C++."""

import ctypes
import json
import os
import random
import threading
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p

import kernstamp as ks
import numpy as np
import pytest
from lib.setup import MAIN_BUILD, ROOT

RELEASED = ROOT / "tests/released/table_file_1"
MODES = ["sum", "mean", "max", "mean_by_weight"]


class CFeature(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in (
            *("size", "format", "dim", "mode", "table", "table_bytes", "stride", "pairs"),
            *("pair_count", "has_padding", "padding", "pruned", "map", "map_count", "bag_size"),
        )
    )


def by_python(path):
    """Describes each table, or raises."""

    def described(name, own):
        rows = np.asarray(own.table).view(np.uint8)[:, : ks._native.row_bytes(own.format, own.dim)]
        beside = [b"" if a is None else a.tobytes() for a in (own.scale_bias, own.pruning_map)]
        settings = own.dim, own.mode, own.padding_idx, own.pruned, own.bag_size
        return name, rows.tobytes(), *beside, *settings

    return [described(*each) for each in ks.load_tables(path).items()]


@pytest.fixture(scope="module")
def by_c():
    path = MAIN_BUILD / "bindings/c/libkernstamp.so"
    if not (path.exists() and hasattr(c := ctypes.CDLL(path), "ks_table_file_open")):
        pytest.skip("this build has no kernstamp::table_file")
    c.ks_status_name.restype = c.ks_error_message.restype = c_char_p
    c.ks_table_file_name.restype, c.ks_table_file_feature.restype = c_void_p, POINTER(CFeature)

    def described(file, number):
        size, at = c_size_t(), ctypes.string_at
        name = at(c.ks_table_file_name(file, c_size_t(number), byref(size)), size.value).decode()
        own = c.ks_table_file_feature(file, c_size_t(number)).contents
        assert own.size == ctypes.sizeof(CFeature)
        c.ks_embedding_bag_row_bytes(c_int64(own.format), c_int64(own.dim), byref(size), None)
        starts = range(own.table, own.table + own.table_bytes, own.stride)
        rows = b"".join(at(start, size.value) for start in starts)
        beside = at(own.pairs, 4 * own.pair_count), at(own.map, 4 * own.map_count)
        padding = own.padding if own.has_padding else None
        settings = own.dim, MODES[own.mode], padding, bool(own.pruned), own.bag_size or None
        return name, rows, *beside, *settings

    def read(path):
        file, error = c_void_p(), c_void_p()
        try:
            if status := c.ks_table_file_open(bytes(path), byref(file), byref(error)):
                message, code = c.ks_error_message(error), c.ks_status_name(status)
                raise ks.Error(message.decode(), code.decode())
            return [described(file, number) for number in range(c.ks_table_file_count(file))]
        finally:
            c.ks_table_file_free(file)
            c.ks_error_free(error)

    return read


@pytest.fixture(params=["python", "c"])
def read(request):
    return by_python if request.param == "python" else request.getfixturevalue("by_c")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Returns the header and the data of a sound file."""
    path = tmp_path_factory.mktemp("sound") / "tables"
    codes, pairs = ks.quantize(np.eye(4), "u8")
    tables = {
        "用户": ks.Feature(np.eye(4, dtype="f4"), padding_idx=3),
        "items": ks.Feature(codes, scale_bias=pairs, pruning_map=[0, -1, 2], bag_size=2),
    }
    ks.save_tables(path, tables)
    whole = path.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    return whole[8:start], whole[start:]


def file_of(header, data):
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data


@pytest.fixture
def refusal(read, tmp_path):
    def refuse(content):
        (path := tmp_path / "bad").write_bytes(content)
        with pytest.raises(ks.Error, match=f"^{path}: ") as caught:
            read(path)
        return f"{caught.value} ({caught.value.code})"

    return refuse


@pytest.mark.parametrize("name", ["tables", "fixed_bags", "blocks_and_fp8"])
def test_c_reads_the_released_files_as_python_does(by_c, name):
    assert by_c(RELEASED / f"{name}.safetensors") == by_python(RELEASED / f"{name}.safetensors")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", "2", "of version 2, but this kernstamp reads version 1; upgrade"),
        ("version", None, "describes no tables; write it with kernstamp.save_tables"),
        ("tables", "9" * 18, "the metadata lacks kernstamp.2.name"),
        ("tables", "1", "unknown key 'kernstamp.1.bag_size'"),
        ("1.name", "用户", "table '用户': an earlier table has that name"),
        ("0.format", "q9", "table '用户': its format 'q9' is unknown; first load the pack that"),
        ("0.format", "界" * 999, "界...' is unknown"),
        ("0.format", "f16", "table '用户': its tensor '用户' is 2-D 'F32', but must be 2-D 'F16'"),
        ("1.declaration", "bits = 3", "table 'items': it was saved with another declaration"),
        ("0.dim", "5", "table '用户': dim: 5 columns of f32 take 20 bytes, but a row has 16"),
        ("0.dim", "4.0", "table '用户': dim: it is '4.0', but must be an integer"),
        ("0.dim", "9" * 9, "table '用户': dim is 999999999"),
        ("0.mode", "unpooled", "table '用户': mode: it is 'unpooled'"),
        ("1.padding_idx", "3", "table 'items': padding_idx: it is '3', but must be an integer"),
        ("1.scale_bias", None, "table 'items': scale_bias: the format u8 needs it"),
        ("1.scale_bias", "用户", "table 'items': scale_bias: its shape must be (4, 2)"),
        ("1.pruning_map", "x\n", "table 'items': the file lacks its tensor 'x\\x0a'"),
        ("0.padding", "1", "unknown key 'kernstamp.0.padding'"),
    ],
)
def test_bad_metadata_is_named(refusal, parts, key, value, message):
    header = json.loads(parts[0])
    own = {**header["__metadata__"], f"kernstamp.{key}": value}
    header["__metadata__"] = {key: value for key, value in own.items() if value is not None}
    assert message in refusal(file_of(json.dumps(header).encode(), parts[1]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"[96,112]", b"[60,76]", "table 'items' overlaps table '用户'"),
        (b"[112,124]", b"[100,112]", "'items.pruning_map' of table 'items' overlaps table 'items'"),
        (b"[96,112]", b"[112,96]", "table 'items': the shape of its tensor 'items' does not fit"),
        (b"[3]", b"[%d]" % (2**62 + 3), "table 'items': the shape of its tensor"),
        (b"[3]", b"[%d]" % 2**64, "entry 'items.pruning_map' is malformed"),
        (b"[3]", b"[3.0]", "entry 'items.pruning_map' is malformed"),
        (b"[3]", b"[true]", "entry 'items.pruning_map' is malformed"),
        (b"[3]", b'[3],"shape":[3]', "repeats the key 'shape'"),
        (b"[3]", b'[3],"more":"x"', "entry 'items.pruning_map' is malformed"),
        (b'version":"1"', b'version":1', "entry '__metadata__' is malformed"),
        (b'name":"items"', b'name":"\\ud800"', "its header"),
        (b'name":"items"', b'name":"\xff"', "its header is not valid JSON"),
        (b'{"__metadata__', b'\xef\xbb\xbf{"__metadata__', "its header is not a JSON object"),
        (b"]}}", b"]}}\0", "its header is not"),
    ],
)
def test_a_bad_header_is_named(refusal, parts, old, new, message):
    assert parts[0].count(old) == 1
    assert message in refusal(file_of(parts[0].replace(old, new), parts[1]))


def test_the_tensors_must_fill_the_file_and_be_aligned(refusal, parts):
    header, data = parts
    whole = file_of(header, data)
    for size in range(0, len(whole) - len(data), 37):
        assert "it is cut short" in refusal(whole[:size])
    assert "cut short: table '用户' needs 54 more bytes" in refusal(file_of(header, data[:10]))
    assert "of table 'items' needs 1 more" in refusal(whole[:-1])
    assert "it has 2 bytes after its last tensor" in refusal(whole + b"\0\0")
    with_hole = file_of(header.replace(b"[112,124]", b"[116,128]"), data + bytes(4))
    assert "no tensor has the bytes before tensor 'items.pruning_map'" in refusal(with_hole)
    odd = (len(header) + 1).to_bytes(8, "little") + header + b" " + data
    assert "table '用户' is not aligned to 4 bytes" in refusal(odd)


def test_a_header_has_a_limit(read, refusal, parts, tmp_path):
    (path := tmp_path / "largest").write_bytes(file_of(parts[0].ljust(16 << 20), parts[1]))
    assert len(read(path)) == 2
    for length in ((16 << 20) + 1, 2**64 - 1):
        assert "at most 16777216 (length_too_large)" in refusal(length.to_bytes(8, "little"))


def test_deep_nesting_fits_a_small_stack(refusal):
    said, deep = [], file_of(b'{"\\\\":{"shape":' + b'[{"]\\"]":' * 100_000, b"")
    usual = threading.stack_size(128 << 10)
    (thread := threading.Thread(target=lambda: said.append(refusal(deep)))).start()
    threading.stack_size(usual)
    thread.join()
    assert "malformed" in said[0]


def test_what_is_no_file_is_refused_at_once(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ks.Error, match="it is not a regular file"):
            read(path)
    with pytest.raises(ks.Error, match="absent: No such file") as caught:
        read(tmp_path / "absent")
    assert caught.value.code == "not_found"


def test_both_give_one_verdict_on_damaged_files(by_c, parts, tmp_path):
    def verdict(read):
        try:
            return read(path)
        except ks.Error as error:
            return error.code

    path, draw, accepted = tmp_path / "damaged", random.Random(0), 0
    pieces = [bytes([byte]) for byte in b'0123456789-+.e"\\[]{},: \t\n\0\x7f\xc3\xff']
    pieces += [b"", b"null", b"NaN", b"\\u0000", b"\\udc00", b"\\ud83d\\ude42", b"\xed\xa0\x80"]
    for _ in range(3000):
        header = bytearray(parts[0].rstrip())
        for _ in range(draw.choice([1, 1, 2])):
            at = draw.randrange(len(header))
            header[at : at + draw.choice([0, 1, 1, 3])] = draw.choice(pieces)
        path.unlink(missing_ok=True)
        path.write_bytes(file_of(bytes(header), parts[1]))
        found = verdict(by_python)
        assert found == verdict(by_c), header
        accepted += isinstance(found, list)
    assert accepted > 20
