"""What is run on a GPU for each family."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from codegen.targets import CPU_TARGETS
from lib.gpu_check.jobs import Job
from lib.setup import ROOT

# Some tests provoke API errors and check them, and some shards never call CUDA.
_SANITIZER = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
_SANITIZER += ["--require-cuda-init=no"]
_MEMCHECK = [*_SANITIZER, "--tool=memcheck", "--leak-check=full"]
_RACECHECK = [*_SANITIZER, "--tool=racecheck"]
_ON_THE_CPU = ":".join(f"*{name}*" for name in CPU_TARGETS)
_PYTHON_ON_THE_CPU = ("[cpu", "gloo", "fork", "openmp", "data_parallel", "a_signal")  # slow ones
# These never call CUDA, so a sanitizer has nothing to watch, and their forks can end it.
_NO_CUDA = ("core_test", "handle_cache_test", "process_test", "sparse_model_test")
_ALONE = "Hardware.*"  # they measure or exhaust the GPU's memory
_TOO_LONG = "*Huge*"  # under a sanitizer


@dataclass(frozen=True)
class Part:
    """A family, or something else that needs a GPU."""

    programs: Sequence[str] = ()
    python: Sequence[str] = ()  # under tests/
    races: str = ""  # the first program's tests of kernels that use shared memory
    bench: str = ""  # a few cases, enough to show a large change of speed
    shards: int = 1  # the processes that share each program's tests
    is_timed_from_python: bool = False  # so its cases would go with the peers


CORE = "core"  # it also gets every program, and file of Python tests, that no other part names
PARTS = {
    "embedding_bag": Part(
        ["embedding_bag_test"],
        [
            "python/test_embedding_bag.py",
            "python/test_formats.py",
            "python/test_own_formats.py",
            "python/test_quantizer.py",
            "python/test_serving.py",
            "python/test_tables.py",
        ],
        "*.i64.d32.cuda.*:*.group_*/u4_rowwise=16,*:*.q4_0.i64.dany.cuda.*/dim=160,*:"
        "*Results*cuda:*Groups*cuda:*LongBags*cuda:*Faults.Indices/cuda:*NanRows*cuda:"
        "Masks.*/cuda:Normalize.*/cuda:NoLastOffset.*/cuda",
        "/(2048_uniform|65536_zipf)/(f16|u8_rowwise)/128/",
        shards=2,
    ),
    "torch": Part(
        python=["python/test_bag_forms.py", "python/test_sparse_matmul.py", "torch_models"],
    ),
    "fill": Part(["fill_test"], ["python/test_fill.py"], bench="/constant/32/"),
    "solve": Part(
        ["solve_test", "cusolver_test"],
        ["python/test_linalg.py", "python/test_solve.py"],
        "*.solve.*.cuda.*:*Singular.SoAre*cuda:*Singular.Growth*cuda:*Singular.ASystem*cuda",
        "/f32/n(4|32)/",
        shards=2,
    ),
    "lwe": Part(["lwe_test"], ["python/test_lwe.py"], "*.lwe.u64.b*4.*.cuda.*", "/default_2_2/"),
    "msm": Part(
        ["msm_test"],
        ["python/test_msm.py"],
        "Gpu/GpuSums.AffineGroups*bn254:Gpu/GpuSums.TheSort*bn254",
        "/log(16|20)/uniform/",
        shards=2,
    ),
    "training": Part(
        ["training_test"],
        ["python/test_backward.py"],
        "*.training.none.cuda/dim=32:*.training.everything.cuda/dim=132:"
        "Runs.*/cuda:Forms.GroupsMix*/cuda",
        "/update/dlrm/sgd/f32/512_",
        is_timed_from_python=True,
    ),
    "families": Part(
        ["examples_test", "family_test"],
        [
            "python/test_family.py",
            "tuning/test_declared.py::test_the_ntt_is_tuned_for_any_size_and_called_from_python",
        ],
        "*.ntt.*.cuda.*",
    ),
    "tuning": Part(
        python=[
            "tuning/test_on_gpu.py",
            "tuning/test_tune.py::test_each_workload_passes_its_familys_default_kernel",
        ]
    ),
    CORE: Part(),
}


def stages(
    names: Sequence[str], build: Path, results: Path, bench: str | None
) -> list[tuple[Sequence[Job], int]]:
    """`bench` is None for no benchmark, and empty for each part's own few."""
    parts = {name: _core(build) if name == CORE else PARTS[name] for name in names}
    cores = len(os.sched_getaffinity(0))
    together = [*_pytest(list(parts.values()), build, cores)]
    together += [job for part in parts.values() for job in _together(part, build)]
    alone = [*_alone(build)] if CORE in parts else []
    for name, part in parts.items():
        if bench is not None and part.bench:
            wanted = [f"--filter={bench or part.bench}"]
            if not bench and not part.is_timed_from_python:
                wanted.append("--no-peers")
            flags = ["--no-build", "--device=gpu", f"--out={results / name}.json", *wanted]
            alone.append(Job(f"{name}.bench", [sys.executable, ROOT / "tools/bench", name, *flags]))
    return [(together, max(2, cores * 3 // 4)), (alone, 1)]


def _core(build: Path) -> Part:
    named = {each for part in PARTS.values() for each in (*part.programs, *part.python)}
    programs = [path.name for path in sorted((build / "bin").glob("*_test"))]
    files = [f"python/{path.name}" for path in sorted((ROOT / "tests/python").glob("test_*.py"))]
    return Part(
        [name for name in programs if name not in named and "emulated" not in name],
        [name for name in files if name not in named],
    )


def _pytest(parts: Sequence[Part], build: Path, cores: int) -> Iterator[Job]:
    if paths := [f"tests/{path}" for part in parts for path in part.python]:
        imports = f"pythonpath=. tools tests '{build / 'python'}'"
        flags = ["-v", "--durations=20", f"-n{max(1, cores // 2)}", "-o", imports]
        flags += ["--dist=worksteal", "-k", f"not ({' or '.join(_PYTHON_ON_THE_CPU)})"]
        yield Job("python", [sys.executable, "-m", "pytest", "-pno:cacheprovider", *flags, *paths])


def _together(part: Part, build: Path) -> Iterator[Job]:
    # Padding keeps an overrun out of the next allocation, but changes the sizes that borrow sees.
    memcheck = ("memcheck", [*_MEMCHECK, "--padding=256"], f"-{_TOO_LONG}:*Borrowed*:{_ALONE}")
    racecheck = ("racecheck", _RACECHECK, f"{part.races}-{_TOO_LONG}:*Many*")
    for program in part.programs:
        runs = [] if program in _NO_CUDA else [memcheck]
        runs += [racecheck] if part.races and program == part.programs[0] else []
        for kind, under, tests in [*runs, ("tests", [], f"-{_ALONE}")]:
            for shard in range(part.shards):
                yield Job(
                    f"{program}.{kind}" + (f".{shard + 1}" if part.shards > 1 else ""),
                    [*under, build / "bin" / program, f"--gtest_filter={tests}:{_ON_THE_CPU}"],
                    {"GTEST_TOTAL_SHARDS": str(part.shards), "GTEST_SHARD_INDEX": str(shard)},
                )


def _alone(build: Path) -> Iterator[Job]:
    program, sanitized = build / "bin" / "cuda_test", f"{_ALONE}:*Borrowed*-{_TOO_LONG}"
    yield Job("hardware.tests", [program, f"--gtest_filter={_ALONE}"])
    yield Job("hardware.memcheck", [*_MEMCHECK, program, f"--gtest_filter={sanitized}"])
