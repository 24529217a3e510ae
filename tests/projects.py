"""Builds users' projects outside the checkout, for the tests."""

import os
import shutil
import subprocess
import sys

from lib.setup import ROOT

INCLUDES = [f"-I{ROOT / folder}" for folder in (".", "generated", "runtime/include")]
PYTHON = f"-DPython3_EXECUTABLE={sys.executable}"
NO_PYTHON = "-DCMAKE_DISABLE_FIND_PACKAGE_Python3=ON"
NO_CUDA = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
QUICK = "-DCMAKE_CXX_FLAGS_RELEASE=-O0"  # where the route is under test, and not the code
# CI's launcher has the main build's objects, which are quicker still, but need its flags.
LAUNCHER = os.environ.get("KERNSTAMP_CI_CACHE") and os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER")
QUICK_RUNTIME = f"-DCMAKE_CXX_FLAGS_RELEASE={'-O3' if LAUNCHER else '-O0'} -DNDEBUG"


def run(*command, check=True, **options):
    """The program's output. It must succeed, or with `check=False` fail."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


def commit_all(folder):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        run(*git, *command)


def example(name, folder):
    return shutil.copytree(ROOT / "examples" / name, folder / f"my {name}")


def configure(project, *options, check=True):
    return run("cmake", "-S", project, "-B", project / "build", "-GNinja", *options, check=check)


def build(project, check=True, target="all"):
    return run("cmake", "--build", project / "build", "--target", target, check=check)


def build_and_test(project, *options):
    """CTest's full output."""
    configure(project, *options)
    assert "warning" not in build(project)
    return run("ctest", "--test-dir", project / "build", "--no-tests=error", "-V")
