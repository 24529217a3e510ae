"""A CPU target is one record, one vector header and one detection function."""

import os
import re
import shutil
from pathlib import Path

import pytest
from lib.setup import ROOT
from projects import PYTHON, build, configure, run

pytestmark = pytest.mark.skipif(
    not {"avx2", "f16c"} <= set(Path("/proc/cpuinfo").read_text().split()),
    reason="the made-up targets need F16C, and are ranked beside AVX2",
)

# One is narrower than AVX2 and ties with it, and one is wider and outranks all.
TOYS = {"narrow": (1, 16, 16), "wide": (3, 64, 32)}
RECORD = """    Target("{0}", "cpu", {1}, {2}, {3}, "x86_64",
           ("-mf16c", "-Wno-psabi", "-DTOY_BYTES={2}"), ("f16c", "{0}")),
"""
DETECT = """
const char* kernstamp::detail::detect_{0}(const CpuRegisters&, Features& found) {{
  if (std::getenv("NO_{0}") == nullptr) found |= k{1};
  return nullptr;
}}
"""
MANIFEST = """version = 1
[[kernels]]
family = "embedding_bag"
target = ["narrow", "wide"]
table = ["f16", "u2_rowwise"]
index = "i64"
schedule.narrow.tile = 8
schedule.wide.tile = 4
[[kernels]]
family = "embedding_bag"
target = ["narrow", "wide"]
table = ["f32", "bf16", "u8_rowwise"]
index = "i32"
dim = [3, 70]
[[kernels]]
family = "fill"
target = ["narrow", "wide"]
[[kernels]]
family = "solve"
target = ["narrow", "wide"]
type = ["f32", "f64"]
n = [3, "any"]
[[kernels]]
family = "training"
target = ["narrow", "wide"]
optimizer = ["none", "rowwise_adagrad"]
"""
SHIPPED = """version = 1
[[kernels]]
family = "fill"
target = ["avx2", "narrow", "wide"]
bits = 32
"""
PROJECT = """cmake_minimum_required(VERSION 3.24)
project(toys CXX)
add_subdirectory(kernstamp EXCLUDE_FROM_ALL)
kernstamp_add_kernels(toys MANIFEST toys.toml TESTS)
add_executable(choice choice.cc)
target_link_libraries(choice PRIVATE kernstamp::fill)
"""
CHOICE = """#include <kernstamp/fill.h>
#include <cstdio>
int main(int count, char** words) {
  const kernstamp::Context cpu;
  kernstamp::fill::register_kernels(cpu).throw_if_error();
  const auto plan = kernstamp::fill::plan<float>(cpu, {.kernel = count > 1 ? words[1] : ""});
  std::puts((plan.ok() ? plan->kernel() : plan.status().message()).c_str());
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = tmp_path_factory.mktemp("toys")
    copy = project / "kernstamp"
    for part in ("bindings", "codegen", "runtime", "templates", "testing", "tools"):
        shutil.copytree(ROOT / part, copy / part)
    shutil.copy(ROOT / "CMakeLists.txt", copy)

    records, detection = copy / "codegen/targets.py", copy / "runtime/core/cpu.cc"
    end = "\n)\n\nTARGETS"
    for name, numbers in TOYS.items():
        record = RECORD.format(name, *numbers)
        records.write_text(records.read_text().replace(end, f"\n{record}{end[1:]}"))
        shutil.copy(Path(__file__).with_name("by_loops.h"), copy / f"templates/simd/{name}.h")
        detection.write_text(detection.read_text() + DETECT.format(name, name.capitalize()))

    texts = {"CMakeLists.txt": PROJECT, "choice.cc": CHOICE}
    for name, text in {**texts, "toys.toml": MANIFEST, "shipped.toml": SHIPPED}.items():
        (project / name).write_text(text)
    options = ["-DKERNSTAMP_CUDA=OFF", f"-DKERNSTAMP_MANIFEST={project}/shipped.toml"]
    configure(project, PYTHON, "-DCMAKE_BUILD_TYPE=None", *options)  # This optimises no file.
    assert "warning" not in build(project)
    return project / "build"


@pytest.mark.parametrize("target", TOYS)
@pytest.mark.parametrize("family", ["embedding_bag", "fill", "solve", "training"])
def test_each_familys_one_template_serves_it(built, family, target):
    shown = run(built / "toys_test", "--gtest_brief=1", f"--gtest_filter=*.{family}.*.{target}*")
    assert re.search(r"PASSED  \] [1-9]", shown)
    assert "SKIPPED" not in shown


def test_it_is_chosen_by_rank_capped_and_detected(built):
    def chosen(*forced, **environment):
        return run(built / "choice", *forced, env={**os.environ, **environment})

    assert chosen().startswith("fill.b32.wide.")
    assert chosen(KERNSTAMP_TARGET="avx2").startswith("fill.b32.avx2.")
    assert chosen(NO_wide="1").startswith("fill.b32.avx2.")
    assert chosen("fill.b32.avx2.u8s32768") == "fill.b32.avx2.u8s32768\n"
    assert "this CPU lacks WIDE" in chosen("fill.b32.wide.u8s32768", NO_wide="1")
    assert "nor narrow nor wide" in chosen(KERNSTAMP_TARGET="other")
