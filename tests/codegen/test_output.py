import contextlib
import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from lib.setup import ROOT
from manifests import HEAD, entry, snapshot
from projects import run

from codegen import files

ONE = HEAD + entry('target = "avx2"', "dim = 8")
TWO = HEAD + entry('target = "avx2"', "dim = [8, 24]")


@pytest.fixture
def out(tmp_path, generate):
    assert generate(ONE).returncode == 0
    return tmp_path / "out"


def kernel_file(out, dim):
    (path,) = out.glob(f"embedding_bag/f32_d{dim}_*")
    return path


def test_the_committed_files_are_current_whatever_the_hash_seed_and_locale(tmp_path):
    environment = {**os.environ, "PYTHONHASHSEED": "123", "LC_ALL": "C"}
    command = [sys.executable, ROOT / "tools/generate", "--out", tmp_path / "a b"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    files = snapshot(tmp_path / "a b")
    assert files == snapshot(ROOT / "generated")
    assert max(len(f"generated/{name}") for name in files) < 100


def test_a_kernel_is_unrolled_under_a_banner(out, generate):
    generate(TWO)
    text = kernel_file(out, 24).read_text()
    assert "// templates/embedding_bag/cpu.cc.j2" in text.splitlines()
    assert "tools/generate" in text.splitlines()[2]
    assert "acc2 = join(acc2, Floats::load(row + 64));" in text
    assert "acc3" not in text


@pytest.mark.parametrize("family", ["embedding_bag", "fill", "lwe", "msm", "solve"])
def test_a_banner_names_every_body_that_the_compiler_reads(family):
    path = min((ROOT / "generated" / family).glob("*avx2*.cc"))
    flags = ["-std=c++20", "-MM", "-I.", "-Iruntime/include", "-Igenerated"]
    read = set(re.findall(r"\btemplates/\S+", run("c++", *flags, path, cwd=ROOT)))
    assert read
    assert set(re.findall(r"^// (templates/\S+\.h)$", path.read_text(), re.MULTILINE)) == read


def test_only_changed_files_are_written(out, generate):
    for path in out.rglob("*"):
        os.utime(path, (1, 1))
    assert "0 written" in generate(ONE).stdout
    generate(TWO)
    written = {name for name in snapshot(out) if (out / name).stat().st_mtime != 1}
    lists = {"sources.cmake", "embedding_bag/table.cc", "embedding_bag/cases.cc"}
    assert written == {*lists, f"embedding_bag/{kernel_file(out, 24).name}"}


def test_orphans_go_and_other_peoples_files_stay(out, generate):
    before = snapshot(out)
    generate(TWO)
    (out / "notes.txt").write_text("mine")
    shutil.copy(kernel_file(out, 24), out / "embedding_bag/my_copy.cc")
    (out / "link.cc").symlink_to(kernel_file(out, 8))
    theirs = {"notes.txt", "embedding_bag/my_copy.cc", "link.cc"}
    generate(ONE)
    after = snapshot(out)
    assert theirs <= set(after)
    assert {name: data for name, data in after.items() if name not in theirs} == before


def test_check_names_each_kind_and_writes_nothing(out, generate):
    assert generate(ONE, "--check").returncode == 0
    generate(TWO)
    edited, orphan = kernel_file(out, 8), kernel_file(out, 24)
    edited.write_text(edited.read_text() + "// edit\n")
    (out / "custom_kernels.h").unlink()
    before = snapshot(out)
    done = generate(ONE, "--check")
    assert done.returncode == 1
    assert f"stale: out/embedding_bag/{edited.name}\n" in done.stdout
    assert f"orphaned: out/embedding_bag/{orphan.name}\n" in done.stdout
    assert "missing: out/custom_kernels.h\n" in done.stdout
    assert snapshot(out) == before
    generate(ONE)
    assert generate(ONE, "--check").returncode == 0


@pytest.mark.parametrize("obstacle", ["file", "link", "linked folder"])
def test_someone_elses_file_in_the_way_stops_everything(out, generate, tmp_path, obstacle):
    if obstacle == "file":
        (out / "sources.cmake").write_text("mine")
    else:
        moved = out / ("sources.cmake" if obstacle == "link" else "embedding_bag")
        moved.symlink_to(moved.rename(tmp_path / "elsewhere"))
    (tmp_path / "m.toml").write_text(TWO)
    before = snapshot(tmp_path)
    done = generate(TWO)
    assert (done.returncode, "is in the way" in done.stderr) == (2, True)
    assert snapshot(tmp_path) == before


def test_an_error_leaves_the_old_output_whole(out, generate):
    before = snapshot(out)
    done = generate(TWO + entry("dim = -1"))
    assert (done.returncode, done.stderr.startswith("error: m.toml: entry 2")) == (2, True)
    assert snapshot(out) == before


def test_a_failed_write_leaves_the_old_output_whole(out, generate):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    before = snapshot(out)
    done = generate(HEAD + entry('dim = [8, "any"]'), preexec_fn=limit_file_size)
    assert done.returncode == 2
    assert re.fullmatch(r"error: cannot write out/embedding_bag/\S+: File too large\n", done.stderr)
    assert snapshot(out) == before


# Runs the generator, which stops itself just before it puts its first file in place.
STOPPING = """
import os, signal, sys
from codegen.cli import main
renames = []
def stop(event, arguments):
    if event == "os.rename" and "staging" in str(arguments[0]):
        renames.append(arguments)
        if len(renames) == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
sys.addaudithook(stop)
sys.exit(main())
"""


@pytest.fixture
def stopped(tmp_path):
    """A generator that has staged the files of TWO in `out`, and has replaced none."""
    (tmp_path / "two.toml").write_text(TWO)
    flags = ["--manifest", tmp_path / "two.toml", "--out", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-c", STOPPING, *flags], cwd=ROOT) as child:
        try:
            assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            yield child
        finally:
            child.kill()


def test_generators_take_turns_on_a_folder(out, stopped, generate, tmp_path):
    command = [sys.executable, ROOT / "tools/generate", "--manifest=m.toml", "--out=out"]
    second = subprocess.Popen(command, cwd=tmp_path)
    with contextlib.suppress(subprocess.TimeoutExpired):
        second.wait(2)  # with no lock it would end by then, and the first would undo its work
    stopped.send_signal(signal.SIGCONT)
    assert (stopped.wait(), second.wait()) == (0, 0)
    assert generate(ONE, "--check").returncode == 0


def test_the_next_run_clears_what_a_killed_one_staged(out, stopped, generate):
    (out / ".staging-previews").mkdir()
    (out / ".staging-previews/0").write_text("mine")
    assert len(list(out.glob(".staging-*"))) == 2
    stopped.kill()
    assert "0 written" in generate(ONE).stdout
    assert list(out.glob(".staging-*")) == [out / ".staging-previews"]


def test_writing_a_file_clears_abandoned_staging_and_spares_live(tmp_path):
    out = tmp_path / "out"
    with files.staging(tmp_path) as live:
        shutil.copytree(live, f"{live}_abandoned")
        files.replace(out, b"new")
        assert set(tmp_path.iterdir()) == {live, out}
    assert list(tmp_path.iterdir()) == [out]


def test_a_manifests_path_need_not_be_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.toml")
    path.write_text(ONE)
    command = [sys.executable, ROOT / "tools/generate", "--manifest", path]
    strict = {**os.environ, "PYTHONIOENCODING": "utf-8"}  # as in any locale but C
    for flags in ([], ["--check"]):
        assert r"caf\udce9_generated" in run(*command, *flags, env=strict)


def test_bad_paths_are_plain_errors(generate, tmp_path):
    assert "cannot read the manifest" in generate(ONE, "--manifest=absent.toml").stderr
    (tmp_path / "out").write_text("a file")
    assert "out is not a folder" in generate(ONE).stderr


def test_two_manifests_in_one_folder_keep_their_own_output(tmp_path):
    for name in ("kernels.toml", "mine.toml"):
        (tmp_path / name).write_text(ONE)
        command = [sys.executable, ROOT / "tools/generate", "--manifest", tmp_path / name]
        subprocess.run(command, check=True)
    assert kernel_file(tmp_path / "generated", 8) != kernel_file(tmp_path / "mine_generated", 8)
