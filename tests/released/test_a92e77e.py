"""What users stored or wrote with release a92e77e still works."""

import pickle
import shutil
from pathlib import Path

import kernstamp as ks
import numpy as np
import pytest
from lib.setup import MAIN_BUILD
from numpy.testing import assert_allclose, assert_array_equal
from projects import PYTHON, QUICK, build_and_test, run

RELEASE = Path(__file__).parent / "a92e77e"
TABLES = dict(np.load(RELEASE / "tables.npz"))
FORMATS = [name.removesuffix(".values") for name in TABLES if name.endswith(".values")]
INDICES, OFFSETS = TABLES["indices"], TABLES["offsets"]


def sums_of(values):
    return [values[bag].sum(0) for bag in np.split(INDICES, OFFSETS[1:-1])]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    run("cmake", "--install", MAIN_BUILD, "--prefix", folder)
    return folder


@pytest.mark.parametrize("name", ["manifest", "trace", "tuned"])
def test_a_manifest_gives_its_kernels(cli, name):
    listed = cli("list", "--json", "--manifest", RELEASE / f"{name}.toml")
    pinned = (RELEASE / f"{name}.kernels").read_text().split()
    assert set(pinned) - {kernel["name"] for kernel in listed} == set()


def test_a_trace_is_added_to(python, cli, tmp_path):
    trace = Path(shutil.copy(RELEASE / "trace.toml", tmp_path))
    program = "import kernstamp as ks; ks.embedding_bag([[1.0] * 7], [0], [0, 1])"
    assert python("-c", program, KERNSTAMP_TRACE=trace.name).communicate() == ("", "")
    assert trace.read_text().startswith((RELEASE / "trace.toml").read_text())
    assert "\ndim = 7\n" in trace.read_text()
    assert cli("list", "--json", "--manifest", trace, "family=solve")


@pytest.mark.parametrize("format", FORMATS)
def test_a_packed_table_keeps_its_meaning(format):
    packed, values = TABLES[format], TABLES[f"{format}.values"]
    pairs = TABLES.get(f"{format}.scale_bias")
    assert_array_equal(ks.dequantize(packed, format, scale_bias=pairs), values)
    pooled = ks.embedding_bag(packed, INDICES, OFFSETS, format=format, scale_bias=pairs)
    assert_allclose(pooled, sums_of(values), atol=1e-5)
    again = ks.quantize(TABLES["table"], format)
    assert_array_equal(again if pairs is None else again[0], packed)


@pytest.mark.parametrize("format", [*(name for name in FORMATS if name != "u8"), "floats"])
def test_a_state_dict_loads_and_keeps_its_keys(torch, format):
    import kernstamp.torch as kt

    state = torch.load(RELEASE / "states.pt", weights_only=True)[format]
    bag = kt.EmbeddingBag(6, 8, mode="sum")
    (bag if format == "floats" else bag.quantize(format)).load_state_dict(state)
    with torch.no_grad():
        pooled = bag(torch.tensor(INDICES), torch.tensor(OFFSETS[:-1]))
    assert_allclose(pooled, sums_of(TABLES.get(f"{format}.values", TABLES["table"])), atol=1e-5)
    torch.testing.assert_close(dict(bag.state_dict()), dict(state), atol=0, rtol=0)


def test_a_pickled_model_gives_its_results(torch):
    saved = torch.load(RELEASE / "model.pt", weights_only=False)
    model, ids = saved["model"], saved["ids"]
    for name, module in model.items():
        with torch.no_grad():
            got = module(ids.view(-1), torch.arange(5)) if name == "group" else module(ids)
        torch.testing.assert_close(got, saved["results"][name])
    state = model.state_dict()
    assert state["packed.weight"].data_ptr() == state["twin.weight"].data_ptr()
    assert (model["packed"].format, model["floats"].wait) == ("u4_rowwise", False)


def test_pickled_sharded_bags_give_their_results(torch, one_rank):
    bags = pickle.loads((RELEASE / "sharded.pickle").read_bytes())
    (pooled,) = bags(torch.tensor([0, 2, 4, 1, 5]), torch.tensor([0, 3, 5]))
    wanted = [TABLES["table"][[0, 4]].mean(0), TABLES["u8_rowwise.values"][[1, 5]].sum(0)]
    assert_allclose(pooled, np.concatenate(wanted), atol=1e-5)


def test_pickled_values_load():
    feature, parameters = pickle.loads((RELEASE / "values.pickle").read_bytes())
    assert parameters == ks.lwe.parameters("default_2_2")
    assert_array_equal(ks.EmbeddingGroup([feature])([2, 4], [0, 2]), TABLES["table"][4:5])


def test_the_c_interface_keeps_its_layouts_and_values(prefix, tmp_path):
    (library,) = prefix.glob("lib*/libkernstamp.so")
    flags = ["-std=c11", "-Wall", "-Werror", f"-I{prefix / 'include'}"]
    linking = [library, f"-Wl,-rpath,{library.parent}", "-o", tmp_path / "program"]
    run("cc", *flags, RELEASE / "c_interface.c", *linking)
    run(tmp_path / "program")


def test_the_example_family_builds_and_passes(prefix, tmp_path):
    project = shutil.copytree(RELEASE / "new_family", tmp_path / "project")
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", PYTHON, "-DCMAKE_BUILD_TYPE=Release", QUICK]
    shown = build_and_test(project, *options)
    assert "100% tests passed, 0 tests failed out of 2" in shown
