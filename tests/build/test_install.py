"""The examples, against the main build's CPack archive, unpacked in a path with spaces."""

import ctypes
import os
import re
import shlex
import shutil
import sys

import pytest
from lib.setup import MAIN_BUILD, ROOT
from manifests import HEAD, edit, entry, snapshot
from projects import NO_PYTHON, PYTHON, QUICK, build, build_and_test, configure, example, run

UNOPTIMISED = ("-DCMAKE_BUILD_TYPE=Release", QUICK)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cpack", "--config", MAIN_BUILD / "CPackConfig.cmake", "-B", folder / "cpack")
    (archive,) = (folder / "cpack").glob("kernstamp-*.tar.gz")
    run("tar", "-xf", archive, "-C", folder)
    shutil.rmtree(folder / "cpack")
    installed = (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "moved prefix")
    before = snapshot(installed)
    yield installed
    assert snapshot(installed) == before, "using an install must not write to it"


@pytest.fixture(scope="module")
def found(prefix):
    return f"-DCMAKE_PREFIX_PATH={prefix}"


def project_with(folder, *lines):
    head = ["cmake_minimum_required(VERSION 3.16)", "project(p CXX)", "enable_testing()"]
    text = "\n".join([*head, "find_package(kernstamp 0.1 REQUIRED COMPONENTS fill)", *lines])
    (folder / "CMakeLists.txt").write_text(text)
    return folder


def test_a_mistyped_component_is_named(found, tmp_path):
    project = project_with(tmp_path, "find_package(kernstamp REQUIRED COMPONENTS fil)")
    assert "no component 'fil'" in run(
        "cmake", "-S", project, "-B", project / "build", found, check=False
    )


def test_no_installed_text_names_the_checkout(prefix):
    texts = {name: data for name, data in snapshot(prefix).items() if b"\0" not in data}
    assert any(name.endswith("kernstamp.pc") for name in texts)
    assert [name for name, data in texts.items() if bytes(ROOT) in data] == []


def test_an_install_exports_what_the_checkout_does(prefix, tmp_path):
    script = (
        "import pathlib, sys; from codegen import export, families, manifest;"
        "pack = manifest.load(pathlib.Path('kernels.toml'), families.shipped());"
        "export.write(pack, {}, pathlib.Path(sys.argv[1]))"
    )
    run(sys.executable, "-B", "-c", script, tmp_path / "a", cwd=prefix / "share/kernstamp")
    run(sys.executable, "-B", "-c", script, tmp_path / "b", cwd=ROOT)
    assert "src/templates/sort/pairs.cu" in snapshot(tmp_path / "a")
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")


def test_linking_needs_no_python_and_takes_only_the_family_that_is_called(found, tmp_path):
    project = example("link", tmp_path)
    assert "101 202, 10 20" in build_and_test(project, found, NO_PYTHON)
    symbols = run("nm", "-C", project / "build/link_example")
    assert "kernstamp::embedding_bag::" in symbols
    assert "kernstamp::fill::" not in symbols


def test_least_squares_needs_no_vendor_library(found, tmp_path):
    project = example("least_squares", tmp_path)
    assert "fitted 99999 tracks" in build_and_test(project, found, NO_PYTHON)
    assert "cusolver" not in run("ldd", project / "build/least_squares")


@pytest.mark.parametrize("name", ["lwe", "msm"])
def test_a_familys_example(found, tmp_path, name):
    assert "0 tests failed out of 1" in build_and_test(example(name, tmp_path), found, NO_PYTHON)


def test_cusolver_is_linked_on_request(prefix, found, tmp_path):
    if not list(prefix.rglob("libkernstamp_cusolver.a")):
        pytest.skip("the main build has no cuSOLVER")
    (tmp_path / "main.cc").write_text("""
        #include <kernstamp/cusolver.h>
        int main() { return kernstamp::cusolver::register_kernels({}).ok() ? 0 : 1; }""")
    linked = ["add_executable(p main.cc)", "target_link_libraries(p kernstamp::cusolver)"]
    project_with(tmp_path, *linked, "add_test(NAME p COMMAND p)")
    assert "0 tests failed out of 1" in build_and_test(tmp_path, found, NO_PYTHON)


