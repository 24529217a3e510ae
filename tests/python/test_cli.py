import os
from pathlib import Path

import kernstamp as ks
import pytest
from kernstamp import _machine
from kernstamp._cli.kernels import kernels_of
from kernstamp.codegen import manifest
from kernstamp.codegen.families import shipped
from lib.setup import ROOT
from manifests import HEAD, entry, snapshot

AVX2 = pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="no AVX2 here")


@pytest.mark.parametrize(
    "command", ["", "generate", "export", "list", "explain", "info", "families", "tune", "pack"]
)
def test_help_has_examples(cli, command):
    assert f"examples:\n  kernstamp {command}" in cli(*command.split(), "--help")


def test_generate_writes_what_the_script_does(cli, tmp_path, generate):
    (tmp_path / "kernels.toml").write_text(HEAD + entry("dim = 8"))
    cli("generate", "--check", status=1)
    cli("generate")
    generate(HEAD + entry("dim = 8"))
    assert snapshot(tmp_path / "generated") == snapshot(tmp_path / "out")


def test_the_package_has_the_kernels_of_the_shipped_manifest(cli):
    flags = ["list", "target=avx512,avx2,scalar", "--json"]
    built = [kernel for kernel in cli(*flags) if "reference" not in kernel["name"]]
    listed = cli(*flags, "--manifest", ROOT / "kernels.toml")
    assert sorted(built, key=str) == sorted(listed, key=str)


def test_a_kernel_runs_only_with_its_features(monkeypatch):
    monkeypatch.setattr(_machine, "models", lambda: dict.fromkeys(("avx2", "avx512"), "Skylake"))
    monkeypatch.setattr(_machine, "features", lambda: ["bmi2", "adx"])
    pack = manifest.load(ROOT / "kernels.toml", shipped())
    runs = {kernel["name"]: kernel["runs_here"] for kernel in kernels_of(pack.kernels)}
    assert runs["msm.bn254.avx2"]
    assert not runs["msm.bn254.avx512"]


def test_filters_combine(cli):
    found = cli("list", "table=F16,bf16", "--target", "avx2", "dim=64", "i3?.d", "--json")
    assert [kernel["axes"] for kernel in found] == [
        {"table": table, "index": "i32", "dim": 64} for table in ("f16", "bf16")
    ]
    assert cli("list", "--family", "fill", "b8.scalar").split()[0] == "fill.b8.scalar.u4"


@AVX2
def test_explain_gives_the_kernel_and_the_reason(cli, monkeypatch):
    monkeypatch.setenv("KERNSTAMP_TARGET", "avx2")
    assert cli("explain", "embedding_bag", "dim=64", "--json")["choice"] == "specialised"
    assert "kernel   fill.b32.avx2" in cli("explain", "fill", "bits=32")
    other = cli("explain", "embedding_bag", "table=f16", "--json", "dim=100000")
    assert other["kernel"].startswith("embedding_bag.f16.i64.dany.avx2")
    assert "no registered avx2 kernel is specialised for table = f16" in other["reason"]
    assert "KERNSTAMP_TARGET" in cli(
        "explain", "embedding_bag", "dim=64", KERNSTAMP_TARGET="scalar"
    )


@AVX2
def test_explain_takes_problems_that_have_no_kernel_of_their_own(cli):
    assert "embedding_bag.u8_rowwise" in cli(
        "explain", "embedding_bag", "table=u8_scale_first", "dim=8"
    )
    for setting in ("method=qr", "method=SVD", "type=c64"):
        assert cli("explain", "solve", setting, "n=9", "--json")["choice"] == "reference"


def test_info_agrees_with_the_machine(cli):
    found = cli("info", "--json")
    flags = Path("/proc/cpuinfo").read_text().replace("_vnni", "vnni").split()
    used = {"avx", "avx2", "fma", "f16c", "bmi2", "adx"}
    used |= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
    used |= {"avx512vbmi", "avx512ifma", "avx512vnni"}
    assert set(found["cpu"]["features"]) == used & set(flags)
    assert f"version       {ks.__version__}\n" in cli("info")
    if found["cuda"]["gpus"]:
        assert ".cuda" in cli("explain", "fill", "bits=8", "--device", "cuda")
    else:
        assert found["cuda"]["limit"] in cli("explain", "fill", "bits=8", "--device=cuda", status=2)


