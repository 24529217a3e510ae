"""The benchmarks of training run on small sets, and refuse to time a wrong update."""

import importlib
import json
import tomllib

import kernstamp as ks
import pytest
from lib.bench import results
from lib.setup import ROOT

torch = pytest.importorskip("torch")

import kernstamp.torch as kt  # noqa: E402
from lib.bench.table_sets import SETS, Table, TableSet  # noqa: E402

from benchmarks import cpu_training  # noqa: E402

SMALL = {
    name: own._replace(
        tables=[table._replace(rows=min(table.rows, 301)) for table in own.tables[:3]]
    )
    for name, own in SETS.items()
}
BATCHES = {"dlrm": (16,), "ranking": (20,)}
TINY = TableSet([Table(301, 8, 3)] * 2, (16,))


@pytest.fixture
def gpu_training(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    module = importlib.import_module("benchmarks.gpu_training")
    monkeypatch.setattr(module, "STEPPED", ("dlrm", 16))
    monkeypatch.setattr(module, "IN_A_ROW", 1)
    return module


@pytest.fixture(autouse=True)
def threads():
    """The benchmark of the CPU leaves torch with one."""
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def printed_cases(capsys):
    lines = capsys.readouterr().out.splitlines()
    marked = [line.removeprefix(results.MARK) for line in lines if line.startswith(results.MARK)]
    return [results.case_from(own) for own in map(json.loads, marked) if "times" in own]


def test_each_case_of_the_gpu_has_a_floor_and_its_variants(gpu_training, capsys):
    gpu_training.main("zipf", "cpu", SMALL, BATCHES)
    cases = printed_cases(capsys)
    assert len({case.name for case in cases}) == len(cases) == 12
    assert {(case.name.split("/")[2], *sorted({t.role for t in case.times})) for case in cases} == {
        ("update", "floor", "ours", "variant"),
        ("step", "floor", "ours", "variant"),
        ("step", "floor", "ours", "peer", "variant"),
    }


def test_each_case_of_the_gpu_is_recorded_on_both_cards(gpu_training, monkeypatch):
    names = set()
    for timer in ("time_update", "time_step"):
        monkeypatch.setattr(gpu_training, timer, lambda name, *_: names.add(name))
    monkeypatch.setattr(gpu_training, "STEPPED", ("dlrm", 512))
    monkeypatch.setattr(gpu_training.table_sets, "make_tables", lambda *_: [])
    monkeypatch.setattr(gpu_training.table_sets, "draw_bags", lambda *_: None)
    gpu_training.main("", "cpu")
    cards = tomllib.loads((ROOT / "benchmarks/best_known.toml").read_text())
    for card in ("H100", "H200"):
        recorded = {name for peer in cards[card].values() for name in peer if "training/" in name}
        assert recorded == {name.replace("/cpu/", "/gpu/") for name in names}


def test_each_case_of_the_cpu_has_its_peers(capsys):
    pytest.importorskip("fbgemm_gpu")
    cpu_training.main("zipf", TINY)
    cases = printed_cases(capsys)
    assert [case.name.split("/")[3] for case in cases] == ["sgd", "adagrad", "rowwise_adagrad"]
    assert all([time.role for time in case.times].count("peer") == 2 for case in cases)


def test_each_sharded_case_has_a_group_beside_it(one_rank, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    sharded_step = importlib.import_module("sharded_step")
    sharded_step.main("zipf", "cpu", TINY)
    cases = printed_cases(capsys)
    assert [case.times[1].who for case in cases] == ["a group"] * 2
    monkeypatch.setattr(kt.optim.SGD, "step", lambda _: None)
    with pytest.raises(AssertionError, match="not close"):
        sharded_step.main("/sgd/", "cpu", TINY)


def test_a_wrong_update_is_not_timed(gpu_training, monkeypatch, capsys):
    monkeypatch.setattr(ks.EmbeddingBackward, "update", lambda *_, **__: None)
    monkeypatch.setattr(kt.optim.SGD, "step", lambda _: None)
    for group in ("update", "step"):
        with pytest.raises(AssertionError, match="not close"):
            gpu_training.main(f"{group}/dlrm/sgd/", "cpu", SMALL, BATCHES)
    with pytest.raises(AssertionError, match="not close"):
        cpu_training.main("/sgd/", TINY)
    assert printed_cases(capsys) == []