def test_cpp_and_c_serve_a_table_file_with_no_json_library(prefix, found, python, tmp_path):
    if not list(prefix.rglob("libkernstamp_table_file.a")):
        pytest.skip("the main build has no kernstamp::table_file")
    project = example("table_file", tmp_path)
    configure(project, found, NO_PYTHON, "-DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON")
    assert "warning" not in build(project)
    assert python(project / "save.py").communicate() == ("[[255.  127.5 101.  202. ]]\n", "")
    for program in ("from_cpp", "from_c"):
        assert run(project / "build" / program, cwd=tmp_path).strip() == "255 127.5 101 202"


def test_specialising(found, tmp_path):
    output = build_and_test(example("specialize", tmp_path), found, PYTHON, *UNOPTIMISED)
    assert "dim = 48 in pack mine" in output
    assert "OK ] mine.embedding_bag.u8_rowwise.i64.d48.avx2" in output


def test_the_ntt_builds_and_passes_outside_the_checkout(found, tmp_path):
    output = build_and_test(example("ntt", tmp_path), found, PYTHON, *UNOPTIMISED)
    assert "OK ] transforms.ntt.pany.nany.scalar.u2/prime=2147389441,n=4096" in output


def test_a_declared_optimiser_is_tested_and_trains(found, tmp_path):
    project = example("ftrl", tmp_path)
    edit(project / "kernels.toml", 'family = "training"', 'family = "training"\ntarget = "avx2"')
    output = build_and_test(project, found, PYTHON, *UNOPTIMISED)
    assert "OK ] ftrl.training.ftrl.avx2" in output
    assert "the loss fell from 7 to 0.0000" in output


def test_a_declared_format_is_tested_and_pooled(found, tmp_path):
    project = example("own_format", tmp_path)
    edit(project / "kernels.toml", 'dim = [64, "any"]', 'dim = 64\ntarget = "avx2"')
    output = build_and_test(project, found, PYTHON, *UNOPTIMISED)
    assert "OK ] mine.embedding_bag.i8_rowwise.i64.d64.avx2" in output
    assert ": 127 -3 8 11" in output


def test_a_family_is_tested_and_follows_its_edits(found, tmp_path):
    project = example("new_family", tmp_path / "odd[1]")
    lists, included = project / "CMakeLists.txt", project / "row_norm/notes.inc"
    lists.write_text(lists.read_text().replace("enable_testing()", "") + "include(CTest)")
    included.write_text("// first\n")
    with (project / "row_norm/cpu.cc.j2").open("a") as file:
        file.write('{% include "row_norm/notes.inc" %}')
    habits = ["-DCMAKE_CUDA_SEPARABLE_COMPILATION=ON", "-DCMAKE_CUDA_FLAGS=--use_fast_math"]
    assert "OK ] own.row_norm.dany.avx2.u4/dim=33" in build_and_test(
        project, found, PYTHON, *habits, *UNOPTIMISED
    )
    assert "no work to do" in build(project)
    if shutil.which("cuobjdump"):
        ptx = run("cuobjdump", "-ptx", project / "build/own_build/libown.a")
        assert ("sqrt.rn" in ptx, ".ftz" in ptx) == (True, False)
    included.write_text("// second\n")
    assert "dany_avx2_u4.cc" in build(project)

    next(project.glob("build/own_generated/row_norm/d64_avx2*")).unlink()
    template = project / "row_norm/cpu.cc.j2"
    template.write_text(template.read_text().replace("i = whole; i < dim", "i = dim; i < dim"))
    assert "Building CUDA" not in build(project)
    failed = re.findall(
        r"FAILED  \] own\.(\S+)$", run(project / "build/own_test", check=False), re.M
    )
    assert [name for name in failed if "avx2" in name or "scalar" in name] == [
        f"row_norm.dany.avx2.u4/dim={dim}" for dim in (1, 7, 33)
    ]
    reference = project / "row_norm/reference.cc"
    reference.write_text(reference.read_text().replace("length == 0 ? 0", "length == 0 ? 1"))
    build(project)
    assert "FAILED  ] own.row_norm.reference." in run(project / "build/own_test", check=False)

    module = project / "row_norm/family.py"
    module.write_text(module.read_text().replace("kernel.problem", "kernel.plan"))
    line = module.read_text().partition("kernel.plan")[0].count("\n") + 1
    assert f"family.py, line {line}: AttributeError" in build(project, check=False)


