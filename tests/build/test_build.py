"""One user's project, in a path with spaces, built once and then edited.

Each link optimises the whole runtime, so after an edit the tests link one program at most.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from lib.setup import ROOT
from manifests import HEAD, entry, snapshot
from projects import build, run

pytestmark = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="this CPU lacks AVX2"
)


def manifest(dims):
    return HEAD + entry('target = "avx2"', 'index = "i64"', f"dim = {dims}")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build") / "my project"
    shutil.copytree(Path(__file__).parent / "consumer", folder)
    for part in ("bindings", "codegen", "runtime", "templates", "testing", "tools"):
        shutil.copytree(ROOT / part, folder / "kernstamp" / part)
    shutil.copy(ROOT / "CMakeLists.txt", folder / "kernstamp")
    (folder / "base.toml").write_text(manifest([8]))
    (folder / "mine.toml").write_text(manifest([8, 24]))
    (example,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    shutil.copy(ROOT / "examples/c/main.c", folder / "in_c.c")
    (folder / "readme.cc").write_text(example)
    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-DPython3_EXECUTABLE={sys.executable}"]
    options.append("-DCMAKE_CXX_FLAGS_RELEASE=-O0")
    run("cmake", "-S", folder, "-B", folder / "build", *options)
    build(folder)
    return folder


def registered(project):
    return re.findall(r"^(\w+) \S+\.d(\d+)\.avx2", run(project / "build/consumer"), re.MULTILINE)


def test_every_kernel_survives_linking_and_the_later_pack_wins(project):
    assert registered(project) == [("shipped", "8"), ("mine", "8"), ("mine", "24")]
    output = run(project / "build/consumer")
    assert "dim = 8 in pack mine" in output
    assert "CUDA is unavailable: kernstamp was built without it" in output


def test_the_readmes_example_prints_what_it_says(project):
    (promised,) = re.findall(r"// prints (.*)", (project / "readme.cc").read_text())
    assert run(project / "build/readme").strip() == promised
    assert run(project / "build/in_c").strip() == promised


def test_no_floating_point_flag_of_the_parent_changes_a_result(project):
    assert run(project / "build/numbers").splitlines() == [
        "NaN gives info 1",
        "a quotient is 1",
        "a double is 0x1.0000000000001p+0",
        "the max is 7fc00000",
        "u8_rowwise: row 0, column 1 is NaN or infinite",
    ]


def test_a_second_build_does_nothing(project):
    assert "no work to do" in build(project)


def test_a_new_specialisation_compiles_its_own_file_and_the_table(project):
    (project / "mine.toml").write_text(manifest([8, 24, 33]))
    shown = build(project, target="consumer")
    compiled = re.findall(r"Building CXX object .*/(\w+?)(?:_avx2\w+)?\.cc", shown)
    assert sorted(compiled) == ["f32_d33", "table"]
    assert ("mine", "33") in registered(project)
    (project / "mine.toml").write_text(manifest([8, 24]))
    build(project, target="consumer")
    assert ("mine", "33") not in registered(project)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("templates/pack/macros.j2", "// {{ kernel.name }}", "// Holds {{ kernel.name }}"),
        ("codegen/families/embedding_bag/cpu.py", 'prefix="p"', 'prefix="q"'),
    ],
)
def test_an_incremental_build_equals_a_clean_one(project, tmp_path, path, old, new):
    before = snapshot(project / "build/mine_generated")
    edited = project / "kernstamp" / path
    edited.write_text(edited.read_text().replace(old, new))
    assert "Building CXX" in build(project, target="middle")
    flags = ["--manifest", project / "mine.toml", "--out", tmp_path, "--name", "mine"]
    run(sys.executable, project / "kernstamp/tools/generate", *flags)
    assert before != snapshot(project / "build/mine_generated") == snapshot(tmp_path)
    assert "no work to do" in build(project, target="middle")


def test_a_pack_from_before_a_kernel_was_mended_is_refused(project, tmp_path):
    old_pack = shutil.copy(project / "build/mine_build/libmine.a", tmp_path)
    shipped = snapshot(project / "build/kernstamp/generated")
    with (project / "kernstamp/templates/solve/steps.h").open("a") as header:
        header.write("// This stands for a mended fault.\n")
    compiled = re.findall(r"Building CXX object .*/(\w+)\.cc", build(project, target="consumer"))
    assert sorted(compiled) == ["digest", "table"]
    assert snapshot(project / "build/kernstamp/generated") == shipped
    assert ("mine", "24") in registered(project)

    link = run("ninja", "-C", project / "build", "-t", "commands", "consumer").splitlines()[-1]
    link = link.replace("mine_build/libmine.a", shlex.quote(str(old_pack)))
    run("sh", "-c", link.replace("-o consumer", "-o stale"), cwd=project / "build")
    assert "built with another version of kernstamp" in run(project / "build/stale", check=False)


def test_a_generator_error_fails_the_build_with_its_message(project):
    (project / "mine.toml").write_text(HEAD + entry("dims = 3"))
    assert "entry 1 (line 2): unknown key 'dims'; did you mean 'dim'?" in build(project, False)
    (project / "mine.toml").write_text(manifest([8, 24]))
    build(project, target="middle")


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="there is no nvcc")
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="the default is then its GPU")
def test_the_readmes_cmake_lines_give_optimised_code_and_ptx_for_newer_gpus(
    project, tmp_path, monkeypatch
):
    monkeypatch.delenv("CUDAARCHS", raising=False)
    (lines,) = re.findall(r"```cmake\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    head = "cmake_minimum_required(VERSION 3.24)\nproject(p CXX)\nadd_executable(my_program p.cc)\n"
    own = (
        "kernstamp_add_kernels(own MANIFEST m.toml)\ntarget_link_libraries(my_program PRIVATE own)"
    )
    (tmp_path / "CMakeLists.txt").write_text(head + lines + own)
    (tmp_path / "m.toml").write_text(HEAD + entry('index = "i64"', "dim = 2"))
    (tmp_path / "kernstamp").symlink_to(ROOT)
    shutil.copy(project / "readme.cc", tmp_path / "p.cc")
    options = [f"-DKERNSTAMP_MANIFEST={tmp_path}/m.toml", f"-DPython3_EXECUTABLE={sys.executable}"]
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja", *options)
    commands = run("ninja", "-C", tmp_path / "build", "-t", "commands", "my_program").splitlines()
    assert {" -O3 " in line for line in commands if "-mavx2" in line} == {True}
    codes = ["sm_75", "compute_80", "sm_90"]
    for_all = [line for line in commands if re.findall(r"code=\[(\w+)\]", line) == codes]
    assert any("own_generated" in line for line in for_all)
    assert any("kernstamp_embedding_bag" in line for line in for_all)
