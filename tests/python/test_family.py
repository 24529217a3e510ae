"""Families of one's own, through the general binding."""

import os
import pickle
import subprocess
import sys

import kernstamp as ks
import numpy as np
import pytest
from kernstamp import _machine
from kinds import CPU_KINDS, GPU_KINDS, for_kinds, need_gpu
from lib.setup import MAIN_BUILD, ROOT
from manifests import HEAD

PRIME = 998244353
SEED = 2**64 - 2
FOLDERS = ["examples/new_family", "examples/ntt", "tests/family/blend"]
EVERY_KIND = for_kinds(*CPU_KINDS, *GPU_KINDS)
WRITABLE_KINDS = for_kinds("numpy", "torch", "dlpack", "torch_cuda", "cupy", "dlpack_cuda")


@pytest.fixture(scope="module", autouse=True)
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    targets = ["scalar", *(["cuda"] if "cuda" in _machine.models() else [])]
    entries = ['"row_norm"', '"ntt"', '"blend"\ntype = ["f32", "f64"]']
    text = "".join(f"[[kernels]]\ntarget = {targets}\nfamily = {each}\n" for each in entries)
    (folder / "m.toml").write_text(HEAD + text)
    flags = [f"--family-dir={ROOT / each}" for each in FOLDERS]
    own = {
        "PYTHONPATH": str(MAIN_BUILD / "python"),
        "XDG_CACHE_HOME": str(folder),
        "LD_PRELOAD": "",
    }
    command = [sys.executable, "-m", "kernstamp", "pack", folder / "m.toml", *flags]
    subprocess.run(command, env=os.environ | own, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        ks.load_pack(folder / "m.so")
    return folder / "m.so"


def mirrored(x, alpha, shift=-1):
    return alpha * x[..., ::-1] + (np.arange(x.shape[-1]) % 8 + shift).astype(x.dtype)


@EVERY_KIND
def test_the_skeleton_is_called_as_a_function(kind):
    x = np.random.default_rng(0).normal(size=(5, 33)).astype(np.float32)
    y = ks.family("row_norm")(kind.make(x))
    assert isinstance(y, kind.result_type)
    np.testing.assert_allclose(kind.fetch(y), x / np.linalg.norm(x, axis=1)[:, None], rtol=1e-5)


@for_kinds("numpy", "torch", "torch_cuda", "cupy")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_element_and_the_lengths_come_from_the_arrays(kind, dtype):
    x = np.arange(2 * 3 * 11, dtype=dtype).reshape(2, 3, 11)
    mirror = ks.family("blend").mirror
    y, totals = mirror(kind.make(x), 2, seed=SEED)
    np.testing.assert_array_equal(kind.fetch(y), mirrored(x, 2), strict=True)
    np.testing.assert_array_equal(kind.fetch(totals), x.sum(2, np.float64), strict=True)

    turned = kind.make(x).swapaxes(0, 1)
    out = kind.make(np.zeros((3, 2, 11), dtype))
    assert mirror(x=turned, alpha=0.5, shift=7, y=out, seed=0)[0] is out
    np.testing.assert_array_equal(kind.fetch(out), mirrored(x.swapaxes(0, 1), 0.5, 7))
    assert mirror(kind.make(x[:0]), 1, seed=0)[0].shape == (0, 3, 11)


@WRITABLE_KINDS
def test_the_ntt_is_the_sum_that_defines_it_and_works_in_place(kind):
    x = np.random.default_rng(1).integers(PRIME, size=(3, 64), dtype=np.uint32)
    w = pow(3, (PRIME - 1) // 64, PRIME)
    matrix = np.array([[pow(w, j * k, PRIME) for j in range(64)] for k in range(64)], object)
    ntt, data = ks.family("ntt"), kind.make(x)
    assert ntt.forward(data, prime=PRIME) is data
    assert kind.fetch(data).tolist() == (x.astype(object) @ matrix % PRIME).tolist()
    np.testing.assert_array_equal(kind.fetch(ntt.inverse(data, prime=PRIME)), x)


@WRITABLE_KINDS
def test_a_fault_has_its_position_and_leaves_its_row(kind):
    x = np.zeros((2, 16), np.uint32)
    x[0, 0], x[1, 3], x[1, 9] = 1, 17, 99
    data = kind.make(x)
    with pytest.raises(ks.Error, match=r"^data: element 19 is 17, not below the prime") as raised:
        ks.family("ntt").forward(data, prime=17)
    assert raised.value.numbers == {"position": 19, "value": 17}
    assert kind.fetch(data).tolist() == [[1] * 16, x[1].tolist()]


def test_a_queued_call_reports_its_fault_later_and_can_be_captured():
    torch = need_gpu()
    forward = ks.family("ntt").forward
    data = torch.tensor(np.full((1, 16), 17, np.uint32), device="cuda")
    forward(data, prime=17, wait=False)
    with pytest.raises(ks.Error, match="element 0 is 17"):
        ks.synchronize()

    x, graph, side = torch.ones(1, 2, 3, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        ks.family("blend").mirror(x, 2, seed=0, wait=False)
    with torch.cuda.graph(graph, stream=side):
        y, _ = ks.family("blend").mirror(x, 2, seed=0, wait=False)
    x.fill_(5)
    graph.replay()
    assert y.tolist() == [[[9, 10, 11]] * 2]


def test_calls_of_every_size_share_one_state(capfd):
    for count in (1, 10, 1000):
        ks.family("blend").count_up(count=count, seed=15, dim=3)
    assert capfd.readouterr().out == "set up\n"


def test_lists_and_calls_with_no_input():
    blend = ks.family("blend")
    assert blend.mirror([[[1, 2]]], 1, seed=0)[0].dtype == np.float64
    assert blend.mirror([[[1, 2]]], 1, seed=0, type="f32")[0].dtype == np.float32
    words = blend.count_up(count=2, seed=SEED, dim=1)
    np.testing.assert_array_equal(words.ravel(), np.uint64(SEED) - np.arange(0, 8, 2, np.uint64))


def test_a_result_joins_the_graph_of_its_input():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 4, requires_grad=True)
    with pytest.raises(ks.Error, match="x: kernstamp has no gradient"):
        ks.family("row_norm")(x).sum().backward()
    with torch.no_grad():
        assert ks.family("row_norm")(x).tolist() == [[0.5] * 4] * 2


X = np.ones((2, 3, 4), np.float32)
ROWS = np.zeros((2, 16), np.uint32)


def mirror(*arguments, **keywords):
    return ks.family("blend").mirror(*arguments, **{"seed": 0, **keywords})


def forward(*arguments, **keywords):
    return ks.family("ntt").forward(*arguments, **keywords)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mirror(X), "alpha: it must be given"),
        (lambda: mirror(alpha=1), "x: it must be given"),
        (lambda: mirror(X, 1, 2, 3), "mirror takes 3 arguments by position, and was given 4"),
        (lambda: mirror(X, 1, alpha=1), "alpha: it was given twice"),
        (lambda: mirror(X, 1, beta=1), "mirror has no argument or axis named 'beta'"),
        (lambda: mirror(X, "1"), "alpha: '1' is not one float64"),
        (lambda: mirror(X, 1, 2**31), "shift: it is 2147483648, but must be an integer from"),
        (lambda: mirror(X, 1, seed=2**64), "seed: .* from 0 to 18446744073709551615"),
        (lambda: mirror(X, 1, seed=13), "13 is unlucky"),
        (lambda: mirror(X, 1, type="f16"), "type: it is 'f16', but must be one of f32, f64"),
        (lambda: mirror(X, 1, type="f64"), "x: it holds float32, but must hold float64"),
        (lambda: mirror(X.astype(int), 1), "x: it holds int64, but must hold float32 or float64"),
        (lambda: mirror(X[0], 1), r"x: its shape is \(3, 4\), but it must be 3-D"),
        (
            lambda: mirror(X, 1, dim=5),
            r"x: its shape is \(2, 3, 4\), but must be \(batch, rows, 5\)",
        ),
        (lambda: mirror(X[..., :0], 1), "^x: dim: it is 0, but must be at least 1"),
        (lambda: mirror(X, 1, y=X[:1].copy()), r"y: .* but must be \(2, 3, 4\)"),
        (lambda: mirror(X, 1, y=X), "y: it overlaps x"),
        (lambda: mirror(X, 1, y=X.astype(float)), "y: it is float64 .* must be 3-D float32"),
        (lambda: mirror(X, 1, kernel="blend.none"), "kernel: no kernel named 'blend.none'"),
        (lambda: forward(ROWS), "prime: no array implies it, so give prime="),
        (lambda: forward(ROWS, prime=33), "prime: 33 is no prime below"),
        (lambda: forward(ROWS, prime=19), "prime: it is not 1 modulo n = 16"),
        (lambda: forward(np.zeros((1, 48), np.uint32), prime=97), "data: n: 48 is not 2"),
        (lambda: forward(np.zeros((2, 32), np.uint32)[:, ::2], prime=17), "must be contiguous"),
        (lambda: forward(np.broadcast_to(ROWS, (2, 16)), prime=17), "data: it is read-only"),
        (lambda: forward(ROWS.tolist(), prime=17), "a list is not an array that can be written"),
        (lambda: ks.family("ntt")(ROWS), "several operations: call one of forward, inverse"),
        (lambda: ks.family("blend").count_up(seed=0, dim=1), "count: no array implies it"),
        (lambda: ks.family("blend").count_up(seed=0, dim=1, count=2**62), "words: its size over"),
        (lambda: ks.family("blend").count_up(seed=0, dim=0, count=1), "^dim: it is 0"),
        (lambda: ks.family("fft"), "no loaded pack has the family 'fft'; they have blend, ntt"),
        (lambda: ks.family("solve"), "one of kernstamp's own"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ks.Error, match=message):
        call()


def test_a_family_describes_itself(cli, pack):
    ntt = pickle.loads(pickle.dumps(ks.family("ntt")))
    assert ntt.forward.__doc__.startswith("data: in and out, uint32 [batch, n]")
    assert ntt.explain(prime=17, n=16)["kernel"] == "ntt.pany.nany.scalar.u2"
    with pytest.raises(AttributeError, match="it has forward, inverse"):
        ntt.backward  # noqa: B018

    asked = ("explain", "blend", f"seed={SEED}", "dim=500")
    found = cli(*asked, "--pack", pack, "--json")
    assert found["problem"] == {"type": "f32", "seed": SEED, "dim": 500}
    assert (found["kernel"], found["choice"]) == ("blend.f32.sany.dany.scalar.w1", "any_size")
    assert "A family of your own needs --pack" in cli(*asked, status=2)
    assert "ntt needs prime=" in cli("explain", "ntt", "n=16", "--pack", pack, status=2)


def test_a_profiler_finds_each_kernels_name_in_the_loaded_file(pack):
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        (loaded,) = {line.split(None, 5)[5].strip() for line in maps if str(pack.parent) in line}
    functions = subprocess.check_output(["nm", "-C", loaded], text=True)
    assert "::row_norm_dany_scalar_u4(RowNormCall const&)" in functions
    assert "::ntt_pany_nany_scalar_u2_inverse(NttCall const&)" in functions