def test_overlapping_packs_one_of_them_generated_beforehand(prefix, found, tmp_path):
    (tmp_path / "a.toml").write_text(HEAD + entry('target = "avx2"', "dim = [48, 64]"))
    (tmp_path / "b.toml").write_text(HEAD + entry('target = "avx2"', "dim = [48, 40]"))
    generator = prefix / "share/kernstamp/tools/generate"
    run(sys.executable, "-B", generator, "--manifest", tmp_path / "b.toml", "--name=second")
    (tmp_path / "main.cc").write_text("""
        #include <kernstamp/embedding_bag.h>
        #include <iostream>
        #include "first_pack_kernels.h"
        #include "second_kernels.h"
        int main() {
          const kernstamp::Context cpu;
          kernstamp::packs::register_first_pack(cpu).throw_if_error();
          kernstamp::packs::register_second(cpu).throw_if_error();
          kernstamp::embedding_bag::register_kernels(cpu).throw_if_error();
          for (int dim : {64, 48, 32})
            std::cout << kernstamp::embedding_bag::plan(cpu, {.dim = dim})->reason() << '\\n';
        }""")
    project_with(
        tmp_path,
        "set(CMAKE_UNITY_BUILD ON)",
        "kernstamp_add_kernels(first-pack MANIFEST a.toml)",
        "kernstamp_add_kernels(b GENERATED b_generated)",
        "add_library(whole SHARED main.cc)",  # which takes position-independent code
        "add_executable(p main.cc)",
        "target_link_libraries(whole first-pack b)",
        "target_link_libraries(p first-pack b)",
        "add_test(NAME p COMMAND p)",
    )
    output = build_and_test(tmp_path, found, PYTHON)
    assert re.findall(r"in pack (\w+)", output) == ["first_pack", "second", "shipped"]


FILL = HEAD + '[[kernels]]\nfamily = "fill"\ntarget = "scalar"\nbits = 8\n'


@pytest.mark.parametrize("digest", ["", "set(pack_source_digest 0123456789abcdef)"])
def test_sources_that_another_version_generated_are_refused(prefix, found, tmp_path, digest):
    """The first release wrote no digest."""
    (tmp_path / "m.toml").write_text(FILL)
    generator = prefix / "share/kernstamp/tools/generate"
    run(sys.executable, "-B", generator, "--manifest", tmp_path / "m.toml", "--name=kept")
    listing = tmp_path / "m_generated/sources.cmake"
    listing.write_text(re.sub(r"set\(pack_source_digest.*", digest, listing.read_text()))
    project_with(tmp_path, "kernstamp_add_kernels(a GENERATED m_generated)")
    output = configure(tmp_path, found, check=False)
    assert "generated by another version of kernstamp" in " ".join(output.split())

    (command,) = re.findall(r".*--manifest MANIFEST.*", output)
    run(sys.executable, "-B", *shlex.split(command.replace("MANIFEST", "m.toml")), cwd=tmp_path)
    configure(tmp_path, found)
    assert (tmp_path / "m_generated/kept_kernels.h").exists()


def test_an_upgrade_compiles_every_kernel_again_whatever_the_dates(prefix, tmp_path):
    own = shutil.copytree(prefix, tmp_path / "prefix")
    (tmp_path / "m.toml").write_text(FILL)
    project_with(tmp_path, "kernstamp_add_kernels(a MANIFEST m.toml)")
    configure(tmp_path, f"-DCMAKE_PREFIX_PATH={own}", PYTHON, *UNOPTIMISED)
    build(tmp_path)
    recorded = own / "share/kernstamp/source_digest"
    old = recorded.read_text()
    for path in (recorded, *own.rglob("kernstampConfig.cmake")):
        path.write_text(path.read_text().replace(old, "0123456789abcdef"))
    assert re.search(r"Building CXX object .*/scalar_u4\.cc", build(tmp_path))


