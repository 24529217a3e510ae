"""What `kernstamp export` puts in a tree, and which files it may change."""

import json
import os
import shutil
from pathlib import Path

import pytest
from lib.setup import ROOT
from manifests import HEAD, entry, snapshot

from codegen import families
from codegen.export import record

FILL = HEAD + '[[kernels]]\nfamily = "fill"\ntarget = "scalar"\nbits = 8\n'
ROW_NORM = HEAD + '[[kernels]]\nfamily = "row_norm"\n'
KERNEL = "src/generated/fill/scalar_u4.cc"


@pytest.fixture
def export(cli, tmp_path):
    def run(manifest, *flags, status=0):
        (tmp_path / "m.toml").write_text(manifest)
        return cli("export", tmp_path / "m.toml", "--out", tmp_path / "out", *flags, status=status)

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def family(tmp_path):
    released = ROOT / "tests/released/a92e77e/new_family/row_norm"
    return shutil.copytree(released, tmp_path / "families/row_norm")


def times(folder):
    return {name: (folder / name).stat().st_mtime_ns for name in snapshot(folder)}


@pytest.mark.parametrize("name", families.shipped())
def test_a_tree_has_its_family_alone_and_names_no_path_of_this_machine(export, out, name):
    sizes = {"solve": "n = 2", "msm": 'curve = "bn254"', "fill": "bits = 8"}
    export(f'{HEAD}[[kernels]]\nfamily = "{name}"\n{sizes.get(name, "")}')
    files = snapshot(out)
    named = {part.partition(".")[0] for path in files for part in path.split("/")}
    needed = ["embedding_bag"] * (name == "training")
    assert named & {*families.shipped(), "cusolver"} == {name, *needed}
    assert files["LICENSE"] == (ROOT / "LICENSE").read_bytes()
    assert {source["path"] for source in json.loads(files["sources.json"])["sources"]} == {
        path for path in files if path.endswith((".cc", ".cu"))
    }
    assert [
        p for p, text in files.items() if bytes(ROOT) in text or bytes(out.parent) in text
    ] == []


def test_exporting_again_changes_only_what_differs(export, out, tmp_path):
    export(FILL + entry("dim = 8"))
    (out / "src/runtime/embedding_bag/notes.txt").write_text("mine")
    before = times(out)
    assert "0 files written, 0 removed" in export(FILL + entry("dim = 8"))
    assert times(out) == before

    export(FILL)
    changed = {Path(name).name for name, time in times(out).items() if time != before[name]}
    assert changed == {"Makefile", "sources.json", "exported.json", "custom_kernels.h"}
    assert not (out / "src/templates/embedding_bag").exists()
    updated = snapshot(out.rename(tmp_path / "updated"))
    export(FILL)
    assert updated == {**snapshot(out), "src/runtime/embedding_bag/notes.txt": b"mine"}


@pytest.mark.parametrize(
    "name", ["Makefile", "GNUmakefile", "libcustom.a", "exported.json", "src", KERNEL]
)
def test_a_foreign_file_in_the_way_stops_everything(export, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("{}")
    before = sorted(out.rglob("*"))
    assert f"{out / name} is in the way" in export(FILL, status=2)
    assert (sorted(out.rglob("*")), snapshot(out)) == (before, {name: b"{}"})


def test_a_link_to_another_folder_is_not_followed(export, out, tmp_path):
    out.mkdir()
    (tmp_path / "headers").mkdir()
    (out / "include").symlink_to(tmp_path / "headers")
    assert f"{out / 'include'} is in the way" in export(FILL, status=2)
    assert snapshot(tmp_path / "headers") == {}


def test_an_edited_file_is_never_replaced_or_removed(export, out):
    export(FILL)
    (out / KERNEL).write_text((out / KERNEL).read_text() + "// mine\n")
    before = snapshot(out)
    complaint = export(FILL + entry("dim = 8"), status=2)
    assert f"{out / KERNEL} is in the way, and it has been edited" in complaint
    assert snapshot(out) == before
    export(HEAD + entry("dim = 8"))
    assert (out / KERNEL).read_bytes() == before[KERNEL]


def test_a_record_cannot_name_a_file_outside_the_tree(export, out, tmp_path):
    export(FILL)
    shutil.copy(out / "LICENSE", tmp_path)
    text = (out / record.NAME).read_text()
    (out / record.NAME).write_text(text.replace('"LICENSE"', '"../LICENSE"'))
    assert "is not the record of an export" in export(FILL, status=2)
    assert (tmp_path / "LICENSE").exists()


@pytest.mark.parametrize("renames", range(4))
def test_an_export_that_was_cut_short_does_not_stop_the_next(out, monkeypatch, renames):
    record.update(out, {"a": b"1", "old": b"1"}, [])
    allowed = iter(range(renames))

    def rename(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        os.rename(source, target)  # noqa: PTH104

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", rename)
        record.update(out, {"a": b"2", "new/b": b"2"}, [])
    record.update(out, {"a": b"3"}, [])
    assert snapshot(out).keys() == {"a", record.NAME}
    assert (out / "a").read_bytes() == b"3"


def test_a_users_family_brings_what_it_includes_and_no_more(export, out, family):
    (family.parent / "common").mkdir()
    for name in ("common/used.h", "common/unused.h", "row_norm/table.inc", "cmath"):
        (family.parent / name).write_text("// mine\n")
    with (family / "call.h").open("a") as header:
        header.write('#include "../common/used.h"\n#include "table.inc"\n')
    export(ROW_NORM, "--family-dir", family)
    assert {name for name in snapshot(out / "include") if "kernstamp/" not in name} == {
        "custom_kernels.h",
        "common/used.h",
        "row_norm/call.h",
        "row_norm/family.h",
        "row_norm/table.inc",
    }


@pytest.mark.parametrize("included", ["../../far.h", "/opt/far.h"])
def test_an_include_that_would_not_survive_a_move_is_named(export, out, family, included):
    header = family / "call.h"
    header.write_text(f'\n#include "{included}"\n{header.read_text()}')
    complaint = export(ROW_NORM, "--family-dir", family, status=2)
    assert f"{header}, line 2: {included} cannot go into the export" in complaint
    assert not out.exists()
