"""The stages of .ci/run that build something of their own."""

import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from lib import bochs, googletest, machines, setup

from codegen.targets import TARGETS

TIMES = setup.MAIN_BUILD / "library_seconds.json"
SMALL = ["-DBUILD_TESTING=ON", f"-DKERNSTAMP_MANIFEST={setup.ROOT / 'tests' / 'tiny.toml'}"]
LEAST_GCC = "g++-11"
LEAST_CLANG = "clang++-14"
NEED_THE_MAIN_BUILD = (
    "test_cli.py",
    "test_lwe.py::test_every_named_set_has_a_kernel_of_its_own",
    "test_solve.py::test_explain_names_the_engine",
)
MAX_GENERATED_MB = 5
AARCH64_TESTS = (
    "*.embedding_bag.*.neon*-*dim=4100*",  # That one would take as long as all the others.
    "*.solve.*.neon*",
    "*.fill.*.neon*",
    "*.training.*.neon*-*dim=1030",
    "*.scalar*",
    "Choice.*",
)
# Bochs is hundreds of times slower, so two machines each run a share: every format at a size with
# a tail, one wide row, two specialised sizes, two kernels of training, and the fills and solvers
# but for the slowest.
EMULATED_TESTS = (
    (
        ("embedding_bag_test", "shipped.*.i64.dany.avx512*/dim=29,*"),
        ("embedding_bag_test", "shipped.*.u4_rowwise.i32.dany.avx512*/dim=58,*"),
        ("embedding_bag_test", "shipped.*.u2_rowwise.i32.dany.avx512*/dim=116,*"),
        ("embedding_bag_test", "shipped.*.f32.i32.dany.avx512*/dim=257,*"),
        ("training_test", "shipped.*.none.avx512/dim=3:shipped.*.rowwise_adagrad.avx512/dim=132"),
        ("solve_test", "shipped.*.n3.avx512*-*rows=131*"),
    ),
    (
        ("core_test", "Cpu.*"),
        ("embedding_bag_test", "shipped.*.i32.d32.avx512*"),
        ("embedding_bag_test", "shipped.*.u4_rowwise.i64.d256.avx512*"),
        ("fill_test", "*avx512*-*Huge*:*Threads*:*.b16.*:*.b32.*:*.b64.*"),
        ("solve_test", "shipped.*.lu.*.avx512*:shipped.*.cholesky.*.avx512*-*/n=64,*"),
    ),
)


def library() -> None:
    """Times a clean build of the shipped kernels, for one CUDA architecture."""
    setup.step("A clean build of the library")
    setup.run(["cmake", "-E", "rm", "-rf", setup.MAIN_BUILD])
    options = ["-DKERNSTAMP_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=90-real"]
    began = time.monotonic()
    setup.build(setup.MAIN_BUILD, options=options)
    whole = time.monotonic() - began
    log = (setup.MAIN_BUILD / ".ninja_log").read_text().splitlines()[1:]
    steps = [(int(end) - int(start), path) for start, end, _, path, _ in map(str.split, log)]
    share = sum(ms for ms, path in steps if not path.endswith(".cu.o")) / sum(s[0] for s in steps)
    TIMES.write_text(json.dumps({"whole": whole, "cpu": whole * share}))


def store() -> None:
    """Gives the library's objects to .ci/compile, which was idle while their build was timed."""
    listed = subprocess.check_output(["ninja", "-C", setup.MAIN_BUILD, "-t", "commands"], text=True)
    commands = [
        words for words in map(shlex.split, listed.splitlines()) if words[0].endswith(".ci/compile")
    ]
    if not commands:
        raise setup.ToolError(f"{setup.MAIN_BUILD} was not built through .ci/compile")
    environment = {**os.environ, "KERNSTAMP_CI_COMPILED": "1"}

    def run(words: list[str]) -> None:
        subprocess.run(words, cwd=setup.MAIN_BUILD, env=environment, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run, commands))


def budgets() -> None:
    """Reports each budget. Only the size can fail: times depend on the machine."""
    demo = setup.BUILD / "demo"
    with (demo / "kernels.toml").open("a") as manifest:
        manifest.write('\n[[kernels]]\nfamily = "embedding_bag"\ntable = "f16"\ndim = 200\n')
    began = time.monotonic()
    setup.run(["cmake", "--build", demo], env={"KERNSTAMP_CI_CACHE": ""})
    one_more = time.monotonic() - began

    setup.build(setup.MAIN_BUILD, options=["-DKERNSTAMP_BENCHMARKS=ON"], targets=["benchmarks/all"])
    flags = ["--benchmark_filter=call_overhead", "--benchmark_format=json"]
    report = subprocess.check_output([setup.MAIN_BUILD / "bin" / "embedding_bag_bench", *flags])
    (call,) = (r for r in json.loads(report)["benchmarks"] if r["aggregate_name"] == "median")
    files = (path for path in (setup.ROOT / "generated").rglob("*") if path.is_file())
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    times = json.loads(TIMES.read_text())

    setup.step(f"Budgets, on {os.cpu_count()} cores")
    for what, measured, budget, unit in (
        ("clean library build, one CUDA architecture", times["whole"], 720, "s"),
        ("its share that is not CUDA", times["cpu"], 300, "s"),
        ("rebuild with one more specialisation", one_more, 20, "s"),
        ("what a planned CPU call adds to its kernel", call["real_time"] * 1e3, 50, "ns"),
        ("generated/", megabytes, MAX_GENERATED_MB, "MB"),
    ):
        over = "  OVER BUDGET" if measured > budget else ""
        print(f"{what:<44}{measured:8.2f} of {budget} {unit}{over}")
    if "Ofast-compile" in os.environ.get("NVCC_APPEND_FLAGS", ""):
        print("CUDA code was not optimised; KERNSTAMP_CI_OPTIMISE=1 times the build that users get")
    if megabytes > MAX_GENERATED_MB:
        raise setup.ToolError("generated/ is over its budget")


