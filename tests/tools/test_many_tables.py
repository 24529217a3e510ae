"""The benchmark of groups runs on small sets, and refuses to time a wrong result."""

import json
import tomllib

import kernstamp as ks
import pytest
from lib.bench import results
from lib.setup import ROOT

torch = pytest.importorskip("torch")

from lib.bench.table_sets import SETS  # noqa: E402

from benchmarks import many_tables  # noqa: E402

SMALL = {
    name: own._replace(
        tables=[table._replace(rows=min(table.rows, 301)) for table in own.tables[:12]],
        batches=(32, 70),
    )
    for name, own in SETS.items()
}


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    """No test reads a time, and the exact sums are slow."""
    for name, count in {"WARM_UPS": 1, "SAMPLES": 2, "CHECKED_SAMPLES": 6}.items():
        monkeypatch.setattr(many_tables, name, count)


def cases_of(capsys, wanted):
    many_tables.main(wanted, "cpu", SMALL)
    lines = capsys.readouterr().out.splitlines()
    marked = [line.removeprefix(results.MARK) for line in lines if line.startswith(results.MARK)]
    return [results.case_from(json.loads(line)) for line in marked]


def test_each_case_has_a_floor_or_the_time_to_queue_it(capsys):
    cases = cases_of(capsys, "")
    assert len({case.name for case in cases}) == len(cases) == 72
    assert {(case.group.split("/")[2], case.times[1].role) for case in cases} == {
        ("many_float", "floor"),
        ("many_quantised", "floor"),
        ("many_long", "floor"),
        ("group_of_one", "floor"),
        ("many_queued", "variant"),
    }


def test_a_filter_picks_cases(capsys):
    (case,) = cases_of(capsys, "queued/.*/f16/32_zipf/")
    assert case.name == "embedding_bag/cpu/many_queued/dlrm/f16/32_zipf"


@pytest.mark.parametrize("format", ["f32", "u4_scale_first"])
def test_a_wrong_result_is_not_timed(capsys, monkeypatch, format):
    class Wrong(ks.EmbeddingGroup):
        def __call__(self, *arguments, **options):
            result = super().__call__(*arguments, **options)
            result[-1, -1] += 0.1
            return result

    monkeypatch.setattr(ks, "EmbeddingGroup", Wrong)
    with pytest.raises(AssertionError, match=f"ranking/{format}/70_zipf: "):
        cases_of(capsys, f"ranking/{format}/70_zipf")


def test_each_case_with_no_long_bags_is_recorded_on_both_cards(monkeypatch):
    names = set()

    def note(suite, format, cells):
        names.update(name for cell in cells for name in suite.cases(format, *cell) if name)

    monkeypatch.setattr(many_tables.Suite, "run_format", note)
    for name, each in SETS.items():
        many_tables.Suite(name, each, "gpu/(?!many_long)", "gpu").run()
    cards = tomllib.loads((ROOT / "benchmarks/best_known.toml").read_text())
    for card in ("H100", "H200"):
        assert names == {name for name in cards[card]["FBGEMM 1.6"] if "training/" not in name}
