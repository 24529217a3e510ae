"""Building kernstamp by add_subdirectory and FetchContent. test_wheel.py has the wheel."""

from projects import NO_CUDA, NO_PYTHON, QUICK_RUNTIME, build_and_test, configure, example, run


def test_a_checkout_is_added_as_a_subdirectory(checkout, tmp_path):
    """test_build.py builds such a project."""
    project = example("link", tmp_path)
    configure(project, f"-DKERNSTAMP_CHECKOUT={checkout}", NO_PYTHON, NO_CUDA)
    assert "embedding_bag/f32_d8_avx2" in run("ninja", "-C", project / "build", "-t", "commands")
    assert run("git", "-C", checkout, "status", "--porcelain") == ""


def test_a_cpu_only_build_needs_neither_python_nor_cuda(checkout, tmp_path):
    project = example("link", tmp_path)
    options = [NO_PYTHON, NO_CUDA, QUICK_RUNTIME, "-DCMAKE_BUILD_TYPE=Release"]
    output = build_and_test(project, f"-DKERNSTAMP_GIT_URL=file://{checkout}", *options)
    assert not list(project.rglob("libkernstamp_fill.a")), "a family that is not linked was built"
    assert "101 202, 10 20" in output
    assert "tests passed, 0 tests failed out of 1" in output
    run("cmake", "--install", project / "build", "--prefix", tmp_path / "theirs")
    assert not (tmp_path / "theirs").exists()
