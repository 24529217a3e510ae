"""The example that trains, packs and serves a text classifier runs in a reduced form."""

import re

import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402

from examples.classifier import train  # noqa: E402


@pytest.fixture(autouse=True)
def reduced(monkeypatch):
    monkeypatch.setattr(train, "ROWS", 1 << 15)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)


def test_it_learns_as_torch_does_and_packing_keeps_the_accuracy(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["train.py", "--steps=60"])
    train.main()
    out = capsys.readouterr().out
    theirs, ours, packed = map(float, re.findall(r"held out ([\d.]+)%", out))
    assert theirs > 50
    assert [ours, packed] == pytest.approx([theirs] * 2, abs=2)
    assert f"email: {train.QUERIES[1]}" in out


def test_it_fails_if_the_curves_differ(monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py", "--steps=10"])
    monkeypatch.setattr(kt.optim, "Adagrad", kt.optim.RowwiseAdagrad)
    with pytest.raises(SystemExit, match="the curves differ"):
        train.main()
