"""How the rows of a safetensors checkpoint are found and read."""

import json
import os
import zlib

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
from kernstamp.torch._safetensors import TensorFiles  # noqa: E402
from kernstamp.torch._versions import checksum_part  # noqa: E402

CPU = torch.device("cpu")
A, B = torch.arange(27.0).view(9, 3), -torch.arange(35.0).view(7, 5).bfloat16()


def table(path, name):
    with TensorFiles(path) as checkpoint:
        stored = checkpoint.find(name)
        return checkpoint.read(stored, 0, stored.rows, CPU)


def test_rows_are_read_as_the_safetensors_library_wrote_them(tmp_path):
    tensors = {"a": A, "b": B, "v": torch.zeros(3)}
    safetensors.save_file(tensors, path := tmp_path / "t.safetensors", {"by": "a test"})
    with TensorFiles(path) as file:
        for name in "ab":
            assert torch.equal(file.read(file.find(name), 2, 4, CPU), tensors[name][2:6])
    for name, message in {"v": "must be a matrix", "by": "unknown tensor 'by'"}.items():
        with pytest.raises(ks.Error, match=message):
            table(path, name)
    whole = path.read_bytes()
    for data, message in (
        (whole[:-1], "cut short"),
        (whole[:20], "not a safetensors"),
        (b"", "not a"),
    ):
        path.write_bytes(data)
        with pytest.raises(ks.Error, match=message):
            table(path, "b")


def test_a_tied_table_is_found_under_each_of_its_names(tmp_path):
    model = torch.nn.ModuleDict({name: torch.nn.EmbeddingBag(4, 2) for name in "abc"})
    model.b.weight = model.a.weight
    safetensors.save_model(model, path := tmp_path / "t.safetensors", {"c.weight": "a.weight"})
    for name, weight in model.state_dict().items():
        assert torch.equal(table(path, name), weight)


def test_a_table_file_is_judged_whole_and_its_metadata_makes_no_ties(tmp_path):
    ks.save_tables(path := tmp_path / "t.safetensors", {"a": A, "b": B, "__metadata__": A})
    assert torch.equal(table(path, "__metadata__"), A)
    assert torch.equal(table(path, "b"), B)
    with pytest.raises(ks.Error, match="unknown tensor"):
        table(path, "kernstamp.0.table")
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(ks.Error, match=r"t\.safetensors: it is cut short: table 'b'"):
        table(path, "a")


@pytest.fixture
def index(tmp_path):
    safetensors.save_file({"a": A}, tmp_path / "1.safetensors")
    safetensors.save_file({"b": B}, tmp_path / "2.safetensors", {"like_b": "b"})
    files = {"a": "1.safetensors", "other": "absent.safetensors", "b": "2.safetensors"}
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 9, "like_a": "a"}, "weight_map": files}))
    return path


def test_an_index_leads_to_the_files_that_are_needed(index):
    for name, expected in {"a": A, "b": B, "like_a": A, "like_b": B}.items():
        assert torch.equal(table(index, name), expected)
    with pytest.raises(ks.Error, match=r"index\.json: unknown tensor 'c'"):
        table(index, "c")
    with pytest.raises(FileNotFoundError, match=r"absent\.safetensors"):
        table(index, "other")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {', "is not valid JSON: .*line 1"),
        ("[]", "it has no weight_map"),
        ('{"weight_map": {"a": 1}}', "'a' is in 1, which"),
        ('{"weight_map": {"a": "../1.safetensors"}}', "not within its folder"),
        ('{"weight_map": {"a": "2.safetensors"}}', "2.safetensors: unknown tensor 'a'"),
    ],
)
def test_a_bad_index_is_refused(index, text, message):
    index.write_text(text)
    with pytest.raises(ks.Error, match=message):
        table(index, "a")


def test_a_file_that_takes_the_name_is_not_read_instead(tmp_path):
    safetensors.save_file({"a": A}, path := tmp_path / "t.safetensors")
    with TensorFiles(path) as file:
        stored = file.find("a")
        safetensors.save_file({"a": -A}, new := tmp_path / "new")
        new.replace(path)
        assert torch.equal(file.read(stored, 0, 9, CPU), A)


@pytest.mark.parametrize(("tensors", "time"), [({"a": -A}, 2), ({"z": -A}, 1), ({"a": A[:1]}, 1)])
def test_a_file_that_is_written_in_place_is_an_error(tmp_path, tensors, time):
    safetensors.save_file({"a": A}, path := tmp_path / "t.safetensors")
    os.utime(path, (1, 1))
    with TensorFiles(path) as file:
        stored = file.find("a")
        path.write_bytes(safetensors.save(tensors))
        os.utime(path, (time, time))
        with pytest.raises(ks.Error, match=r"t\.safetensors changed while it was read"):
            file.read(stored, 0, 9, CPU)


def test_the_parts_of_any_cut_give_the_tables_crc(index):
    with TensorFiles(index) as file:
        stored = file.find("a")
    for cut in range(len(A) + 1):
        parts = checksum_part(stored, 0, A[:cut]) ^ checksum_part(stored, cut, A[cut:])
        assert parts == zlib.crc32(A.numpy())
