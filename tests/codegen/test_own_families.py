"""A family whose structs are written by hand, with one thing changed."""

import shutil

import pytest
from lib.setup import ROOT
from manifests import HEAD, edit, snapshot

MANIFEST = HEAD + '[[kernels]]\nfamily = "row_norm"\n'
SCHEDULES = "schedules = {"


@pytest.fixture
def family(tmp_path):
    return shutil.copytree(
        ROOT / "tests/released/a92e77e/new_family/row_norm", tmp_path / "own/row_norm"
    )


def test_the_output_names_no_folder_and_leaves_none_behind(family, generate, tmp_path):
    before = snapshot(family)
    assert generate(MANIFEST, "--family-dir", family).returncode == 0
    assert b"// row_norm/avx2.cc.j2\n" in snapshot(tmp_path / "out")["row_norm/dany_avx2_u4.cc"]
    assert snapshot(family) == before
    family.parent.rename(tmp_path / "moved here")
    for same in (["moved here"], ["moved here/row_norm/", "moved here"]):
        flags = [f"--family-dir={folder}" for folder in same]
        assert generate(MANIFEST, "--check", *flags).returncode == 0


def test_one_template_serves_each_cpu_target_that_has_none_of_its_own(family, generate, tmp_path):
    edit(family / "family.py", SCHEDULES, SCHEDULES + '"scalar": (), ')
    (family / "cpu.cc.j2").write_text('// {{ target.lanes(4) }} wide\n{{ export(kernel, "run") }}')
    assert generate(MANIFEST, "--family-dir", family).returncode == 0
    files = snapshot(tmp_path / "out")
    assert b"// 1 wide" in files["row_norm/dany_scalar.cc"]
    assert b"wide" not in files["row_norm/dany_avx2_u4.cc"]


@pytest.mark.parametrize("neighbour", ["row_norm/macros.j2", "macros.j2"])
def test_a_family_may_import_its_own_modules_and_macros(family, generate, tmp_path, neighbour):
    (family / "sizes.py").write_text("STEP = 123456\n")
    (family / "macros.j2").write_text("{% macro note(n) %}// step {{ n }}{% endmacro %}")
    edit(family / "family.py", "Kernel\n", "Kernel\nfrom .sizes import STEP\n")
    edit(family / "family.py", "**kernel.schedule", '**kernel.schedule, "step": STEP')
    first = '{% from "' + neighbour + '" import note %}{{ note([step, 0][0]) }}\n#include <imm'
    edit(family / "avx2.cc.j2", "#include <imm", first)
    generate(MANIFEST, "--family-dir", family)
    text = (tmp_path / "out/row_norm/dany_avx2_u4.cc").read_text()
    assert "// row_norm/macros.j2\n// step 123456" in text


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("family.py", "class Row", "class 1Row", "family.py, line 4: SyntaxError"),
        ("family.py", "ANY, Axis", "ANY, Axes", "family.py, line 1: ImportError"),
        ("family.py", 'problem["dim"]  #', 'problem["d"]  #', "family.py, line 14: KeyError: 'd'"),
        ("family.py", "constants(self, kernel: Kernel)", "constants(self)", "constants must be a"),
        ("family.py", "    axes =", "    settle = {}\n    axes =", "settle must be a method"),
        ("family.py", "**kernel.schedule", "1: 2", "must return a dict, by name"),
        ("family.py", "def cases", "def sizes", "TypeError: Can't instantiate abstract class"),
        ("family.py", "FAMILY = RowNormFamily()", "raise SystemExit(0)", "SystemExit"),
        ("family.py", "FAMILY = RowNormFamily()", "FAMILY = RowNormFamily", "must set FAMILY"),
        ("family.py", "    axes =", '    name = "x"\n    axes =', "named 'x', but its folder"),
        ("family.py", 'prefix="d"),)', 'prefix="d"))', "a tuple of one is written (axis,)"),
        ("family.py", "default=(ANY,)", "default=ANY", "axis dim: default must be a tuple"),
        ("family.py", "default=(ANY,)", "default=(0,)", "dim is 0, but must be"),
        ("family.py", 'Axis("dim"', 'Axis("target"', "the axis name 'target' is taken"),
        ("family.py", 'Axis("dim"', "Axis('d\"'", "the name of an axis is 'd\"'"),
        ("family.py", "words=(ANY,)", "words=(ANY, '../x')", "'d../x' cannot be part"),
        ("family.py", "range(1, 4097)", "range(-1, 9)", "'d-1' cannot be part"),
        ("family.py", '"avx2":', '"sse":', "schedules must map one or more of scalar"),
        ("family.py", '"warps", (4,),', '"warps", ("auto",), ("auto",),', "must decide warps"),
        ("family.py", '[{"dim": int(size)}', '[{"dim": size / 2}', "dim = 0.5, not a whole"),
        ("family.py", "(1, 7, 8, 33, 1000)", "()", "must return a list of one or more"),
        ("family.py", 'return {"dim": "call', 'print or {"dim": "call', "must return a dict"),
        ("family.py", SCHEDULES, SCHEDULES + '"scalar": (), ', "no template row_norm/scalar.cc.j2"),
        ("avx2.cc.j2", "{{ dim }}", "{{ size }}", "avx2.cc.j2, line 6: 'size' is undefined"),
        ("avx2.cc.j2", "{{ dim }}", "{{ dim }", "avx2.cc.j2, line 6: unexpected '}'"),
        ("avx2.cc.j2", "{{ dim }}", "{{1, 2}}", "avx2.cc.j2, line 6: this looks like C++"),
        ("avx2.cc.j2", "{{ dim }}", "{{ dim, dim }}", "line 6: this looks like C++"),
        ("avx2.cc.j2", "{{ dim }}", "{{-1.5}}", "line 6: this looks like C++"),
        ("avx2.cc.j2", "{{ dim }}", "{{true}}", "line 6: this looks like C++"),
        ("avx2.cc.j2", "{{ dim }}", "{{0}}", "line 6: this looks like C++"),
        ("avx2.cc.j2", "{{ dim }}", "{{1}, {2}}", "line 6: unexpected '}'. Jinja2 reads"),
        ("avx2.cc.j2", "{{ dim }}", "{{ 1 // 0 }}", "avx2.cc.j2, line 6: ZeroDivisionError"),
        ("avx2.cc.j2", '{{ export(kernel, "run") }}', "", "does not export row_norm.dany.avx2"),
        (
            "cuda.cu.j2",
            'kernel, "run", ',
            "kernel, ",
            "cuda.cu.j2, line 20: export needs its function",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(family, generate, tmp_path, file, old, new, message):
    edit(family / file, old, new)
    done = generate(MANIFEST, "--family-dir", family)
    assert done.returncode == 2
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_two_kernels_cannot_share_a_name(family, generate):
    axes = ", ".join(f'Axis("{name}", (1, 11), numbers=(1, 11))' for name in "ab")
    edit(family / "family.py", '"avx2": (', f'"avx2": ({axes}, ')
    assert "two different kernels" in generate(MANIFEST, "--family-dir", family).stderr


def test_folders_that_cannot_be_families(family, generate, tmp_path):
    assert "there is no family.py in absent" in generate(MANIFEST, "--family-dir=absent").stderr
    twin = shutil.copytree(family, tmp_path / "row_norm")
    both = generate(MANIFEST, f"--family-dir={family}", f"--family-dir={twin}")
    assert "families of one name" in both.stderr
    shipped = twin.rename(tmp_path / "fill")
    assert "kernstamp's own" in generate(MANIFEST, "--family-dir", shipped).stderr