def test_families_shows_axes_values_and_defaults(cli):
    shown = [line.split() for line in cli("families", "embedding_bag").splitlines()]
    assert ["index", "i32,", "i64", "'i32'", "or", "'i64'"] in shown
    (own,) = cli("families", "row_norm", "--family-dir", ROOT / "examples/new_family", "--json")
    assert own["axes"][0]["numbers"] == {"from": 1, "to": 4096, "step": 1}
    assert own["schedules"]["cuda"][0]["default"] == [4]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "usage: "),
        ("generate", "kernels.toml: cannot read the manifest"),
        ("generate mine.toml", "--manifest mine.toml"),
        ("list mine.toml", "--manifest mine.toml"),
        ("list dims=3", "unknown key 'dims'; did you mean 'dim'?"),
        ("list --target=avx", "did you mean 'avx2'?"),
        ("list --fast", "unrecognized arguments: --fast"),
        ("explain embedding", "did you mean 'embedding_bag'?"),
        ("explain embedding_bag", "embedding_bag needs dim="),
        ("explain embedding_bag 64", "'64' must be key=value"),
        ("explain embedding_bag dim=any", "dim is 'any', but must be a whole number"),
        ("explain embedding_bag dim=3 table=u4_rowwise", "must be a multiple of 2"),
        ("explain fill bits=8 --device gpu", "it must be cpu, cuda or cuda:N"),
        ("families fil", "did you mean 'fill'?"),
        ("new-family Row-Norm", "must be like row_norm"),
        ("new-family ../up", "must be like row_norm"),
        ("caffe2 -f absent/x.cc", "cannot write absent/x.cc: No such file"),
        ("caffe2 -f .", "cannot write .: Is a directory"),
        ("new-family fill", "kernstamp's own"),
    ],
)
def test_errors_are_plain_and_write_nothing(cli, tmp_path, words, message):
    assert message in cli(*words.split(), status=2)
    assert not any(tmp_path.iterdir())


def test_caffe2_replaces_only_a_generated_file(cli, tmp_path):
    path = tmp_path / "embedding_lookup_avx2.cc"
    mine = "// Faster than what `kernstamp caffe2` writes.\n"
    path.write_text(mine)
    assert f"{path.name} is in the way" in cli("caffe2", status=2)
    assert snapshot(tmp_path) == {path.name: mine.encode()}
    for generated in (
        "//// ATTENTION:\r\n//// THIS CODE IS AUTOGENERATED\r\n//// BY hp_emblookup_codegen.py\r\n",
        cli("caffe2", "--fused", "-f", "/dev/stdout"),
    ):
        path.write_text(generated)
        cli("caffe2")
        assert path.read_text().startswith("// Generated by `kernstamp caffe2`.")


def test_a_path_need_not_be_utf8(cli, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / f"{name}.toml").write_text(HEAD)
    for words in (["generate", f"--manifest={name}.toml"], ["new-family", "soft", f"--out={name}"]):
        assert r"caf\udce9" in cli(*words, PYTHONIOENCODING="utf-8")


def test_a_skeleton_never_replaces_a_file(cli, tmp_path):
    (abandoned := tmp_path / ".staging-kernstamp-killed").mkdir()
    cli("new-family", "soft_max", "--out", ".")
    assert not abandoned.exists()
    before = snapshot(tmp_path)
    assert b"SoftMaxFamily::run" in before["soft_max/reference.cc"]
    assert not any(b"row_norm" in text or b"RowNorm" in text for text in before.values())
    assert "exists already" in cli("new-family", "soft_max", status=2)
    assert snapshot(tmp_path) == before