def test_a_project_in_a_folder_with_an_unmatched_bracket_follows_its_manifest(found, tmp_path):
    project = tmp_path / "a[b"
    project.mkdir()
    (project / "m.toml").write_text(FILL)
    project_with(project, "kernstamp_add_kernels(a MANIFEST m.toml)")
    run("cmake", "-S", project, "-B", tmp_path / "build", "-GNinja", found, PYTHON)
    (project / "m.toml").write_text(FILL.replace("8", "16"))
    run("ninja", "-C", tmp_path / "build", "build.ninja")
    assert "fill.b16" in (tmp_path / "build/a_generated/fill/table.cc").read_text()

    # These paths cannot be made relative to the project.
    example("new_family", project)
    for call in ('MANIFEST "a[b/m.toml"', 'MANIFEST m.toml FAMILY_DIRS "a[b/my new_family"'):
        project_with(tmp_path, f"kernstamp_add_kernels(a {call})")
        output = run("cmake", "-S", tmp_path, "-B", tmp_path / "other", found, PYTHON, check=False)
        assert re.search(r"rename\s+this\s+one:\s+\S*a\[b/m", output), output


@pytest.mark.parametrize("step", [-1, 1])
def test_another_major_version_of_cuda_is_refused_by_name(prefix, found, tmp_path, step):
    (config,) = prefix.rglob("kernstampConfig.cmake")
    if re.search(r"^set\(KERNSTAMP_HAS_CUDA 0", config.read_text(), re.M):
        pytest.skip("the main build has no CUDA")
    (major,) = map(int, re.findall(r"set\(KERNSTAMP_CUDA_MAJOR (\d+)", config.read_text()))
    (tmp_path / "FindCUDAToolkit.cmake").write_text(f"""
        set(CUDAToolkit_FOUND TRUE)
        set(CUDAToolkit_VERSION_MAJOR {major + step})
        set(CUDAToolkit_VERSION {major + step}.9.1)""")
    output = configure(
        project_with(tmp_path), found, f"-DCMAKE_MODULE_PATH={tmp_path}", check=False
    )
    both = rf"built with CUDA {major}\.\d+, .* but CUDA {major + step}\.9\.1 was found"
    assert re.search(both, " ".join(output.split()))


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ("a", "usage: kernstamp_add_kernels"),
        ("a MANIFEST m.toml TEST", "but it was given: a;MANIFEST;m.toml;TEST"),
        ("a MANIFEST absent.toml", "absent.toml: cannot read the manifest"),
        ("a GENERATED .", "has no sources.cmake"),
        ("a MANIFEST m.toml FAMILY_DIRS absent", "there is no family.py in"),
        ("shipped MANIFEST m.toml", "is kernstamp's own"),
        ("a-b MANIFEST m.toml, a_b MANIFEST m.toml", "a-b is already a pack named 'a_b'"),
    ],
)
def test_a_wrong_call_is_explained(found, tmp_path, calls, message):
    (tmp_path / "m.toml").write_text(HEAD)
    project_with(tmp_path, *(f"kernstamp_add_kernels({call})" for call in calls.split(", ")))
    assert message in " ".join(configure(tmp_path, found, PYTHON, check=False).split())


def test_a_project_in_c_alone(found, tmp_path):
    strict = "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Wextra -Werror"
    assert "101 202, 10 20" in build_and_test(example("c", tmp_path), found, NO_PYTHON, strict)


@pytest.mark.skipif(shutil.which("pkg-config") is None, reason="there is no pkg-config")
@pytest.mark.parametrize(
    ("compiler", "source"), [("cc", "c/main.c"), ("c++ -std=c++20", "link/main.cc")]
)
def test_pkg_config(prefix, tmp_path, compiler, source):
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    environment = {**os.environ, "PKG_CONFIG_PATH": str(folder)}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kernstamp", env=environment))
    run(*compiler.split(), ROOT / "examples" / source, *flags, "-o", tmp_path / "program")
    assert "101 202, 10 20" in run(tmp_path / "program")


def test_the_shared_library_exports_the_header_and_nothing_else(prefix):
    (library,) = prefix.glob("lib*/**/libkernstamp.so")
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    headers = [prefix / "include/kernstamp/c_api.h", *prefix.glob("include/kernstamp/c/*.h")]
    declared = re.findall(r"\b(ks_\w+)\(", "".join(path.read_text() for path in headers))
    assert sorted(exported) == sorted(declared)
    size = ctypes.c_size_t()
    row_bytes = ctypes.CDLL(library).ks_embedding_bag_row_bytes
    assert row_bytes(ctypes.c_int64(4), ctypes.c_int64(64), ctypes.byref(size), None) == 0
    assert size.value == 72
