"""examples/ftrl declares an optimiser outside the checkout, tests it, and uses it from torch."""

import pickle
import re
import runpy

import kernstamp as ks
import pytest
from manifests import edit
from projects import example

from codegen import families, manifest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from torch_models.training import close, draw, snapshot, three_tables, train, twins  # noqa: E402


def declarations(path):
    given = (
        kernel.problem.get("optimizer")
        for kernel in manifest.load(path, families.shipped()).kernels
    )
    return [each.record for each in given if each == "ftrl"]


def test_it_is_packed_checked_traced_and_trained_with(
    device, cli, python, tmp_path, monkeypatch, capsys
):
    folder = example("ftrl", tmp_path)
    targets = ["scalar", "cuda"] if device == "cuda" else ["scalar"]  # Fewer are quicker to build.
    edit(folder / "kernels.toml", 'family = "training"', f'family = "training"\ntarget = {targets}')
    cli("pack", folder / "kernels.toml")
    check = python("-m", "pytest", "-q", folder, KERNSTAMP_TRACE="trace.toml")
    assert "1 passed" in check.communicate()[0]
    assert declarations(tmp_path / "trace.toml")[0] == declarations(folder / "kernels.toml")[0]

    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runpy.run_path("clicks.py")
    useful, others = re.findall(r"kept (\d+) of .* and (\d+) others", capsys.readouterr().out)[0]
    assert int(useful) > 90 > int(others)

    # The defaults come from the pack, and a copy goes on where the original stopped.
    model, ids, results = three_tables(), [draw("cpu") for _ in range(2)], []
    for place in dict.fromkeys(["cpu", device]):
        ours = twins(model, place)[0]
        optimizer = kt.optim.RowOptimizer(ours.parameters(), "ftrl", l1=0.5)
        assert [optimizer.param_groups[0][key] for key in ("lr", "l1")] == [0.1, 0.5]
        train(ours, optimizer, [ids[0].to(place)])
        for pair in (pickle.loads(pickle.dumps((ours, optimizer))), (ours, optimizer)):
            train(*pair, [ids[1].to(place)])
            results.append(snapshot(*pair))
    close(results, results[:1] * len(results), check_device=False)
    with pytest.raises(ks.Error, match="lr > 0"):
        kt.optim.RowOptimizer(ours.parameters(), "ftrl", lr=0)
