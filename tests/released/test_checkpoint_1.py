"""Checkpoints of version 1 still load, go on as they did, and become table files."""

from pathlib import Path

import kernstamp as ks
import pytest

torch = pytest.importorskip("torch")
load_file = pytest.importorskip("safetensors.torch").load_file
import kernstamp.torch as kt  # noqa: E402
from released.checkpoint_1_model import make, step  # noqa: E402

FOLDER = Path(__file__).with_name("checkpoint_1")
VALUES = load_file(FOLDER / "values.safetensors")


def test_one_rank_takes_the_step_that_two_took(one_rank):
    model, optimizers = make()
    assert kt.load_checkpoint(FOLDER, model, optimizers) == {"step": 2}
    users, items = model["bags"].parameters()
    assert torch.equal(users, VALUES["users"]) and torch.equal(items.float(), VALUES["items"])
    step(model, optimizers)
    torch.testing.assert_close(users, VALUES["users.next"])
    torch.testing.assert_close(items, VALUES["items.next"].bfloat16())
    torch.testing.assert_close(model["top"].weight, VALUES["top.next"])


def test_its_tables_keep_their_values_modes_and_padding(tmp_path):
    kt.export_tables(FOLDER, tmp_path / "tables.safetensors")
    tables = ks.load_tables(tmp_path / "tables.safetensors")
    assert [(name, own.format, own.mode, own.padding_idx) for name, own in tables.items()] == [
        ("users", "f32", "mean", 0),
        ("items", "bf16", "max", None),
    ]
    assert tables["users"].table.tolist() == VALUES["users"].tolist()
    assert ks.dequantize(tables["items"].table).tolist() == VALUES["items"].tolist()