def sanitizers() -> None:
    """The tests and the Python extension under ASan and UBSan. This also tries the least GCC."""
    setup.step(f"ASan and UBSan, with {LEAST_GCC}")
    folder = setup.BUILD / "sanitizers"
    flags = "-DCMAKE_CXX_FLAGS=-Og -fsanitize=address,undefined -fno-sanitize-recover=all"
    options = [f"-DCMAKE_CXX_COMPILER={LEAST_GCC}", "-DKERNSTAMP_CUDA=OFF", "-DKERNSTAMP_PYTHON=ON"]
    setup.build(folder, options=[*SMALL, *options, "-DCMAKE_BUILD_TYPE=None", flags])
    googletest.run_programs(folder)

    # Python links neither library. ASan must be loaded first, and must find the C++ runtime.
    preloaded = [
        subprocess.check_output([LEAST_GCC, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at exit
        "PYTHONMALLOC": "malloc",  # so that ASan knows the bounds of Python's objects
    }
    # This build takes the main one's place. Captured descriptors would swallow ASan's report.
    path = f"--override-ini=pythonpath=. tools tests {shlex.quote(str(folder / 'python'))}"
    pytest = [sys.executable, "-m", "pytest", "-q", "-rf", "--capture=sys", path]
    pytest += ["-n2", "--dist=loadfile"]
    left_out = [f"--deselect=tests/python/{test}" for test in NEED_THE_MAIN_BUILD]
    setup.run([*pytest, *left_out, "tests/python"], env=environment)


def clang() -> None:
    """The least clang, which is also nvcc's host compiler, and code for the least GPU."""
    setup.step(f"{LEAST_CLANG}, and sm_75")
    folder = setup.BUILD / "clang"
    options = [f"-DCMAKE_CXX_COMPILER={LEAST_CLANG}", "-DCMAKE_CXX_FLAGS_RELEASE=-O1"]
    options += ["-DKERNSTAMP_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=75-real"]
    setup.build(folder, options=[*SMALL, *options])
    googletest.run_programs(folder, tests="-*Huge*")


def races() -> None:
    """The handle cache under ThreadSanitizer. It is a header, so this needs no library build."""
    setup.step("ThreadSanitizer")
    program = setup.BUILD / "races" / "bin" / "handle_cache_test"
    program.parent.mkdir(parents=True, exist_ok=True)
    sources = ["tests/cusolver/handle_cache_test.cc", "runtime/core/status.cc"]
    flags = ["-std=c++20", "-g", "-fsanitize=thread"]
    flags += ["-Igenerated", "-Iruntime", "-Iruntime/include"]
    setup.run(["c++", *flags, *sources, "-lgtest_main", "-lgtest", "-o", program])
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    fixed = ["setarch", "--addr-no-randomize"]
    allowed = subprocess.run([*fixed, "true"], capture_output=True, check=False).returncode == 0
    googletest.run_programs(program.parent.parent, under=fixed if allowed else [])


def old_cpu() -> None:
    """The main build. test_linkage.py shows that no other level of optimisation would differ."""
    setup.step("A CPU with no AVX2")
    qemu = ["qemu-x86_64", "-cpu", "Nehalem"]
    googletest.run_programs(setup.MAIN_BUILD, under=qemu, tests="-*Huge*", without="emulated")


def avx512() -> None:
    """The main build. tools/test has run these and more, if this CPU can."""
    setup.step("AVX-512, in Bochs")
    if machines.runs_natively(TARGETS["avx512"]):
        print("This CPU has AVX-512, so tools/test runs its tests")
        return
    programs = setup.MAIN_BUILD / "bin"
    boots = [
        [googletest.command(programs / name, tests) for name, tests in share]
        for share in EMULATED_TESTS
    ]
    with ThreadPoolExecutor(len(boots)) as pool:
        for results in pool.map(bochs.run, boots):
            for done in results:
                googletest.require_passed(done)


def aarch64() -> None:
    """A few kernels of each family, cross-compiled and run under qemu."""
    setup.step("AArch64, under qemu")
    folder, neon = setup.BUILD / "aarch64", TARGETS["neon"]
    options = [f"-DCMAKE_CXX_COMPILER={machines.gcc(neon)}", "-DCMAKE_BUILD_TYPE=None"]
    options += ["-DKERNSTAMP_CUDA=OFF", "-DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest"]
    setup.build(folder, source=setup.ROOT / "tests" / "targets" / "aarch64", options=options)

    def run(tests: str) -> subprocess.CompletedProcess[str]:
        words = [*machines.qemu(neon), *googletest.command(folder / "bin" / "arm_test", tests)]
        return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for done in pool.map(run, AARCH64_TESTS):
            googletest.require_passed(done)


def main() -> int:
    """Runs the stage that the command line names."""
    stages = (library, store, budgets, sanitizers, clang, races, old_cpu, avx512, aarch64)
    {stage.__name__.replace("_", "-"): stage for stage in stages}[sys.argv[1]]()
    return 0


setup.main(main)
